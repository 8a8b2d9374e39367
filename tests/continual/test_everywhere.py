"""The baselines, and the manual's own, keep the track's rules in every family and modality."""

import pytest
from project import example_plugin
from tiny_media import images
from tiny_models import tiny_encoder, tiny_lm

from carbonbench.core.store import Store
from carbonbench.harness.trials.trial import try_config

pytestmark = pytest.mark.slow
SHAPE = {"ways": 3, "shots": 2, "queries": 1, "episodes": 3}
TASKS = {
    "classes": {"dataset": "tickets.csv", "ways": 2, "continual": {"drift": "classes"}},
    "decision": {"dataset": "tickets.csv", "family": "decision"},
    "tagging": {"dataset": {"path": "xsid", "label": "slots", "languages": ["en", "de"]}},
    "regression": {
        "dataset": {"path": "emobank", "domain": "genre"},
        "shots": 4,
        "continual": {"drift": "domain"},
    },
    "images": {"dataset": "pictures", "shift": {"blur": 2}, "continual": {"drift": "shift"}},
}


def breaches(project, task, methods):
    continual = {"block": 3, **TASKS[task].get("continual", {})}
    project.study["tasks"] = {task: SHAPE | TASKS[task] | {"continual": continual}}
    project.study["methods"] = methods
    plan = project.plan()
    return [breach for run in plan.runs for breach in try_config(plan, run, Store())]


@pytest.mark.parametrize("task", TASKS)
def test_the_baselines(task, project, tmp_path, mirror):
    for index, image in enumerate(images(24)):
        (folder := tmp_path / "pictures" / str(index % 3)).mkdir(parents=True, exist_ok=True)
        image.save(folder / f"{index}.png")
    backbone = "conv4" if task == "images" else str(tiny_encoder(tmp_path / "encoder"))
    methods = {"replay": {"size": 5}, "carried_lora": {"steps": 1}}
    methods |= {} if task == "regression" else {"reset": {}, "running_means": {}}
    entries = {name: {"backbone": backbone, **knobs} for name, knobs in methods.items()}
    assert breaches(project, task, entries) == []


def test_the_manuals_examples(project, tmp_path):
    project.write("more.py", example_plugin("continual"))
    backbone = str(tiny_lm(tmp_path / "lm"))
    methods = {
        "icl": {"method": "more.py:FreshIcl", "backbone": backbone},
        "lora": {"method": "more.py:ReplayLora", "backbone": backbone, "steps": 1},
    }
    assert breaches(project, "classes", methods) == []
