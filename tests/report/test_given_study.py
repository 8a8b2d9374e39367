"""`analyze --config` gives what a run of that config would, or says why it cannot."""

import copy
import json
from pathlib import Path

import pandas as pd
import pytest
from project import Project, tickets

from carbonbench.api.analyze import analyze
from carbonbench.core.errors import UserError
from carbonbench.results.manifest import Manifest

GATE = {"actions": ["near", "guess"], "cost": "seconds", "lambdas": 0, "other_scores": "influence"}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("study"))
    project.in_process = True
    project.write_table(tickets(24))
    project.task |= {"episodes": 2, "dev_episodes": 2, "split": {"dev": 0.5}}
    project.task |= {"weight": 2, "grid": {"shift.typos": [0, 0.1]}}
    project.study["methods"] = {
        "near": {"method": "simpleshot", "backbone": "tfidf"},
        "guess": {"method": "mine.py:Guess"},
        "trivial": {"role": "reference"},
    }
    project.study |= {"gates": {"g": GATE}, "prices": {"device_hour": 1}}
    project.study["protocol"] = {"on_failure": "exclude"}
    project.study["analysis"] = {"costs": {"usd": {"cap": 1}}, "targets": [0.5]}
    project.run_jobs()
    return project


@pytest.fixture
def analysed(finished, tmp_path):
    """With the run's own study, changed at dotted paths. None removes a key."""

    def analysed(changes, whole=True):
        study = copy.deepcopy(finished.study) if whole else {}
        for path, value in changes.items():
            *parents, last = path.split(".")
            section = study
            for parent in parents:
                section = section.setdefault(parent, {})
            section.pop(last) if value is None else section.update({last: value})
        (tmp_path / "given.yaml").write_text(json.dumps(study))
        analyze(finished.results, tmp_path / "out", tmp_path / "given.yaml", tables_only=True)
        return Manifest.read(tmp_path / "out")

    return analysed


def test_the_runs_own_study_changes_nothing(finished, analysed):
    kept = {"analysis", "on_failure", "tasks", "configs", "gates"}
    found, ran = analysed({}), Manifest.read(finished.results)
    assert found.model_dump(include=kept) == ran.model_dump(include=kept)
    assert found.analysis.costs["usd"].timed is None  # since it prices time


def test_what_a_whole_study_drops_goes_back_to_its_default(analysed):
    dropped = ("tasks.tickets.weight", "methods.trivial.role", "protocol", "gates", "analysis")
    found = analysed(dict.fromkeys(dropped))
    assert {task.weight for task in found.tasks.values()} == {1}
    assert (found.on_failure, found.gates, found.analysis.costs) == ("zero", {}, {})
    assert [info.role for info in found.configs if info.method == "trivial"] == ["competitor"]


def test_a_gate_follows_a_weight_and_its_other_scores(analysed, tmp_path):
    name = "tickets:shift.typos=0"
    found = analysed({"tasks": {name: {"weight": 5}}}, whole=False)
    assert (found.gates["g"].weights[name], found.on_failure) == (5, "exclude")

    def scores():
        return set(pd.read_csv(Path(tmp_path, "out/tables/gate_scores.csv"))["score"])

    assert scores() == {"loo", "gain", "influence"}
    analysed({"gates.g.other_scores": None, "gates.g.actions": ["guess", "near"]})
    assert scores() == {"loo", "gain"}


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("tasks.tickets.utility", "macro_f1", "tickets.utility: The log was made under another"),
        ("carbon.pue", 1.5, "carbon: The log was made"),
        ("prices", None, "The log was made"),
        ("hardware.cpu_watts", 9, "cpu_watts: The log was made"),
        ("hardware.idle_watts.host", 1, "idle_watts: The log was made"),
        ("gates.g.other_scores", "residual", "no runs of the score 'residual'"),
        ("gates.g.actions", ["guess", "trivial"], "nothing to choose between"),
    ],
)
def test_what_the_log_cannot_give_is_refused(analysed, path, value, message):
    with pytest.raises(UserError, match=message):
        analysed({path: value})
