"""From users' files to a method and on to `show`, for every family and modality."""

import json
import shutil
from contextlib import chdir

import numpy as np
import pytest
import soundfile
from example_sets import sentences
from PIL import Image
from project import Project, tickets
from typer.testing import CliRunner

from carbonbench.audit.episode_view import view_episode
from carbonbench.cli.app import app
from carbonbench.core.media import content_of, decode
from carbonbench.core.store import Store
from carbonbench.harness.worker import delivery
from carbonbench.results.folder import ResultsFolder
from carbonbench.study import garbage

WITNESS = """
from carbonbench import Predictions
from carbonbench.core.inputs import ImageText
from carbonbench.core.media import content_of
from carbonbench.methods.trivial import Trivial


def told(given):
    if isinstance(given, ImageText):
        return [content_of(given.image), given.text]
    return given if isinstance(given, str | tuple) else content_of(given)


class Witness(Trivial):
    def adapt(self, support, seed):
        return support, super().adapt(support, seed)

    def evaluate(self, queries, state, seed):
        support, state = state
        seen = {"support": support.inputs, "unlabelled": support.unlabelled}
        seen["queries"] = queries.inputs
        facts = {side: list(map(told, inputs)) for side, inputs in seen.items()}
        facts |= {"labels": support.labels, "classes": support.classes}
        return Predictions(super().evaluate(queries, state, seed).labels, None, facts)
"""
SHAPE = {"shots": 2, "queries": 2, "unlabelled": 1, "episodes": 2, "split": {"dev": 0}}
TASKS = {
    "images": {"dataset": "images", "ways": 2, "shift": {"blur": 1, "labels": "permuted"}},
    "clips": {"dataset": "clips", "ways": 2, "shift": {"noise": 0.5}},
    "captions": {"dataset": "captions.csv", "ways": 2, "shift": {"typos": 0.5}},
    "features": {"dataset": "features.csv", "ways": 2, "family": "decision"},
    "entities": {"dataset": "entities.conll", "ways": 2},
    "answers": {"dataset": "answers.csv", "family": "generation"},
    "scores": {"dataset": {"path": "scores.csv", "range": [0, 50]}, "family": "regression"},
}


def write_media(folder):
    rng = np.random.RandomState(0)
    for label in ("cat", "dog"):
        for kind in ("images", "clips"):
            (folder / kind / label).mkdir(parents=True)
        for n in range(6):
            pixels = rng.randint(0, 256, (9, 12, 3), dtype="u1")
            Image.fromarray(pixels).save(folder / "images" / label / f"{n}.jpg")
            soundfile.write(folder / "clips" / label / f"{n}.wav", rng.rand(400) - 0.5, 8000)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("delivery"))
    project.in_process = True
    write_media(project.folder)
    pets = [(label, n) for label in ("cat", "dog") for n in range(6)]
    tables = {
        "captions": [
            "image,text,label",
            *(f"images/{c}/{n}.jpg,a photo of it,{c}" for c, n in pets),
        ],
        "features": ["x,y,label", *(f"{n}.5,{ord(c[0])},{c}" for c, n in pets)],
        "answers": ["question,answer", *(f"{text},{label}" for text, label in tickets())],
        "scores": ["text,score", *(f"{text},{n}.5" for n, (text, _) in enumerate(tickets()))],
    }
    for name, lines in tables.items():
        project.write(f"{name}.csv", "\n".join(lines))
    tagged = (zip(e.input.split(), e.target, strict=True) for e in sentences(types="AB"))
    project.write("entities.conll", "\n\n".join("\n".join(map(" ".join, s)) for s in tagged))
    project.write("witness.py", WITNESS)
    project.study["tasks"] = {name: SHAPE | task for name, task in TASKS.items()}
    project.study["methods"] = {"witness": {"method": "witness.py:Witness"}}
    log = project.run_jobs()
    assert set(log.status) == {"ok"}, log.error.tolist()
    return project


@pytest.mark.parametrize("task", TASKS)
def test_a_copy_of_the_results_shows_just_what_the_method_was_given(finished, task, tmp_path):
    copy = shutil.copytree(finished.results, tmp_path / "copy")

    def told(example):
        if not str(given := example["input"]).startswith("records/media/"):
            return given
        kind = "audio" if task == "clips" else "image"
        content = content_of(decode(kind, (copy / given).read_bytes()))
        return [content, example["text"]] if task == "captions" else content

    with chdir(tmp_path):
        [view] = json.loads(json.dumps(view_episode(copy, task, None, 1)))
        shown = CliRunner().invoke(app, ["show", "copy", "--task", task], catch_exceptions=False)
    expected = {side: list(map(told, view[side])) for side in ("support", "unlabelled", "queries")}
    labels = [example["label"] for example in view["support"]]
    assert view["artefacts"] == {**expected, "labels": labels, "classes": view["classes"]}
    assert all(expected.values())
    [(name, _)] = view["utility"].items()
    utility = finished.log().set_index(["task", "episode"]).utility[task, 0]
    assert f"{name.replace('_', ' ')} {utility:.3f}" in shown.output


def test_recorded_episodes_keep_their_hashes(finished):
    recorded = ResultsFolder(finished.results).examples()
    assert [own.episode().content_hash() for own in recorded] == list(finished.log().episode_hash)


def test_the_family_is_the_datas_own_and_a_decision_is_called_derived(finished):
    tasks = finished.manifest()["tasks"]
    assert (tasks["entities"]["family"], tasks["entities"]["utility"]) == ("tagging", "span_f1")
    assert "derived" in tasks["features"]["description"]


def test_only_unshifted_media_are_the_users_own_files(finished):
    own = {path.read_bytes() for path in finished.folder.glob("[ic]*/*/*.*")}
    for task, is_own in (("images", False), ("clips", False), ("captions", True)):
        for example in view_episode(finished.results, task, None, 0)[0]["queries"]:
            assert ((finished.results / example["input"]).read_bytes() in own) == is_own


def test_a_worker_is_told_of_no_shift_but_a_rotation(project):
    project.task["shift"] = {"typos": 0.25, "labels": "permuted", "rotate": 30}
    sent = delivery.pack_cell(project.plan().runs[0].cell)["draws"]["shift"]
    assert {name for name, value in sent.items() if value} == {"rotate"}


def test_media_are_rebuilt_when_damaged_and_collected_when_unused(project):
    project.in_process = True
    write_media(project.folder)
    project.task |= {"dataset": "images", "ways": 2, "shift": {"noise": 0.1}}
    project.study["methods"] = {"trivial": {}}

    def files(folder):
        return {path.name: path.read_bytes() for path in folder.glob("media/*/*g")}

    project.run_jobs()
    store, shards = Store(), project.shards()
    noisy = files(store.root)
    cut, gone, *_ = store.root.glob("media/*/*")
    cut.write_bytes(cut.read_bytes()[:-9])
    gone.unlink()
    project.run_jobs()
    assert files(store.root) == noisy and project.shards() == shards

    project.task["shift"] = {}
    project.run_jobs()
    copied = files(project.results / "records")
    assert copied and not copied.keys() & noisy.keys()
    garbage.delete(garbage.unused_files(store, [project.plan()]), store)
    assert copied.keys() <= files(store.root).keys() and not files(store.root).keys() & noisy.keys()
