"""Memories through planning, the jobs and the report, on numeric features."""

import json
import re
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from project import CHECKOUT, Project, example_plugin
from ruamel.yaml import YAML

from carbonbench.analysis.summary import Summary
from carbonbench.audit.episode_view import view_episode
from carbonbench.audit.verify import verify
from carbonbench.core.errors import UserError
from carbonbench.core.store import Store
from carbonbench.harness.jobs.data_jobs import read_pool
from carbonbench.harness.trials.trial import try_config
from carbonbench.report import stages
from carbonbench.study.garbage import unused_files

CLASSES, ROWS = 8, 120
SELECTOR = """
from carbonbench.retrieval.selectors import Selector

class Farthest(Selector):
    def gains(self):
        return -self.candidates.similarity
"""
METHOD = """
from carbonbench import Method

class Near(Method):
    def adapt(self, support, seed):
        return self.context.memory.retrieve(support, 2, seed).labels[1]

    def evaluate(self, queries, state, seed):
        return [state] * len(queries.inputs)
"""


def make(folder):
    project, rng = Project(folder), np.random.default_rng(0)
    labels = np.repeat(np.arange(CLASSES), ROWS)
    table = pd.DataFrame(3 * np.eye(CLASSES)[labels] + rng.normal(size=(len(labels), CLASSES)))
    table = table.add_prefix("x").assign(label=[f"c{label}" for label in labels])
    project.write("points.csv", table.to_csv(index=False))
    project.task.update(dataset="points.csv", split={"dev": 0.2, "memory": 0.4}, shots=1)
    project.study["memories"] = {"main": {"kind": "labelled"}}
    project.study["methods"] = {"ridge": {"backbone": "identity", "retrieved": 6}}
    return project


@pytest.fixture
def project(tmp_path):
    return make(tmp_path)


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    project = make(tmp_path_factory.mktemp("memory"))
    project.task.update(shift={"labels": "permuted"})
    project.study["memories"]["main"]["index"] = "hnsw"
    project.study["methods"]["ridge"] = {"backbone": "identity", "grid": {"retrieved": [0, 6]}}
    project.run_jobs()
    stages.statistics(project.results)
    return project


def test_retrieval_is_logged_and_costed(ran):
    none, six = (rows for _, rows in ran.log().groupby("proxy_retrieved"))
    assert set(ran.log().status) == {"ok"}
    assert set(zip(six.proxy_retrieved, six.proxy_pool, six.extra_labels, strict=True)) == {
        (6, 24, 6)
    }
    assert (six[["seconds_retrieval", "seconds_selection", "seconds_offline"]] > 0).all(axis=None)
    assert not none[["seconds_retrieval", "seconds_offline", "extra_labels"]].any(axis=None)
    assert six.flops.min() > none.flops.max()
    assert set(six.flops_offline) == {3 * CLASSES * CLASSES * 48}  # embedding the memory's rows


def test_labels_follow_the_renaming_and_no_query_is_in_the_memory(ran):
    store, pool = Store(ran.folder / "results/store"), ran.plan().tasks["tickets"].pool.key
    true = {item.id: item.label for item in read_pool(store, pool, "memory")}
    for episode in range(4):
        view = view_episode(ran.results, None, None, episode)[1]
        assert view["classes"] != view["true_classes"]
        items = view["artefacts"]["retrieved"]
        assert [view["true_classes"][i["label"]] for i in items] == [true[i["id"]] for i in items]
        assert sorted(item["label"] for item in items) == [0, 0, 1, 1, 2, 2]
        assert not true.keys() & {query["id"] for query in view["queries"]}


def test_only_a_job_with_an_index_imports_faiss(ran):
    jobs = map(json.loads, (ran.results / "records/jobs.jsonl").read_text().splitlines())
    assert {job["config"]: "faiss" in job["versions"] for job in jobs} == {
        "retrieved=0": False,
        "retrieved=6": True,
    }


def test_the_report_has_recall_the_offline_cost_and_the_missing_controls(ran):
    recall = pd.read_csv(ran.results / "tables/recall.csv")
    assert set(recall.searched) == {"all rows", "5 classes"}
    whole = recall[recall.searched == "all rows"]
    assert whole.recall.iloc[0] < whole.recall.iloc[-1] == 1
    assert (recall.seconds_per_key > 0).all()
    assert "recall" in [plot.name for plot in Summary.read(ran.results).plots]
    assert pd.read_csv(ran.results / "tables/one_off_costs.csv").offline.max() > 0
    cautions = " ".join(ran.manifest()["cautions"])
    assert "Extra labels: ridge" in cautions
    assert "random extra shots" in cautions and "retrieved_lora" in cautions


def test_verify_gc_and_check_know_the_index(ran):
    assert not [m for check in verify(ran.results).checks for m in check.mismatches]
    plan = ran.plan()
    with chdir(ran.folder):
        assert unused_files(Store(), [plan]) == []
        assert [p for p in unused_files(Store(), []) if "indexes" in p.parts]
        assert try_config(plan, plan.runs[1], Store()) == []


def keys(project):
    plan = project.plan()
    return {run.cell.key for run in plan.runs}, set(plan.trainings)


def test_what_enters_the_keys(project):
    cells, indexes = keys(project)
    project.study["memories"] = {"other": {"kind": "labelled"}}
    project.study["methods"]["ridge"]["memory"] = "other"
    assert keys(project) == (cells, indexes)
    project.study["memories"]["other"]["irrelevant"] = 0.5
    degraded, same = keys(project)
    assert degraded != cells and same == indexes
    project.study["memories"]["other"]["bits"] = 4
    assert keys(project)[1] != indexes


def test_a_selector_is_keyed_and_recorded_by_its_source(project):
    project.write("far.py", SELECTOR)
    project.study["methods"]["ridge"]["selector"] = "far.py:Farthest"
    before = keys(project)
    assert list(project.plan().plugins.values()) == [SELECTOR]
    project.edit("far.py", "-self", "-2 * self")
    after = keys(project)
    assert after[0] != before[0] and after[1] == before[1]
    project.edit("far.py", "def gains", "def gain")
    with pytest.raises(UserError, match="lacks gains"):
        project.plan()


def test_the_random_control_needs_no_index_and_ends_its_warning(project):
    project.study["methods"]["ridge"]["grid"] = {"keys_from": ["support", "none"]}
    plan = project.plan()
    drawn = plan.runs[1].cell.setup.memory
    assert drawn.encoder is None and drawn.index.setup.backbone is None
    assert "random extra shots" not in " ".join(plan.advice)
    assert "retrieved_lora" in " ".join(plan.advice)


def test_keys_from_the_queries_are_declared(project):
    project.study["methods"]["ridge"]["keys_from"] = "queries"
    assert "Transductive: ridge" in " ".join(project.plan().advice)


@pytest.mark.parametrize(
    ("memory", "knobs", "task", "message"),
    [
        ({"index": "ivfpq"}, {}, {"split": {"memory": 0.1}}, "96 rows.*needs 256.*`index: flat`"),
        ({"index": "ivfpq", "lists": 500}, {}, {}, "384 rows.*needs 500"),
        ({"source": "share"}, {}, {"split": {"dev": 0.3}}, "has no rows.*memory: 0.3"),
        ({"source": "dev"}, {}, {"dev_episodes": 2}, "its own queries"),
        ({}, {}, {"split": {"dev": 0.4}, "regime": "cross_label"}, "holds no class of the test"),
        ({"kind": "disjoint"}, {}, {}, "only a prompt can use other classes"),
        ({"kind": "unlabelled"}, {}, {"family": "decision"}, "needs classification"),
        ({"kind": "unlabelled"}, {"realign": True}, {}, "holds none"),
        ({"kind": "unlabelled", "permuted": True}, {}, {}, "only a labelled memory"),
        ({"probes": 2}, {}, {}, "reads every row"),
        ({"lists": 4}, {}, {}, "`index: ivfpq`"),
        ({"backbone": "tfidf"}, {}, {}, "cannot embed the inputs"),
        ({}, {"memory": "mian"}, {}, "Unknown memory 'mian'.*main"),
        ({}, {"oracle": True}, {}, "role: reference"),
        ({}, {"pool": 5}, {}, "cannot be selected from"),
        ({}, {"selector": "logdett"}, {}, "logdet"),
        ({}, {"sketch": 4}, {}, "does not read"),
        ({}, {"keys_from": "none", "pool": 9}, {}, "no effect"),
    ],
)
def test_what_cannot_work_is_refused_before_any_job(project, memory, knobs, task, message):
    project.study["memories"]["main"].update(memory)
    project.study["methods"]["ridge"].update(knobs)
    project.task.update(task)
    with pytest.raises(UserError, match=f"(?s){message}"):
        project.plan()


def test_across_domains_a_gate_is_calibrated_on_a_memory_of_the_source(project):
    project.in_process = True
    table = pd.read_csv(project.folder / "points.csv")
    source = (table.drop(columns="label") + 1).assign(label="source " + table["label"])
    project.write("source.csv", source.to_csv(index=False))
    project.task.update(regime="cross_domain", source="source.csv", split={"memory": 0.3})
    project.task.update(shots=2, dev_episodes=2)
    project.study["methods"]["ridge"] = {"backbone": "identity", "grid": {"retrieved": [0, 3]}}
    project.study["gates"] = {"g": {"actions": ["ridge"], "score": "loo", "lambdas": [0.01]}}
    log = project.run_jobs().query("method == 'ridge' and config == 'retrieved=3'")
    assert set(zip(log.split, log.proxy_retrieved, strict=True)) == {("dev", 3), ("test", 3)}
    store, (pool,) = Store(project.folder / "results/store"), project.plan().pools.values()
    splits = store.read(*project.plan().pools).keys() - {"file"}
    ids = {name: {item.id for item in read_pool(store, pool.key, name)} for name in splits}
    assert len(set().union(*ids.values())) == sum(map(len, ids.values())) == 2 * len(table)
    for split, pool in (("dev", "dev_memory"), ("test", "memory")):
        view = view_episode(project.results, None, "ridge", 0, split)[1]
        assert {item["id"] for item in view["artefacts"]["retrieved"]} <= ids[pool]
    manifest = project.manifest()
    assert len({job["label"] for job in manifest["trainings"].values()}) == 2
    assert "Extra labels: ridge, g." in " ".join(manifest["cautions"])


def test_a_training_has_no_memory_to_wait_for(project):
    learns = """
    @classmethod
    def dev_use(cls, knobs):
        return DevUse()

    def prepare(self, dev):
        return 0
"""
    project.write("near.py", f"from carbonbench.methods.base import DevUse{METHOD}{learns}")
    project.study["methods"] = {"near": {"method": "near.py:Near", "memory": "main"}}
    cell = project.plan().runs[0].cell
    assert cell.setup.memory and not cell.training.setup.memory
    project.study["memories"]["main"]["irrelevant"] = 0.5
    assert project.plan().runs[0].cell.training.key == cell.training.key


def test_retrieving_needs_one_memory_by_name(project):
    project.study["memories"]["second"] = {"kind": "unlabelled"}
    with pytest.raises(UserError, match="several memories"):
        project.plan()
    del project.study["memories"]
    with pytest.raises(UserError, match="has no memory"):
        project.plan()


@pytest.mark.slow
def test_the_workflow_builds_an_index_once(project):
    project.study["methods"]["ridge"]["grid"] = {"selector": ["similarity", "logdet"]}
    jobs = project.snakemake()
    assert (jobs["index"], jobs["run"]) == (1, 1)
    assert (project.results / "figures/recall.png").exists()
    project.study["memories"]["main"]["key_noise"] = 1
    assert "index" not in project.snakemake("--dry-run")


def test_the_manual_s_study_and_selector(tmp_path):
    page = (CHECKOUT / "docs/retrieval.md").read_text()
    study = re.search("(?s)```yaml\n(.*?)```", page)[1]
    project = Project(tmp_path)
    project.write("my_selectors.py", example_plugin("selector"))
    project.study |= YAML(typ="safe").load(study)
    project.study["methods"]["rag"]["selector"] = "my_selectors.py:Unlike"
    plan = project.plan()
    with chdir(project.folder):
        assert plan.runs[1].cell.setup.memory.plugins
        assert try_config(plan, plan.runs[1], Store()) == []


def test_a_plug_in_method_gets_a_memory_by_its_knob(project):
    project.write("near.py", METHOD)
    project.study["methods"] = {"near": {"method": "near.py:Near", "memory": "main"}}
    plan = project.plan()
    with chdir(project.folder):
        assert try_config(plan, plan.runs[0], Store()) == []


def test_a_simulated_task_offers_further_draws_and_no_memory(project):
    project.study["tasks"] = {"it": {"simulator": "bottleneck", "episodes": 1}}
    project.study["methods"] = {"ridge": {"retrieved": 4}}
    plan = project.plan()
    with chdir(project.folder):
        assert not plan.trainings and try_config(plan, plan.runs[0], Store()) == []
    project.study["methods"]["ridge"]["memory"] = "main"
    with pytest.raises(UserError, match="no memory to search"):
        project.plan()


@pytest.mark.slow
def test_images_reach_a_method_from_an_unlabelled_memory(tmp_path):
    project, rng = Project(tmp_path), np.random.default_rng(0)
    for label, number in np.ndindex(3, 12):
        pixels = rng.integers(99, size=(32, 32, 3)) + 150 * np.eye(3)[label]
        (folder := tmp_path / "images" / f"c{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    project.task.update(dataset="images", split={"dev": 0, "memory": 0.5}, episodes=2)
    project.study["memories"] = {"main": {"kind": "unlabelled"}}
    project.study["methods"] = {"hybrid": {"backbone": "conv4", "retrieved": 3, "steps": 1}}
    log = project.run_jobs()
    assert set(log.status) == {"ok"} and set(log.proxy_retrieved) == {3}
