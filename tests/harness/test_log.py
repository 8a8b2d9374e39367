"""What the harness gives a method, and what it logs."""

import json
import os
import subprocess
import sys

import pytest
from project import PLUGIN
from tiny_models import tiny_encoder, tiny_lm

from carbonbench.audit.episode_view import view_episode
from carbonbench.core.errors import UserError
from carbonbench.core.store import Store
from carbonbench.harness.jobs import data_jobs, shard_job
from carbonbench.harness.launching import preparation, stamps
from carbonbench.metering.costs import ADDITIVE
from carbonbench.study import specs
from carbonbench.study.inventory import Inventory

PROBES = """
import gc, os, sys, time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, wait

from carbonbench import Method, Predictions


class Majority(Method):
    def adapt(self, support, seed):
        return Counter(support.labels).most_common(1)[0][0]

    def evaluate(self, queries, state, seed):
        return [state] * len(queries.inputs)


class Nearest(Method):
    def adapt(self, support, seed):
        return self.backbone.embed(support.inputs), support.labels

    def evaluate(self, queries, state, seed):
        nearest = (self.backbone.embed(queries.inputs) @ state[0].T).argmax(axis=1)
        libraries = sorted({"torch", "transformers", "peft", "faiss"} & set(sys.modules))
        return Predictions([state[1][i] for i in nearest], None, {"libraries": libraries})


def burn():
    until = time.process_time() + 0.1
    while time.process_time() < until:
        pass


class Pooled(Majority):
    def setup(self):
        self.pool = ProcessPoolExecutor(2)

    def adapt(self, support, seed):
        wait([self.pool.submit(burn) for _ in range(2)])
        return 0


class Curious(Majority):
    seen = 0
    cold = [True]

    def setup(self):
        time.sleep(0.6)

    def evaluate(self, queries, state, seed):
        if self.cold and self.cold.pop():
            time.sleep(0.6)
        self.seen += 1
        held = {type(thing).__name__ for thing in gc.get_objects()}
        threads = os.environ["OMP_NUM_THREADS"]
        facts = {"seen": self.seen, "given": list(vars(queries)), "threads": threads}
        return Predictions([0] * len(queries.inputs), None, {**facts, "held": "Labelled" in held})
"""


def use(project, **methods):
    project.write("probes.py", PROBES)
    project.study["methods"] = methods


def test_golden_log(project):
    """If this changes on purpose, raise HARNESS_VERSION."""
    project.study["methods"]["guess"]["grid"]["skill"] = [0.5]
    row = project.run_jobs().iloc[2]
    assert (specs.HARNESS_VERSION, row.seed, row.utility, row.output_hash) == (
        1,
        1803357893,
        0.8333333333333334,
        "bb8e6229aea588e77b83d9cc",
    )


def test_costs_add_up_and_energy_is_derived(project):
    project.in_process = True
    project.study |= {
        "hardware": {"cpu_watts": 7},
        "carbon": {"intensity_g_per_kwh": 400, "pue": 1.2},
    }
    project.task["dev_episodes"] = 2
    log = project.run_jobs()
    assert log.groupby("split").size().to_dict() == {"dev": 2, "test": 4}
    assert log.episode_hash.is_unique
    unknown = ("usd", "comm_bytes", "comm_rounds")
    for cost in ADDITIVE:
        parts = log[f"{cost}_adapt"] + log[f"{cost}_infer"]
        assert list(log[cost]) == pytest.approx(list(parts), nan_ok=cost in unknown), cost
    assert (log.cpu_seconds > 0).all()
    assert list(log.joules) == pytest.approx(list(7 * log.cpu_seconds))
    assert list(log.co2_g) == pytest.approx(list(log.joules / 3.6e6 * 400 * 1.2))
    assert set(log.energy_source) == {"modelled"}
    assert set(log.tokens) == {0}


def test_a_method_sees_no_label_keeps_nothing_and_pays_no_start_up(project):
    use(project, curious={"method": "probes.py:Curious"})
    log = project.run_jobs()
    [view] = view_episode(project.results, None, None, 3)
    assert view["artefacts"] == {"seen": 1, "given": ["inputs"], "threads": "1", "held": False}
    job = json.loads((project.results / "records" / "jobs.jsonl").read_text())
    assert log.seconds.max() < 0.6 < 1.2 < job["start_up"]["seconds"]


def test_a_pool_of_processes_is_billed(project):
    use(project, pooled={"method": "probes.py:Pooled"})
    project.task["episodes"] = 1
    [row] = project.run_jobs().itertuples()
    assert row.cpu_seconds_adapt >= 0.18 > row.cpu_seconds_infer


def test_a_killed_remeasure_is_undone_and_a_lost_plan_outdates_the_results(project):
    project.in_process = True
    project.run_jobs()
    plan, store, before = project.plan(), Store(), project.shards()
    stamps.run_stages("merge", plan.folder, plan.key, lambda *_: [])
    assert stamps.current_stages(Inventory.take(plan, store)) == ["merge"]
    project.write("results/study/.workflow/plan.json.gz", "damaged")
    assert stamps.current_stages(Inventory.take(plan, store)) == []
    preparation.clear_the_way(Inventory.take(plan, store), store, "remeasure")
    assert project.shards() == {}
    preparation.restore_set_aside(store)
    assert project.shards() == before


def test_shard_size_changes_no_prediction(project):
    project.study["methods"]["guess"]["grid"]["skill"] = [0.5]
    whole = project.run_jobs()
    project.study["protocol"]["shard_size"] = 3
    cut = project.run_jobs()
    assert list(cut.shard) == [0, 0, 0, 1]
    assert list(cut.output_hash) == list(whole.output_hash)


def test_built_in_methods_and_plugins_on_models(project):
    project.in_process = True
    tiny_encoder(project.folder / "encoder")
    tiny_lm(project.folder / "lm")
    project.write("encoder/sentence_bert_config.json", '{"max_seq_length": 6}')
    pooling = '{"idx": 1, "path": "pool", "type": "sentence_transformers.models.Pooling"}'
    model = '{"idx": 0, "path": "", "type": "sentence_transformers.models.Transformer"}'
    project.write("encoder/modules.json", f"[{model}, {pooling}]")
    project.write("encoder/pool/config.json", '{"pooling_mode_mean_tokens": true}')
    use(
        project,
        lora={"backbone": "encoder", "steps": 2},
        icl={"backbone": "lm", "demos": 3},
        nearest={"method": "probes.py:Nearest", "grid": {"backbone": ["tfidf", "encoder"]}},
        majority={"method": "probes:Majority", "backbone": "tfidf"},
    )
    log = project.run_jobs()
    assert set(log.status) == {"ok"}
    assert (log.groupby("episode").episode_hash.nunique() == 1).all()
    row = log[log.episode == 0].set_index(["method", "config"])
    lora, icl = row.loc["lora", "default"], row.loc["icl", "default"]
    assert lora.params > 0 and lora.backward_passes_adapt >= 2 and lora.backward_passes_infer == 0
    assert icl.params == 0 and 0 < icl.tokens < icl.tokens_stateless
    assert 0 < row.loc["nearest", "backbone=encoder"].tokens < lora.tokens
    assert row.loc["majority", "default"][["tokens", "flops"]].isna().all()
    assert project.manifest()["warnings"] == [
        f"{name} on tickets had inputs cut at the model's length limit, in 4 episodes."
        for name in ("lora [default]", "nearest [backbone=encoder]")
    ]
    for query in view_episode(project.results, "tickets", "icl", 0)[0]["queries"]:
        assert query["input"] in query["prompt"]
        assert len(query["candidates"]) == len(query["scores"]) == 3


def test_a_worker_imports_torch_only_for_a_model(project):
    tiny_encoder(project.folder / "encoder")
    nearest = {"method": "probes.py:Nearest", "backbone": "tfidf"}
    use(project, lora={"backbone": "encoder", "steps": 1}, nearest=nearest)
    assert set(project.run_jobs().status) == {"ok"}
    [view] = view_episode(project.results, "tickets", "nearest", 0)
    assert view["artefacts"]["libraries"] == []


def test_planning_and_supervising_import_no_torch(project):
    tiny_encoder(project.folder / "encoder")
    project.study["methods"] |= {"lora": {"backbone": "encoder"}}
    program = (
        "import sys, pathlib, carbonbench.cli.app, carbonbench.harness.launching.launch as launch\n"
        "import carbonbench.harness.merging.merge, carbonbench.methods.icl\n"
        f"launch.make_plan(pathlib.Path('{project.save()}'), launch.Store())\n"
        "print({'torch', 'transformers', 'peft'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_an_entry_point_is_a_method(project, monkeypatch):
    project.write("site/acme/__init__.py", "")
    project.write("site/acme/guess.py", PLUGIN)
    project.write(
        "site/acme-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: acme\nVersion: 1\n"
    )
    project.write(
        "site/acme-1.dist-info/entry_points.txt", "[carbonbench.methods]\nacme = acme.guess:Guess\n"
    )
    monkeypatch.syspath_prepend(project.folder / "site")
    monkeypatch.setenv("PYTHONPATH", str(project.folder / "site"), prepend=os.pathsep)
    project.study["methods"] = {"acme": None}
    assert set(project.run_jobs().status) == {"ok"}
    [kept] = (project.results / "records" / "plugins").glob("*/acme.guess.py")
    assert kept.read_text() == PLUGIN


def test_a_job_on_other_hardware_refuses(project):
    project.in_process = True
    project.study["hardware"] = {"cpu_model": "Other Chip"}
    with pytest.raises(UserError, match=r"for 'Other Chip', but this job landed on .*cpu_model"):
        project.run_jobs()
    assert project.calls() == []


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("mine.py", "else 0", "else 1"),
        ("tickets.csv", "case0b", "x"),
        ("words.txt", "hello", "bye"),
        ("encoder/config.json", '"gelu"', '"relu"'),
    ],
)
def test_a_queued_job_refuses_what_was_edited_meanwhile(project, file, old, new):
    project.write("words.txt", "hello")
    reads = "resources = classmethod(lambda cls, knobs: {'words': open('words.txt').read()})"
    project.edit("mine.py", "model_free = True", reads)
    listed = {"name": "words", "source": "words.txt", "licence": "CC0"}
    project.study["track"] = {"data": "open", "resources": [listed]}
    if file.startswith("encoder"):
        project.study["methods"]["guess"]["backbone"] = str(
            tiny_encoder(project.folder / "encoder")
        )
    plan, store = project.plan(), Store()
    preparation.freeze(plan, store)
    [(run, span)] = plan.shards.values()
    project.edit(file, old, new)
    with pytest.raises(UserError, match="changed after this run started"):
        data_jobs.store_pool(store, run.cell.draws.pool)
        data_jobs.store_episodes(store, run.cell.draws.key, span)
        shard_job.store_shards(store, [([run.cell.key], span)])
    assert project.shards() == {}


@pytest.mark.slow
def test_changed_shared_code_and_mixed_versions_are_flagged(project):
    project.task["episodes"] = 8
    project.run_jobs()
    assert project.manifest()["warnings"] == []
    store, address = Store(), next(iter(project.plan().shards))
    summary = store.inspect(address).summary
    watched = {
        "families/classification.py",
        "harness/worker/session.py",
        "harness/jobs/supervisor.py",
        "methods/base.py",
    }
    assert watched <= dict(summary["shared_code"]).keys()
    summary["shared_code"] = [["families/classification.py", "as it was then"]]
    summary["versions"] = [["carbonbench", "0.0.1"]]
    store.write(address, store.read(address), summary)
    project.run_jobs()
    versions, code = project.manifest()["warnings"]
    assert "different versions of carbonbench: 0.0.1, " in versions
    assert "Shared code has changed" in code and "families/classification.py" in code
    assert code in project.cli("plan", "study.yaml")
    calls = len(project.calls())
    project.run_jobs("remeasure")
    assert (project.manifest()["warnings"], len(project.calls())) == ([], 2 * calls)
