"""A memory and dev stay clean, unless the task names them."""

import json

import numpy as np
import pytest
from PIL import Image

from carbonbench.core.errors import UserError
from carbonbench.core.store import Store
from carbonbench.harness.trials.trial import try_config
from carbonbench.harness.worker import delivery

WITNESS = """
from carbonbench import Method
from carbonbench.core.media import content_of
from carbonbench.retrieval.settings import Request


def record(name, inputs):
    with open(f"{name}.txt", "a") as file:
        print(*(i if isinstance(i, str) else content_of(i) for i in inputs), sep="\\n", file=file)


class Witness(Method):
    model_free = True

    def prepare(self, dev):
        record("dev", dev.examples().inputs)

    def adapt(self, support, seed):
        record("episodes", support.inputs)
        if self.context.memory:
            found = self.context.memory.retrieve(support, Request(retrieved=4, keys_from="none"), 0)
            record("memory", found.inputs)

    def evaluate(self, queries, state, seed):
        return [0] * len(queries.inputs)
"""


def seen(project, **changes):
    """The inputs that the method met, by where it met them."""
    project.task.update(changes)
    assert set(project.run_jobs().status) == {"ok"}
    found = {}
    for path in project.folder.glob("*.txt"):
        found[path.stem] = set(path.read_text().splitlines())
        path.unlink()
    return found


@pytest.fixture
def witnessed(project):
    project.in_process = True
    project.write("witness.py", WITNESS)
    project.task.update(ways=2, shots=1, queries=1, episodes=1, split={"dev": 0.3, "memory": 0.3})
    project.study["memories"] = {"main": {"kind": "labelled", "backbone": "tfidf"}}
    project.study["methods"] = {"it": {"method": "witness.py:Witness", "memory": "main"}}
    return project


def test_only_what_is_named_is_shifted(witnessed):
    clean = seen(witnessed, shift={"typos": 0.5})
    table = (witnessed.folder / "tickets.csv").read_text()
    assert all(text in table for text in clean["dev"] | clean["memory"])
    named = seen(witnessed, also_shifted=["memory"])
    assert named["episodes"] == clean["episodes"] and "dev" not in named  # its training is kept
    assert named["memory"] and not any(text in table for text in named["memory"])
    plan = witnessed.plan()
    assert "memory shifted too" in plan.tasks["tickets"].description
    assert try_config(plan, plan.runs[0], Store()) == []


def test_an_image_is_shifted_on_dev_as_it_is_in_an_episode(witnessed):
    rng = np.random.default_rng(0)
    for label, number in np.ndindex(2, 8):
        (folder := witnessed.folder / "images" / f"c{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(255, size=(8, 8, 3), dtype="u1")).save(
            folder / f"{number}.png"
        )
    del witnessed.study["memories"], witnessed.study["methods"]["it"]["memory"]
    witnessed.study["seed"] = 3
    clean = seen(witnessed, dataset="images", shift={"noise": 0.2}, dev_episodes=1)
    named = seen(witnessed, also_shifted=["dev"])
    assert not clean["dev"] & named["dev"] and len(clean["dev"]) == len(named["dev"])
    assert named["dev"] & named["episodes"] and not clean["dev"] & clean["episodes"]


def test_the_keys_follow_the_severity_and_no_worker_is_told_it(witnessed):
    clean = set(witnessed.plan().trainings)
    witnessed.task.update(also_shifted=["memory", "dev"], grid={"shift.typos": [0, 0.125, 0.375]})
    plan = witnessed.plan()
    assert len(plan.trainings) == 6 and clean < set(plan.trainings)
    assert "0.375" not in json.dumps(delivery.pack_cell(plan.runs[-1].cell))
    witnessed.study["seed"] = 1  # which a clean index ignores
    assert len(set(plan.trainings) & set(witnessed.plan().trainings)) == 1


@pytest.mark.parametrize("shift", [{}, {"labels": "permuted"}, {"rotate": 30}])
def test_it_needs_a_shift_of_the_inputs(project, shift):
    project.task.update(shift=shift, also_shifted=["memory"])
    with pytest.raises(UserError, match="passes on a shift of the inputs"):
        project.plan()
