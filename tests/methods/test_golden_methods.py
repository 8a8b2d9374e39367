"""Stored results are keyed by each class's `version`, so its outputs must not drift under it.

Run this file as a script to record `golden.json`. It keeps what no raised version accounts for.
"""

import copy
import json
import re
import sys
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest import mock

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1]))

import federations
import numpy as np
import pytest
from memories import keyed, memory_of
from model_bench import QUERIES, SUPPORT, load, prepare_on
from tiny_models import tiny_encoder, tiny_lm

import carbonbench
from carbonbench import Linear, Support, built_in
from carbonbench.core.plugins import versions
from carbonbench.data.items import Item
from carbonbench.episodes.settings import Sampling
from carbonbench.methods.common.knobs import as_json
from carbonbench.methods.registry import BUILT_IN
from carbonbench.retrieval import shift_scores
from carbonbench.retrieval.hashed_ngrams import HashedNgrams

RECORDS = Path(__file__).with_name("golden.json")
TEXTS = replace(keyed(SUPPORT), unlabelled=["Where is my card?", "Is the rate good?", "I lost it."])
ROWS, ASKED = federations.features(count=12, width=8)
ROWS = replace(keyed(ROWS), unlabelled=federations.features(count=4, seed=1)[0].inputs)
DEV = federations.features(count=24, seed=2)[0]
DEV = replace(DEV, inputs=list(map(tuple, DEV.inputs + 2 * np.eye(8)[DEV.labels])))  # separable
MEMORY = {
    "card_arrival": ["Where is my new card?", "The card I ordered is late."],
    "lost_card": ["My card was stolen.", "I cannot find my wallet."],
    "exchange_rate": ["What rate do you use?", "Is the rate for euros good?"],
}
TRAINED = {"meta_train": {"episodes": 2}}
COSTS = ("tokens", "flops", "params", "comm_bytes")
NOTES = ("rank", "steps", "retrieved", "support_loss", "weight_distance", "shift_score")
# A solver may take a step more on another CPU, and bills it.
ITERATIVE = re.compile(r"linear_probe|setfit|pt_map|laplacian_shot|ridge large|reduced_rank \w+$")


class Sums(carbonbench.LinearMethod):
    def fit(self, features, targets):
        return Linear(np.tensordot(features.T, targets, 1))


class Norms(carbonbench.TuningMethod):
    def inject(self, model):
        for module in model.modules():
            if "Norm" in type(module).__name__:
                module.requires_grad_()


class Prompts(carbonbench.PromptingMethod):
    def adapt(self, support, seed):
        prompt = self.context.family.prompt(self.template, support, [0, 2])
        return self.backbone.prime(prompt), support

    def evaluate(self, queries, state, seed):
        answers = self.backbone.answer(state[0], queries.inputs)
        return self.context.family.predict(answers.outputs, state[1], queries)


class Means(carbonbench.Method):
    def adapt(self, support, seed):
        return np.eye(3)[support.labels].T @ self.backbone.embed(support.inputs)

    def evaluate(self, queries, state, seed):
        scores = self.backbone.embed(queries.inputs) @ state.T
        return carbonbench.Predictions(scores.argmax(axis=1), scores)


class Retrieves(carbonbench.RetrievingMethod, Means):
    def adapt(self, support, seed):
        return super().adapt(self.retrieve(support, seed).after(support), seed)


class Federates(carbonbench.FederatedMethod):
    evaluate = Means.evaluate

    def adapt(self, support, seed):
        return (yield from self.context.channel.exchange(Means.adapt(self, support, seed)))

    def aggregate(self, messages):
        return np.sum(messages, axis=0)


class Replaying(carbonbench.Replays, Means):
    pass


class Resetting(carbonbench.Resets, Means):
    pass


# Only the version of a public base class can outdate the plug-ins on it, so each has one here.
PLUGINS = {
    "Method": Means,
    "LinearMethod": Sums,
    "TuningMethod": Norms,
    "PromptingMethod": Prompts,
    "RetrievingMethod": Retrieves,
    "FederatedMethod": Federates,
    "Replays": Replaying,
    "Resets": Resetting,
}
# The method, its backbone, and the knobs that take it down each of its paths.
CASES = [
    ("Method", "rows", {}),
    ("LinearMethod", "rows", {}),
    ("LinearMethod", "rows", {"centre": "dev", "whiten": "unlabelled", "transductive": True}),
    ("TuningMethod", "encoder", {"steps": 2}),
    ("TuningMethod", "encoder", {"steps": 1, "lr": 0.01, "start": "meta", **TRAINED}),
    ("PromptingMethod", "lm", {}),
    ("RetrievingMethod", "encoder", {"retrieved": 3}),
    ("FederatedMethod", "rows", {}),
    ("Replays", "rows", {"size": 4}),
    ("Resets", "rows", {}),
    ("adapter", "encoder", {"steps": 2}),
    ("anil", "identity", TRAINED),
    ("bitfit", "encoder", {"steps": 2}),
    ("bitfit", "lm", {"steps": 1}),
    ("blend", "encoder", {}),
    ("blend", "tfidf", {"self_training": 2}),
    ("carried_lora", "encoder", {"steps": 1}),
    *(("feature_score", "rows", {"score": s}) for s in ("loo", "geometry", "influence")),
    ("feature_score", "rows", {"score": "residual", "rho": 0.01}),
    ("fedavg_head", "rows", {}),
    ("fedavg_head", "tfidf", {"mode": "local"}),
    ("fedavg_head", "rows", {"mode": "hybrid", "keep": 0.5}),
    ("fedavg_lora", "encoder", {"rounds": 1, "steps": 1}),
    ("finetune", "encoder", {"steps": 2}),
    ("fomaml", "identity", TRAINED),
    ("hybrid", "encoder", {"steps": 1, "retrieved": 3}),
    ("hybrid", "lm", {"steps": 1, "retrieved": 2, "keys_from": "queries", "order": "diversity"}),
    ("ia3", "encoder", {"steps": 2}),
    ("icl", "lm", {}),
    ("icl", "lm", {"demos": 3, "votes": 2, "calibration": "contextual", "selection": "random"}),
    ("icl", "lm", {"demos": 2, "calibration": "temperature", "order": "reversed"}),
    ("icl", "lm", {"demos": 2, "votes": 2, "decoding": "generate", "max_tokens": 2}),
    ("icl", "lm", {"demos": 2, "retrieved": 2, "order": "similarity"}),
    ("kernel_ridge", "rows", {}),
    ("kernel_ridge", "encoder", {"kernel": "linear", "class_weight": "none", "robust": False}),
    ("kernel_ridge", "large encoder", {}),
    ("laplacian_shot", "rows", {}),
    ("lda", "rows", {}),
    ("lda", "rows", {"shrinkage": 0.5, "self_training": 3}),
    ("linear_probe", "rows", {}),
    ("linear_probe", "tfidf", {"class_weight": "balanced"}),
    *(("linear_probe", "rows", {"regulariser": name}) for name in ("entropy", "squared_output")),
    ("linear_probe", "large tfidf", {}),
    ("lora", "encoder", {"steps": 2}),
    ("lora", "encoder", {"steps": 1, "regulariser": "consistency", "class_weight": "balanced"}),
    ("lora", "encoder", {"steps": 1, "start": "pretrained", **TRAINED}),
    ("lora", "lm", {"steps": 1}),
    ("maml", "identity", TRAINED),
    ("maml", "identity", {"schedule": "cosine", **TRAINED}),
    ("prompt_score", "lm", {"score": "prequential"}),
    ("protonet", "identity", TRAINED),
    ("cascade", "tfidf", {"stages": ["simpleshot", "ridge"], "tolerance": 0.7}),
    ("pt_map", "rows", {}),
    ("pt_map", "rows", {"normalise": False}),
    ("reduced_rank", "simulated_linear", {}),
    ("reduced_rank", "simulated_linear", {"steps": 3, "refit": False}),
    ("replay", "rows", {"size": 4}),
    ("replay", "rows", {"size": 2, "policy": "reservoir"}),
    ("reset", "rows", {}),
    ("retrieved_lora", "encoder", {"steps": 1, "retrieved": 3}),
    ("ridge", "rows", {}),
    ("ridge", "rows", {"regulariser": "squared_output", "class_weight": "balanced"}),
    ("ridge", "tfidf", {"regulariser": "consistency", "centre": "support"}),
    ("ridge", "tfidf", {"retrieved": 3, "keys_from": "queries"}),
    ("ridge", "large tfidf", {}),
    ("running_means", "rows", {"decay": 0.5}),
    ("setfit", "encoder", {"steps": 3, "batch": 4, "lr": 0.001}),
    ("shared_means", "rows", {}),
    ("shared_means", "rows", {"mode": "hybrid", "epsilon": 8.0, "bits": 8}),
    ("simpleshot", "rows", {}),
    ("simpleshot", "encoder", {"pairs": True}),
    ("simpleshot", "rows", {"centre": "unlabelled", "normalise": False}),
    ("simpleshot", "tfidf", {"whiten": "support"}),
    ("tim", "rows", {}),
    ("trivial", "rows", {}),
]
CASES = {" ".join(map(str, filter(None, case))): case for case in CASES}


def class_of(name):
    return PLUGINS.get(name) or built_in(name)


@cache
def folder_of(model):
    return {"encoder": tiny_encoder, "lm": tiny_lm}[model](Path(tempfile.mkdtemp()))


def versions_of(name, knobs):
    """All that its key holds."""
    score = shift_scores.BUILT_IN.get(knobs.get("score"))
    return versions([class_of(name), *filter(None, [score])])


def defaults_of(name):
    """Keys leave out what is at its default, so a new default needs a new version too."""
    cls = class_of(name)
    found = as_json(cls.Knobs.model_construct()) if cls.Knobs else {}
    found |= {f"meta_train.{k}": value for k, value in found.pop("meta_train", {}).items()}
    for table in ("rates", "regulariser_weights"):
        if hasattr(cls, table):
            found |= {f"{table}.{k}": value for k, value in getattr(cls, table)._asdict().items()}
    return found


def outputs_of(name, model, knobs):
    if model == "large tfidf":
        with mock.patch("carbonbench.methods.common.sparse.MOST_DIRECT_ROWS", 2):
            return outputs_of(name, "tfidf", knobs)
    if model == "large encoder":
        with mock.patch("carbonbench.methods.kernel_ridge.MOST_STORED", 4):
            return outputs_of(name, "encoder", knobs)
    on_texts = model in ("encoder", "lm", "tfidf")
    support, queries = (TEXTS, QUERIES[:2]) if on_texts else (ROWS, ASKED[:2])
    # One row fewer makes the classes uneven.
    support = federations.only(support, range(len(support.labels) - 1))
    if "pairs" in knobs:
        inputs, queries = (
            [t.replace(" ", "\n", 1) for t in ts] for ts in (support.inputs, queries)
        )
        support = replace(support, inputs=inputs)
    backbone = federations.AsGiven()
    if model != "rows":
        backbone = load(folder_of(model) if model in ("encoder", "lm") else model)
    memory = None
    if "retrieved" in knobs:
        items = [Item(text, text, label, "", 0) for label in MEMORY for text in MEMORY[label]]
        memory = memory_of(items, backbone.ledger, HashedNgrams(backbone.ledger).embed)
    method = federations.method_of(cls := class_of(name), backbone, memory=memory, **knobs)
    if "stages" in knobs:
        method.take([federations.method_of(built_in(own), backbone) for own in knobs["stages"]])
    if cls.dev_use(method.knobs):
        dev, shots = (SUPPORT, 1) if on_texts else (DEV, 6)
        sampling = Sampling(ways=2, shots=shots, queries=1)
        method.load_artefact(prepare_on(method, dev, sampling=sampling))
    if cls.update is not carbonbench.Method.update:
        method = after_an_episode(method, federations.only(support, range(4, -1, -1)))
    owners = [row % 2 for row in range(len(support.labels))]
    is_federated = issubclass(cls, carbonbench.FederatedMethod)
    predictions, costs = federations.run(method, support, queries, owners if is_federated else None)

    votes = (predictions.artefacts or {}).get("votes", [])
    numbers = [*np.ravel(predictions.scores or []), *map(backbone.ledger.noted, NOTES)]
    parts = {cost: [costs.get(f"{cost}_{phase}") for phase in ("adapt", "infer")] for cost in COSTS}
    return {
        "answers": [*predictions.labels, *(r for vote in votes for r in vote.get("replies", ()))],
        "numbers": [float(f"{number:.6g}") for number in numbers if number is not None],
        "costs": [amount or 0 for phases in parts.values() for amount in phases],
    }


def after_an_episode(method, earlier: Support):
    """The method as a block's second episode meets it."""
    method.backbone.begin_episode(earlier)
    carried, second = method.carry(method.adapt(earlier, 1)), copy.copy(method)
    second.adapt = lambda support, seed: method.update(carried, support, seed)
    return second


def expected(case, golden):
    """What the outputs must equal, on any CPU."""
    return {
        "answers": golden["answers"],
        "numbers": pytest.approx(golden["numbers"], rel=2e-4, abs=1e-4),
        "costs": pytest.approx(golden["costs"], rel=0.15 if ITERATIVE.match(case) else 0),
    }


def advice(name, knobs):
    own, *others = versions_of(name, knobs)
    shared = f" If the change lies in one of {', '.join(others)}, raise that one's instead."
    return (
        f"If this changed on purpose, raise `version` in the class {own}.{shared * bool(others)} "
        f"Then run `python tests/methods/{Path(__file__).name}`."
    )


@pytest.fixture(scope="module")
def golden():
    return json.loads(RECORDS.read_text())


@pytest.mark.parametrize("case", CASES)
def test_outputs_and_costs_are_those_of_this_version(case, golden):
    name, _, knobs = CASES[case]
    assert case in golden, "Record it, by running this file as a script."
    assert outputs_of(*CASES[case]) == expected(case, golden[case]), advice(name, knobs)
    assert raised(name, knobs) == golden[case]["versions"], "Run this file as a script."


@pytest.mark.parametrize("name", [*BUILT_IN, *PLUGINS])
def test_defaults_are_those_of_this_version(name, golden):
    recorded = golden[name]["defaults"]
    assert {knob: defaults_of(name).get(knob) for knob in recorded} == recorded, advice(name, {})


def test_every_built_in_and_every_public_base_class_has_a_golden():
    public = {name: getattr(carbonbench, name) for name in carbonbench.__all__ if name[0].isupper()}
    bases = [
        name
        for name, value in public.items()
        if isinstance(value, type) and issubclass(value, carbonbench.Method)
    ]
    assert {name for name, _, _ in CASES.values()} == {*BUILT_IN, *bases}
    scores = {knobs["score"] for _, _, knobs in CASES.values() if "score" in knobs}
    assert scores == set(shift_scores.BUILT_IN)
    for cls in [*map(built_in, BUILT_IN), *map(public.get, bases)]:
        assert "version" in vars(cls), f"Give {cls.__name__} its own `version = 1`."


def raised(name, knobs):
    return {cls: number for cls, number in versions_of(name, knobs).items() if number > 1}


def record():
    """A record stays unless it is new, or one of its versions has been raised."""
    old = json.loads(RECORDS.read_text()) if RECORDS.exists() else {}
    new = {name: {"defaults": defaults_of(name)} for name in [*BUILT_IN, *PLUGINS]}
    new |= {key: outputs_of(*case) for key, case in CASES.items()}
    for key, found in new.items():
        name, _, knobs = CASES.get(key, (key, None, {}))
        found["versions"] = raised(name, knobs)
        if key in old and old[key]["versions"] == found["versions"]:
            added = {"defaults": found["defaults"] | old[key]["defaults"]} if key == name else {}
            new[key] = old[key] | added
    lines = (f"{json.dumps(key)}: {json.dumps(found)}" for key, found in new.items())
    RECORDS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record()
