"""`carbonbench.episodes` gives what a study draws, and a method answers there as in the study."""

import pickle
import subprocess
import sys

import pandas as pd
import pytest
from PIL import Image
from project import tickets

import carbonbench as cb
from carbonbench.api.own_classes import in_any_process
from carbonbench.api.study_objects import as_written
from carbonbench.core.plugins import forgetting_modules

SHAPE = {"ways": 3, "shots": 2, "queries": 2, "episodes": 4}


@pytest.fixture
def project(project):
    project.in_process = True
    with forgetting_modules():  # What a loop imports stays, as in any program.
        yield project


def logged(log, **equal):
    return log.loc[(log[list(equal)] == pd.Series(equal)).all(axis=1)].sort_values("episode")


def test_they_are_a_studys_own_and_a_config_scores_the_same_on_them(project):
    project.study["seed"] = 7
    project.study["tasks"] = tasks = {
        "plain": project.task | {"dev_episodes": 2},
        "shifted": project.task | {"shift": {"typos": 0.3, "labels": "abstract"}},
        "open": project.task | {"out_of_scope": 0.3},
        "blocks": project.task | {"continual": {"block": 2}},
        "clients": project.task | {"federated": {"clients": 2}},
    }
    configs = {
        "guess": ("mine.py:Guess", {"skill": 0.5}, ["plain", "shifted"]),
        "means": ("simpleshot", {"backbone": "tfidf"}, ["open", "clients"]),
        "replay": ("replay", {"backbone": "tfidf"}, ["blocks"]),
    }
    project.study["methods"] = {
        name: {"method": method, "tasks": served, **knobs}
        for name, (method, knobs, served) in configs.items()
    }
    log = project.run_jobs()
    assert (log.status == "ok").all() and log.utility.nunique() > 3
    for (task, split, name), rows in log.groupby(["task", "split", "method"]):
        drawn = cb.episodes(tasks[task], seed=7, split=split)
        assert [(own.hash, own.seed) for own in drawn] == [
            *zip(rows.episode_hash, rows.seed, strict=True)
        ]
        method, knobs, _ = configs[name]
        # Backwards, so that a block must be run up to each episode.
        found = [own.utility(own.run(method, **knobs)) for own in reversed(drawn)]
        assert found[::-1] == pytest.approx(list(rows.utility)), task
    whole = cb.episodes("study.yaml", task="shifted")
    assert [own.hash for own in whole] == list(logged(log, task="shifted").episode_hash)


def test_an_episode_holds_the_rows_and_their_true_labels(project):
    truth = dict(tickets())
    drawn = cb.episodes(project.task)
    assert len(drawn) == 4 and [own.index for own in drawn[-2:]] == [2, 3]
    for episode in drawn:
        names, support = episode.support.classes, episode.support
        assert [names[at] for at in support.labels] == [truth[text] for text in support.inputs]
        assert [names[at] for at in episode.labels] == [truth[t] for t in episode.queries.inputs]
        assert episode.utility(episode.labels) == 1 and episode.utility([0] * 6) == 1 / 3
    with pytest.raises(cb.UserError, match="6"):
        episode.utility([0])
    episode.run("trivial")
    assert [own.hash for own in pickle.loads(pickle.dumps(drawn))] == [own.hash for own in drawn]
    assert pickle.loads(pickle.dumps(episode)).support == episode.support


def test_the_package_of_its_name_never_hides_the_function():
    program = """
import pickle
import carbonbench.episodes.settings
from carbonbench.episodes import dev
import carbonbench
assert callable(carbonbench.episodes)
assert all(pickle.loads(pickle.dumps(own)) is own for own in (carbonbench.episodes, dev.Dev))
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_cascade_runs_on_the_studys_entries(project):
    project.study["tasks"]["other"] = project.task | {"episodes": 1}
    project.study["methods"] = {
        "guess": {"method": "mine.py:Guess", "skill": 0.3, "tasks": ["tickets"]},
        "means": {"method": "simpleshot", "backbone": "tfidf"},
        "cascade": {"stages": ["means", "guess"], "tasks": ["tickets"]},
    }
    log = logged(project.run_jobs(), method="cascade")
    drawn = cb.episodes(project.study, task="tickets")
    found = [own.utility(own.run("cascade", stages=["means", "guess"])) for own in drawn]
    assert found == pytest.approx(list(log.utility))


def test_images_come_decoded_and_shifted(project):
    rows = []
    for number in range(30):
        image = Image.effect_mandelbrot((16, 16), (-2, -1, number / 30, 1), 20 + number)
        image.convert("RGB").save(name := f"{number}.png")
        rows.append({"image": name, "label": f"class {number % 2}"})
    frame = pd.DataFrame(rows)
    project.task |= {"dataset": {"path": frame, "group": "none"}, "ways": 2, "shift": {"blur": 1}}
    project.study["methods"] = {"trivial": {}}
    drawn, sharp = cb.episodes(project.task), cb.episodes(project.task | {"shift": {}})
    project.study = as_written(project.study, in_any_process)
    assert [own.hash for own in drawn] == list(project.run_jobs().episode_hash)
    blurred, plain = drawn[0].queries.inputs[0], sharp[0].queries.inputs[0]
    assert isinstance(blurred, Image.Image) and blurred.tobytes() != plain.tobytes()


def test_a_table_in_memory_gives_the_episodes_of_its_file_and_is_kept_once(project):
    frame = pd.read_csv("tickets.csv").rename(columns={"label": "intent"}).set_index("intent")
    task = SHAPE | {"dataset": {"path": frame, "label": "intent"}}
    assert [own.hash for own in cb.episodes(task)] == [o.hash for o in cb.episodes(project.task)]
    first, again = (as_written({"tasks": {"a": task}}, in_any_process) for _ in range(2))
    assert first == again
    project.study["tasks"] = first["tasks"]
    project.run_jobs()
    project.cli("gc", "--delete")
    kept = [path.name for path in project.folder.glob("results/store/given/*/*")]
    assert kept == ["a.parquet"]


def test_a_class_runs_as_it_is_and_its_exception_passes_through(project):
    seen = []

    class Peeking(cb.Method):
        needs = ("embed",)

        def adapt(self, support, seed):
            seen.append(self.backbone.embed(support.inputs).shape[0] / self.knobs.by)

        def evaluate(self, queries, state, seed):
            return [0] * len(queries.inputs)

    episode = cb.episodes(project.task)[1]
    assert episode.run(Peeking, backbone="tfidf", by=2).labels == [0] * 6 and seen == [3]
    with pytest.raises(ZeroDivisionError):
        episode.run(Peeking, backbone="tfidf", by=0)
    with pytest.raises(cb.UserError, match=r"^This is an instance.*the class Peeking itself"):
        episode.run(Peeking())
    with pytest.raises(cb.UserError, match="within a function"):
        cb.run(project.study | {"methods": {"peeking": Peeking}})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "several tasks. Choose one with `task=`"),
        ({"task": "ticket"}, "Did you mean 'tickets'"),
        ({"task": "tickets", "split": "dev"}, "no dev episodes. Give it `dev_episodes`"),
        ({"task": "tickets", "seed": -1}, "seed: The value -1"),
    ],
)
def test_a_mistake_is_named(project, options, message):
    project.study["tasks"]["other"] = project.task
    with pytest.raises(cb.UserError, match=message):
        cb.episodes(project.study, **options)
