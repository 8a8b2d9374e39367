"""What `carbonbench.Results` gives of a finished study."""

import shutil
import subprocess
import sys
from contextlib import chdir

import pandas as pd
import pytest
from project import TOPICS, Project, tickets

import carbonbench as cb
from carbonbench.api.analyze import analyze
from carbonbench.report import stages

MEASURING = ("harness", "study", "methods", "retrieval", "backbones", "episodes", "data")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("api"))
    project.in_process = True
    project.study["tasks"]["1"] = project.task | {"ways": 2, "shots": 1}
    project.study["methods"]["guess"]["grid"]["skill"] = [0, 1]
    project.run_jobs()
    stages.statistics(project.results)
    return project


@pytest.fixture
def copy(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished.folder, tmp_path / "copy"))
    return tmp_path / "copy"


def test_the_frames_have_real_types(finished):
    results = cb.Results(str(finished.results))
    log, points = results.episodes, results.table("points")
    assert set(zip(log.task, log.ways, log.shots, strict=True)) == {("tickets", 3, 2), ("1", 2, 1)}
    assert {knobs["skill"] for knobs in [*log.knobs, *points.knobs]} == {0, 1}
    assert pd.api.types.is_datetime64_any_dtype(log.started)
    means = log.groupby(["task", "config"]).utility.mean().to_dict()
    assert points.set_index(["task", "config"]).utility.to_dict() == pytest.approx(means)
    assert all(isinstance(results.table(name), pd.DataFrame) for name in results.tables)


def test_the_predictions_give_the_logs_utilities(finished):
    results, keys = cb.Results(finished.results), ["task", "config", "episode"]
    answers = results.predictions(method="guess")
    right = (answers.label == answers.prediction).groupby([answers[key] for key in keys]).mean()
    assert right.to_dict() == pytest.approx(results.episodes.set_index(keys).utility.to_dict())
    assert set(zip(answers.input, answers.label, strict=True)) <= set(tickets())
    one = results.predictions(task="1", config="skill=1", episode=answers.episode.max())
    assert len(one) == 4 and set(one.prediction) <= set(TOPICS) and set(one.shots) == {1}


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda r: r.table("scroes"), "Did you mean 'scores'"),
        (lambda r: r.predictions(method="gues"), "Did you mean 'guess'"),
        (lambda r: r.predictions(method=["guess"]), "Unknown method"),
        (lambda r: r.predictions(task=1), "Unknown task 1"),
        (lambda r: r.predictions(config="skil=1"), "Did you mean 'skill=1'"),
        (lambda r: r.predictions(split="dev"), "Unknown split 'dev'"),
        (lambda r: r.predictions(episode=4), "Choose from 0 to 3"),
        (lambda r: r.recommend(budget={"joule": 1}), "Did you mean 'joules'"),
        (lambda r: r.export(None), "None is not a path"),
        (lambda r: cb.Results(r.folder.parent), "holds some"),
        (lambda r: cb.Results(r.folder / "tables"), "not a results folder"),
    ],
)
def test_a_wrong_name_is_a_mistake(finished, ask, message):
    with pytest.raises(cb.UserError, match=message):
        ask(cb.Results(finished.results))


def test_it_says_what_it_holds_and_outlasts_a_change_of_directory(copy):
    results = cb.Results("study.yaml")
    assert repr(results).startswith("<Results of 'study' in results/study, 2 configs\n")
    assert "tasks: tickets, 1\n  methods: guess\n" in repr(results)
    with chdir(copy.parent):
        assert len(results.episodes) == 16 and str(copy) in repr(results)


def test_changed_data_is_noticed_from_another_directory(copy, monkeypatch):
    monkeypatch.chdir(copy.parent)
    results = cb.Results("copy/results/study")
    found = results.recommend(task="tickets", predictions=1e6)
    assert (found.config, found.data_changed) == ("skill=1", False)
    with (copy / "tickets.csv").open("a") as table:
        table.write("the app crashes,login\n")
    assert results.recommend(task="tickets").data_changed


def test_another_tools_log_has_episodes_and_tables_but_no_predictions(tmp_path):
    log = {"method": list("abab"), "episode": [0, 0, 1, 1], "utility": 0.5, "seconds": 1.0}
    pd.DataFrame(log).to_csv(tmp_path / "log.csv", index=False)
    analyze(tmp_path / "log.csv", tmp_path / "out", tables_only=True)
    results = cb.Results(tmp_path / "out")
    assert list(results.episodes.method) == log["method"] and len(results.table("points")) == 2
    assert "<Results of 'log'" in repr(results)
    with pytest.raises(cb.UserError, match="keeps no predictions"):
        results.predictions()


def test_two_runs_are_never_mixed(copy):
    first = cb.Results("results/study")
    log, again = first.episodes, Project(copy)
    again.in_process = True
    again.run_jobs()
    assert first.episodes is log and len(cb.Results("results/study").episodes) == 4
    with pytest.raises(cb.UserError, match="A later run has replaced these results"):
        first.predictions()
    # The second run stopped after its merge, so the tables that are there are the first's.
    with pytest.raises(cb.UserError, match="Run the study or `analyze` again"):
        cb.Results("results/study").table("points")


def test_reading_imports_nothing_that_measures(copy):
    program = (
        "import sys, carbonbench as cb; r = cb.Results('study.yaml')\n"
        "repr(r), r.episodes, r.predictions(), [r.table(name) for name in r.tables]\n"
        "print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "pandas" in loaded
    barred = ("torch", "matplotlib", *(f"carbonbench.{name}." for name in MEASURING))
    assert not [name for name in loaded if name.startswith(barred)]
