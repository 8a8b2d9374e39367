"""A results folder whose later episodes are unmetered, and whose configs ran unequal counts."""

import json
import shutil
from contextlib import chdir

import pytest
from audit.test_verify import alter, cover_up
from project import Project

from carbonbench.audit import costs, outcomes
from carbonbench.audit.episode_view import view_episode
from carbonbench.audit.verification import Verification
from carbonbench.audit.verify import verify
from carbonbench.core.errors import UserError
from carbonbench.report import stages
from carbonbench.results import layout
from carbonbench.results.folder import ResultsFolder
from carbonbench.results.frames import episodes_frame, predictions_frame

METERED, UNMETERED = 1, 6  # lines of the log


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Its capped method comes first in the second task, so episodes are read in two goes."""
    project = Project(tmp_path_factory.mktemp("study"))
    project.in_process = True
    project.task["episodes"] = 9
    project.study["tasks"]["wider"] = project.task | {"ways": 4}
    project.study["protocol"] |= {"metered": 3, "shard_size": 2}
    project.study["methods"] = {
        "ngrams": {"method": "simpleshot", "backbone": "tfidf", "tasks": ["tickets"]},
        "trivial": {"episodes": 5},
        **project.study["methods"],
    }
    project.run_jobs()
    with chdir(project.folder):
        stages.statistics(project.results)
    return project.results


@pytest.fixture
def copy(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))


def failed(folder):
    """The checks of the records that fail."""
    results, found = ResultsFolder(folder), Verification()
    for run in (outcomes.check_episodes, outcomes.check_utilities, costs.check_costs):
        with found.check(run.__name__.removeprefix("check_")) as check:
            run(results, check)
    return {check.name for check in found.checks if check.mismatches}


def test_the_log_and_the_manifest_say_what_ran_and_was_metered(original):
    results = ResultsFolder(original)
    log, manifest = episodes_frame(results), results.manifest
    assert (log.metered == (log.episode < 3)).all() and log.utility.notna().all()
    assert (log.seconds.notna() == log.metered).all() and log.joules[~log.metered].isna().all()
    assert (log.groupby(["task", "episode"]).episode_hash.nunique() == 1).all()
    assert manifest.episodes_of("wider", "trivial", "default") == {"test": 5}
    assert manifest.tasks["wider"].episodes == {"test": 9} and not manifest.tasks["wider"].raced
    answers = predictions_frame(results)
    right = (answers.label == answers.prediction).groupby(
        [answers.task, answers.method, answers.episode], sort=False
    )
    assert right.mean().tolist() == log.utility.tolist()
    assert [check.mismatches for check in verify(original).checks if check.mismatches] == []


def test_show_gives_an_unmetered_episode_and_explains_a_cap(original):
    [view] = view_episode(original, "tickets", "ngrams", 8)
    for query in view["queries"]:
        assert query["scores"].index(max(query["scores"])) == query["prediction"]
    with pytest.raises(UserError, match=r"ran only the first 5 test episodes.*from 0 to 4"):
        view_episode(original, "tickets", "trivial", 8)


def flip(row):
    row["labels"] = json.dumps([(label + 1) % 3 for label in json.loads(row["labels"])])


@pytest.mark.parametrize(
    ("name", "line", "change", "checks"),
    [
        (layout.LOG, UNMETERED, lambda row: row.update(metered=True), {"costs"}),
        (layout.LOG, METERED, lambda row: row.update(metered=False), {"costs", "episodes"}),
        (layout.LOG, UNMETERED, lambda row: row.update(joules=1e-9), {"costs"}),
        (layout.LOG, UNMETERED, lambda row: row.update(job=0), {"costs"}),
        (layout.LOG, METERED, lambda row: row.update(joules=None), {"costs"}),
        (layout.LOG, UNMETERED, lambda row: row.update(utility=0.123), {"utilities"}),
        (layout.PREDICTIONS, UNMETERED, flip, {"utilities"}),
        (layout.PREDICTIONS, UNMETERED, lambda row: row["scores"][0].reverse(), {"utilities"}),
        (layout.ROWS, 0, lambda row: row.update(input='"other words"'), {"episodes"}),
    ],
)
def test_an_edit_is_caught(copy, name, line, change, checks):
    alter(copy / name, lambda rows: change(rows[line]))
    assert failed(copy) == checks


def test_a_config_that_is_cut_short_is_caught(copy):
    for name in (layout.LOG, layout.PREDICTIONS):
        alter(copy / name, lambda rows: rows.pop(8))
    assert failed(copy) == {"episodes"}


def test_lost_rows_are_named(copy):
    (copy / layout.ROWS).write_bytes(b"damaged")
    cover_up(copy, redo_tables=False)
    with pytest.raises(UserError, match=f"{layout.ROWS} is missing or damaged"):
        view_episode(copy, "tickets", "ngrams", 0)


def test_a_study_of_accuracy_alone_has_no_calibration(project):
    project.in_process = True
    project.run_jobs()
    assert ResultsFolder(project.results).calibration()
    project.study["protocol"]["metered"] = 0
    log, results = project.run_jobs(), ResultsFolder(project.results)
    assert not log.metered.any() and log.seconds.isna().all()
    assert not (results.has(layout.CALIBRATION) or results.manifest.calibration)
    assert "calibration" not in results.manifest.totals and not failed(project.results)
