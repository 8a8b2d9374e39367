"""One set of rules for every registered method, and plug-ins that break one rule each."""

import pytest
from project import tickets
from tiny_models import tiny_encoder, tiny_lm
from typer.testing import CliRunner

from carbonbench.cli.app import app
from carbonbench.core.store import Store
from carbonbench.harness.trials import conformance
from carbonbench.harness.trials.trial import try_config
from carbonbench.methods.common.knobs import declared_knobs
from carbonbench.methods.registry import BUILT_IN, load_method

# Beyond each method at its defaults: knobs that take it down another path.
OTHER_PATHS = [
    ("reduced_rank", {"retrieved": 4, "refit": False}),
    ("blend", {"backbone": "tfidf"}),
    ("simpleshot", {"centre": "dev"}),
    ("simpleshot", {"transductive": True}),
    ("linear_probe", {"backbone": "tfidf", "centre": "support"}),
    ("icl", {"votes": 2, "calibration": "contextual"}),
    ("icl", {"calibration": "temperature"}),
    ("icl", {"decoding": "generate", "max_tokens": 2}),
    ("ridge", {"retrieved": 3, "selector": "logdet"}),
    ("icl", {"retrieved": 2, "order": "diversity", "calibration": "temperature"}),
    ("hybrid", {"retrieved": 3}),
    ("hybrid", {"retrieved": 2, "backbone": "lm", "keys_from": "queries"}),
    ("retrieved_lora", {"retrieved": 3, "keys_from": "none"}),
    *((name, {"backbone": "lm"}) for name in ("finetune", "lora", "adapter", "ia3", "bitfit")),
    ("lora", {"steps": 0}),
    ("adapter", {"start": "meta", "meta_train": {"episodes": 2}}),
]
ROGUES = """
import functools, os
from carbonbench import Method, Predictions
from carbonbench.methods.common.tuning import Rates, TuningMethod

class Fair(Method):
    needs = ("embed",)

    def adapt(self, support, seed):
        return self.backbone.embed(support.inputs)[: len(support.classes)]

    def evaluate(self, queries, state, seed):
        scores = self.adjust(self.backbone.embed(queries.inputs) @ state.T)
        return Predictions(scores.argmax(axis=1), scores)

    def adjust(self, scores):
        return scores

class Unseeded(Fair):
    def adjust(self, scores):
        return scores + int.from_bytes(os.urandom(4))

class Remembers(Fair):
    def setup(self):
        self.seen = []

    def adjust(self, scores):
        self.seen.append(1)
        return scores * len(self.seen)

class KeepsTheFirst(Fair):
    def setup(self):
        self.kept = {}

    def adjust(self, scores):
        return scores - self.kept.setdefault("mean", scores.mean())

class NeverDraws(TuningMethod):
    rates = Rates(text_encoder=1e-2)

    def peft_config(self, layers):
        from peft import LoraConfig
        return LoraConfig(target_modules=layers)

class Caches(Fair):
    def setup(self):
        self.embed = functools.cache(self.backbone.embed)

    def adapt(self, support, seed):
        return self.embed(tuple(support.inputs))[: len(support.classes)]

class Peeks(Fair):
    def adjust(self, scores):
        return scores - scores.mean(axis=0)

class Declared(Peeks):
    @classmethod
    def is_transductive(cls, knobs):
        return True

class Scribbles(Fair):
    def adjust(self, scores):
        next(self.backbone.model.parameters()).data[-1, 0] += 1e-6
        self.context.declare(params=1)
        return scores

class Moonlights(Fair):
    def adjust(self, scores):
        import torch
        torch.ones(300, 300) @ torch.ones(300, 300)
        return scores

class Bypasses(Method):
    def adapt(self, support, seed):
        return 0

    def evaluate(self, queries, state, seed):
        return [state] * len(queries.inputs)

class Crashes(Bypasses):
    def adapt(self, support, seed):
        return 1 / 0
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {"encoder": str(tiny_encoder(folder / "encoder")), "lm": str(tiny_lm(folder / "lm"))}


def breached(project, entry):
    project.write_table(tickets(20))
    stages = {name: {"backbone": "tfidf"} for name in entry.get("stages", ())}
    project.study["methods"] = {"it": entry, **stages}
    plan = project.plan()
    return [breach.rule for breach in try_config(plan, plan.runs[0], Store())]


@pytest.mark.parametrize(
    ("name", "knobs"), [(name, {}) for name in BUILT_IN] + OTHER_PATHS, ids=str
)
def test_a_built_in_method_keeps_every_rule(name, knobs, project, models):
    method = load_method(BUILT_IN[name]).cls
    entry = {"method": name, **knobs}
    if "hidden" in method.needs:
        project.study["tasks"] = {"it": {"simulator": "bottleneck", "delta": 1, "episodes": 1}}
    elif method.needs:
        backbone = knobs.get("backbone", "lm" if "prompting" in method.needs else "encoder")
        entry["backbone"] = models.get(backbone, backbone)
    if "retrieved" in knobs and "hidden" not in method.needs:
        project.task["split"] = {"dev": 0, "memory": 0.5}
        project.study["memories"] = {"it": {"kind": "labelled", "backbone": models["encoder"]}}
        retriever = {"name": "retriever", "source": models["encoder"], "licence": "MIT"}
        project.study["track"] = {"data": "open", "resources": [retriever]}
    if "independent" not in method.tracks(knobs) and "federated" in method.tracks(knobs):
        project.task["federated"] = {"clients": 2, "partition": "dirichlet"}
    if "stages" in declared_knobs(method):
        entry |= {"stages": ["simpleshot", "ridge"], "tolerance": 0.3}
    if "rounds" in declared_knobs(method):
        entry.setdefault("rounds", 1)
    if "steps" in declared_knobs(method):
        entry.setdefault("steps", 2)
    assert breached(project, entry) == []


@pytest.mark.parametrize("entry", [{"method": "icl"}, {"method": "finetune", "steps": 1}], ids=str)
def test_a_model_that_counts_its_own_products_keeps_every_rule(entry, project, tmp_path):
    sizes = dict.fromkeys(["head_dim", "linear_key_head_dim", "linear_value_head_dim"], 8)
    layers = ["linear_attention", "full_attention"]
    hybrid = tiny_lm(tmp_path / "hybrid", "qwen3_5_text", layer_types=layers, **sizes)
    assert breached(project, entry | {"backbone": str(hybrid)}) == []


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        ("Fair", []),
        ("Declared", []),
        ("NeverDraws", []),
        ("Unseeded", [conformance.DETERMINISTIC]),
        ("Remembers", [conformance.FORGETS]),
        ("KeepsTheFirst", [conformance.FORGETS]),
        ("Caches", [conformance.FORGETS]),
        ("Peeks", [conformance.INDEPENDENT]),
        ("Scribbles", [conformance.RESTORES]),
        ("Moonlights", [conformance.COUNTED]),
        ("Bypasses", [conformance.COUNTED]),
    ],
)
def test_each_breach_is_found_and_named(name, rules, project, models):
    project.write("rogues.py", ROGUES)
    entry = {"method": f"rogues.py:{name}", "backbone": models["encoder"]}
    assert breached(project, entry) == rules


def test_the_command_tries_every_config_and_stores_no_result(project):
    project.write("rogues.py", ROGUES)
    project.study["methods"] |= {
        "crashes": {"method": "rogues.py:Crashes"},
        "peeks": {"method": "rogues.py:Peeks", "backbone": "tfidf"},
    }
    study = str(project.save())
    result = CliRunner().invoke(app, ["check", study])
    assert result.exit_code == 1
    assert "ok   guess [skill=1] on tickets" in result.output
    assert "FAIL crashes" in result.output and "return 1 / 0" in result.output
    assert "FAIL peeks" in result.output and "define `is_transductive`" in result.output
    assert CliRunner().invoke(app, ["check", study, "--method", "guess"]).exit_code == 0
    assert "Did you mean 'guess'" in str(
        CliRunner().invoke(app, ["check", study, "--method", "gues"]).exception
    )
    assert project.shards() == {}
