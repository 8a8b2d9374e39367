"""The stage that runs `Method.prepare`: what it sees, keys, stores, costs and survives."""

import gzip
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from project import example_plugin, still_running, tickets, wait_for
from psutil import Process

from carbonbench.audit import costs
from carbonbench.audit.verification import Check
from carbonbench.core import artefacts
from carbonbench.core.errors import UserError
from carbonbench.core.files import SHIPPED
from carbonbench.core.store import Store
from carbonbench.harness.jobs import data_jobs, train_job
from carbonbench.harness.jobs.data_jobs import read_pool
from carbonbench.harness.launching import preparation
from carbonbench.harness.merging.verdict import refuse_broken_configs
from carbonbench.results.folder import ResultsFolder
from carbonbench.study import garbage
from carbonbench.study.forecast import forecast_trainings
from carbonbench.study.inventory import Inventory

LEARNER = """
import os
import random
import time

from carbonbench import DevUse, Method, Predictions


class Learner(Method):
    model_free = True

    @classmethod
    def dev_use(cls, knobs):
        shape = getattr(knobs, "shape", {})
        return DevUse(getattr(knobs, "draws", 6), shape, ignores=("steps",))

    def prepare(self, dev):
        state = {"draws": [], "seen": dev.examples().inputs, "knobs": vars(self.knobs)}
        for step in dev.steps(dev.episodes, lambda: state, state.update):
            with open("calls.txt", "a") as calls:
                print(step, file=calls)
            while step == 4 and os.path.exists("hold"):
                time.sleep(0.02)
            if step == 3 and os.path.exists("fail"):
                raise ValueError("no luck")
            support, queries = dev.episode(step)
            state["draws"].append([random.random(), support.inputs, queries.labels])
            self.context.declare(flops=100)
        return state

    def adapt(self, support, seed):
        return None

    def evaluate(self, queries, state, seed):
        return Predictions([0] * len(queries.inputs), None, {"n": len(self.artefact["draws"])})
"""


@pytest.fixture
def learner(project):
    project.write("learner.py", LEARNER)
    project.write_table(tickets(20))
    project.study["methods"] = {"learner": {"method": "learner.py:Learner"}}
    project.study["protocol"]["checkpoint_s"] = 1e-9
    project.in_process = True
    return project


def only_training(project):
    [training] = project.plan().trainings.values()
    return training


def stored_artefact(project):
    training = only_training(project)
    return artefacts.decode(training.files(Store()).read(Store().read(training.address)["file"]))


def freeze(project):
    plan = project.plan()
    preparation.freeze(plan, Store())
    data_jobs.store_pool(Store(), plan.tasks["tickets"].pool.key)
    return only_training(project)


def states(project):
    inventory = Inventory.take(project.plan(), Store())
    found = forecast_trainings(inventory, Store(), inventory.pending_trainings, resumes=True)
    return [training.state for training in found]


def mismatches(project):
    costs.check_costs(ResultsFolder(project.results), check := Check("costs"))
    return check.mismatches


def test_one_training_on_dev_serves_a_grid_and_is_billed_once(learner):
    learner.in_process = False
    learner.study["methods"]["learner"]["grid"] = {"steps": [1, 5]}
    learner.study["methods"]["trivial"] = {}
    log = learner.run_jobs().set_index("method")
    assert learner.calls() == list("012345")
    assert set(log.status) == {"ok"}

    artefact, [pool] = stored_artefact(learner), learner.plan().pools.values()
    dev, test = ([item.input for item in read_pool(Store(), pool.key, s)] for s in ("dev", "test"))
    assert artefact["seen"] == dev
    assert not set(artefact["seen"]) & set(test)
    assert artefact["knobs"] == {}

    assert set(log.flops_offline["learner"]) == {600}
    assert set(log.flops["learner"]) == set(log.joules_offline["trivial"]) == {0}
    [joules], totals = set(log.joules_offline["learner"]), learner.manifest()["totals"]
    assert totals["offline"]["joules"] == pytest.approx(joules) and joules > 0
    stages = [spent["joules"] for stage, spent in totals.items() if stage != "whole"]
    assert totals["whole"]["joules"] == pytest.approx(sum(stages))

    assert not mismatches(learner)
    path = learner.results / "records" / "trainings.jsonl.gz"
    record = json.loads(gzip.decompress(path.read_bytes()))
    record["jobs"][0]["raw"]["stretches"][0]["flops"] += 1
    path.write_bytes(gzip.compress(json.dumps(record).encode()))
    assert any("flops_offline is 600" in line for line in mismatches(learner))

    folder = only_training(learner).files(Store()).root
    [file] = folder.glob("*/*")
    assert not garbage.unused_files(Store(), [learner.plan()])
    file.write_bytes(b"damaged")
    assert states(learner) == ["to run"]
    del learner.study["methods"]["learner"]
    assert file in garbage.unused_files(Store(), [learner.plan()])


def test_a_killed_training_resumes_to_the_same_artefact_and_keeps_its_cost(learner):
    training, hold = freeze(learner), learner.write("hold", "")
    job = learner.start(sys.executable, SHIPPED / "workflow/scripts/job.py", "train", training.key)
    wait_for(lambda: "4" in learner.calls())
    children = Process(job.pid).children(recursive=True)
    os.kill(job.pid, signal.SIGKILL)
    job.communicate()
    wait_for(lambda: not still_running(children))
    hold.unlink()
    assert states(learner) == ["resumes after step 4"]

    log = learner.run_jobs()
    assert learner.calls() == list("0123445")
    assert set(log.flops_offline) == {600}
    assert learner.manifest()["trainings"][training.key]["jobs"] == 2
    assert not mismatches(learner)
    resumed = stored_artefact(learner)
    shutil.rmtree("results")
    train_job.store_training(Store(), freeze(learner).key)
    assert stored_artefact(learner) == resumed


def test_a_failed_training_fails_only_its_configs_and_is_retried_from_its_checkpoint(learner):
    learner.study["methods"]["trivial"] = {}
    fail = learner.write("fail", "")
    log = learner.run_jobs().set_index("method")
    assert (set(log.status["learner"]), set(log.status["trivial"])) == ({"error"}, {"ok"})
    with pytest.raises(UserError, match=r"training on dev failed: ValueError: no luck \(learner"):
        refuse_broken_configs(learner.plan())
    assert states(learner) == ["failed"]

    fail.unlink()
    log = learner.run_jobs("retry-failed")
    assert set(log.status) == {"ok"}
    assert learner.calls() == list("0123345")
    assert len(stored_artefact(learner)["draws"]) == 6


@pytest.mark.parametrize(
    ("part", "change", "retrains"),
    [
        ("task", {"episodes": 8}, False),
        ("task", {"shift": {"typos": 0.2}}, False),
        ("task", {"queries": 1}, False),
        ("task", {"shots": 1}, True),
        ("task", {"split": {"dev": 0.4}}, True),
        ("method", {"steps": 3}, False),
        ("method", {"draws": 7}, True),
        ("method", {"other": 1}, True),
        ("protocol", {"timeout_s": 5, "checkpoint_s": 9}, False),
        ("study", {"seed": 1}, True),
    ],
)
def test_a_training_is_keyed_by_what_it_reads(learner, part, change, retrains):
    study, entry = learner.study, learner.study["methods"]["learner"]
    entry["shape"] = {"queries": 2}
    before = learner.plan()
    {"task": learner.task, "method": entry, "protocol": study["protocol"], "study": study}[
        part
    ].update(change)
    after = learner.plan()
    assert (before.trainings.keys() != after.trainings.keys()) == retrains
    assert not (retrains and before.shards.keys() & after.shards.keys())


def test_tasks_with_one_source_share_a_training(learner):
    for name in ("a", "b"):
        learner.write(f"{name}.csv", Path("tickets.csv").read_text().replace("case", name))
    task = learner.task | {"regime": "cross_domain", "source": "tickets.csv"}
    learner.study["tasks"] = {name: task | {"dataset": f"{name}.csv"} for name in "ab"}
    plan = learner.plan()
    assert (len(plan.pools), len(plan.trainings)) == (2, 1)
    assert not garbage.unused_files(Store(), [plan])


@pytest.mark.parametrize(
    ("task", "knobs", "message"),
    [
        ({"split": {"dev": 0}}, {}, "'learner' cannot learn from .* 'tickets'. The dev .* empty"),
        ({}, {"shape": {"shots": 9}}, "6 of them in the dev split, but an episode needs 11"),
        ({}, {"shape": {"ways": 9}}, "has 4 classes, but ways is 9"),
        ({}, {"shape": {"way": 2}}, "Did you mean 'ways'"),
        ({}, {"draws": -1}, "asks for -1 episodes"),
    ],
)
def test_a_training_that_cannot_be_served_is_refused_by_the_plan(learner, task, knobs, message):
    learner.task.update(task, dataset={"path": "tickets.csv", "group": "none"})
    learner.study["methods"]["learner"].update(knobs)
    with pytest.raises(UserError, match=message):
        learner.plan()


def test_an_artefact_keeps_its_arrays_and_refuses_objects():
    table = np.arange(6, dtype=np.float32).reshape(2, 3).T
    back = artefacts.decode(artefacts.encode({"a": [table, np.array(2.5), np.int8(3)], "b": "é"}))
    assert back["a"][0].dtype == table.dtype and np.array_equal(back["a"][0], table)
    assert (back["a"][1].shape, back["a"][2], back["b"]) == ((), 3, "é")
    with pytest.raises(UserError, match="it holds a set"):
        artefacts.encode({"a": {1}})


def test_the_manuals_example(learner):
    learner.write("weighted.py", example_plugin("trained_on_dev"))
    learner.study["methods"] = {"w": {"method": "weighted.py:Weighted", "power": 2}}
    learner.study["protocol"]["checkpoint_s"] = 30
    assert learner.run_jobs().utility.mean() > 0.7


@pytest.mark.slow
def test_snakemake_trains_before_the_shards_and_only_once(learner):
    learner.study["methods"]["learner"]["grid"] = {"steps": [1, 5]}
    jobs = learner.snakemake("merge")
    assert (jobs["train"], jobs["run"]) == (1, 1)
    assert set(learner.log().status) == {"ok"}
    assert states(learner) == ["cached"]
