"""The one reader, on a study that was just run and on the first release's folder."""

import gzip
import json
import shutil
import subprocess
import sys

import pandas as pd
import pyarrow.parquet as pq
import pytest
from project import Project
from promises import storing
from report.logs import results_folder

from carbonbench.audit.outcomes import check_episodes
from carbonbench.audit.verification import Check
from carbonbench.core.errors import UserError
from carbonbench.results import layout
from carbonbench.results.folder import ResultsFolder, read_frame
from carbonbench.results.frames import episodes_frame, predictions_frame
from carbonbench.results.log_rows import DeclaredShots
from carbonbench.results.writer import ResultsWriter

NEW_COLUMNS = ["ways", "shots", "fast_paths"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """With a fixed shape, a variable one, a task without classes, and a failure."""
    project = Project(tmp_path_factory.mktemp("study"))
    project.in_process = True
    project.write("sizes.csv", "text,label\n" + "".join(f"box {n},{n / 7}\n" for n in range(40)))
    project.study["tasks"] |= {
        "varied": {"dataset": "tickets.csv", "variable": {"ways": [2, 4], "shots": [1, 3]}},
        "sizes": {"dataset": "sizes.csv", "family": "regression", "shots": 6},
    }
    for task in project.study["tasks"].values():
        task |= {"queries": 2, "episodes": 4}
    project.after_adapting("assert len(support.classes) != 4")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("carbonbench.results.writer._ROWS_A_GROUP", 3)
        project.run_jobs()
    return project


@pytest.fixture
def results(project, tmp_path):
    return ResultsFolder(shutil.copytree(project.results, tmp_path / "copy"))


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    storing.unpack(storing.ARCHIVES[0], folder := tmp_path_factory.mktemp("release"))
    return ResultsFolder(folder / storing.FOLDER)


def test_the_log_gives_each_episodes_ways_and_shots(results):
    log = episodes_frame(results).set_index("task")
    assert log.loc["tickets", NEW_COLUMNS].to_numpy().tolist() == [[3, 2, True]] * 4
    assert log.loc["sizes", "ways"].isna().all() and set(log.loc["sizes", "shots"]) == {6}
    varied = log.loc["varied"]
    assert varied.ways.nunique() > 1 and (varied.ways * varied.shots == varied.n_support).all()


@pytest.mark.parametrize(
    ("task", "shots"),
    [
        ({"shots": 2}, 2),  # as in tagging, where a sentence counts for several types
        ({"shots": 5, "variable": {"ways": [2, 4]}}, 5),
        ({"shots": 5, "variable": {"shots": [1, 9]}}, 4),
        ({"shots": {"max": 20}}, 4),
        ({"shots": "all"}, 4),
    ],
)
def test_shots_are_as_declared_or_else_the_mean_of_a_class(task, shots):
    assert DeclaredShots(**task).in_episode(ways=3, n_support=11) == shots


def test_a_log_without_the_new_columns_gets_the_same_values(results):
    logged, path = episodes_frame(results), results.path / layout.LOG
    pq.write_table(pq.read_table(path).drop_columns(NEW_COLUMNS), path)
    pd.testing.assert_frame_equal(episodes_frame(results), logged)


def test_a_false_number_of_ways_is_caught(results):
    check_episodes(results, check := Check("episodes"))
    assert check.compared == 12 and not check.mismatches
    log = pq.read_table(results.path / layout.LOG)
    log = log.set_column(log.column_names.index("ways"), "ways", log["n_support"])
    pq.write_table(log, results.path / layout.LOG)
    check_episodes(results, check)
    assert "episode 0: ways is 6, but the records give 3" in check.mismatches[0]


def test_the_frames_have_real_types(results):
    log = episodes_frame(results)
    assert log.knobs[0] == {"skill": 1} and isinstance(log["flags"][0], list)
    assert (log.shots.dtype, log.ways.dtype, str(log.started.dt.tz)) == ("int64", "Int64", "UTC")
    queries = predictions_frame(results, task="tickets")
    assert set(queries.label) <= {"billing", "login", "shipping", "returns"}
    right = (queries.label == queries.prediction).groupby(queries.episode).mean()
    assert right.tolist() == log.utility[log.task == "tickets"].tolist()
    failed = predictions_frame(results, status="error")
    assert len(failed) and failed.prediction.isna().all() and set(failed.ways) == {4}
    nothing = predictions_frame(results, task="tickets", episode=99)
    assert nothing.empty and list(nothing) == list(queries)


def test_another_tools_log_keeps_its_own_columns_and_types(tmp_path):
    log = pd.DataFrame({"episode": ["a", "b"], "knobs": ['{"rank": 8}', None], "started": "noon"})
    found = episodes_frame(ResultsFolder(results_folder(tmp_path, log)))
    assert found.to_numpy().tolist() == [["a", {"rank": 8}, "noon"], ["b", {}, "noon"]]
    with pytest.raises(UserError, match="'rank=8' are not a JSON object"):
        episodes_frame(ResultsFolder(results_folder(tmp_path, log.assign(knobs="rank=8"))))


@pytest.mark.parametrize("rows", [0, 7])
@pytest.mark.parametrize("names", ["a", "b", "abcde"])
def test_a_frame_is_read_in_pieces_as_arrow_reads_it_whole(rows, names, tmp_path, monkeypatch):
    monkeypatch.setattr("carbonbench.results.folder._ROWS_A_BATCH", 3)
    whole = pd.DataFrame({"a": [None, *range(6)], "b": "x", "c": range(7), "d": 0.5})
    whole = whole.assign(e=pd.Categorical(list("uvwxyzu")))[list(names)][:rows]
    whole.to_parquet(path := tmp_path / "log.parquet", row_group_size=2)
    expected = pq.read_table(path).to_pandas(ignore_metadata=True).set_axis(range(1, rows + 1))
    pd.testing.assert_frame_equal(read_frame(path), expected, check_column_type=False)


def test_rows_are_selected_across_row_groups(results):
    assert pq.ParquetFile(results.path / layout.LOG).num_row_groups == 4
    rows = results.log_rows(["task", "episode"], episode=2)
    assert list(rows) == [{"task": task, "episode": 2} for task in ("tickets", "varied", "sizes")]
    [recorded] = results.examples(task="tickets", episode=3)
    whole = recorded.episode()
    assert whole.content_hash() == results.log().episode_hash[4]
    assert recorded.support_labels() == [example.label for example in whole.support]
    assert (recorded.queries_only().queries, recorded.queries_only().support) == (whole.queries, [])


def test_typed_records_give_back_the_json_that_the_first_release_wrote(first_release):
    for name, records in (
        (layout.JOBS, first_release.jobs()),
        (layout.READINGS, first_release.readings()),
        (layout.TRAININGS, first_release.trainings()),
        (layout.CALIBRATION, [first_release.calibration()]),
    ):
        content = (first_release.path / name).read_bytes()
        lines = (gzip.decompress(content) if name.endswith(".gz") else content).splitlines()
        assert [own.model_dump(mode="json") for own in records] == list(map(json.loads, lines))
    stated = json.loads((first_release.path / layout.MANIFEST).read_bytes())
    added = {"configs": {"__all__": {"episodes", "members"}}}
    dumped = first_release.manifest.model_dump(mode="json", exclude=added)
    for part in ("configs", "protocol", "hardware", "energy", "calibration", "carbon", "totals"):
        assert dumped[part] == stated[part]
    log = episodes_frame(first_release)
    assert log[NEW_COLUMNS].value_counts().index[0] == (2, 2, True) and log.metered.all()
    answers = predictions_frame(first_release, task="tickets", method="ridge", split="test")
    assert all(
        max(row.scores, key=row.scores.get) == row.prediction for row in answers.itertuples()
    )
    assert len(answers) and answers.label[0] in answers.scores[0]


@pytest.mark.parametrize(
    ("name", "read"),
    [
        (layout.LOG, ResultsFolder.log_rows),
        (layout.EXAMPLES, ResultsFolder.examples),
        (layout.PREDICTIONS, ResultsFolder.predictions),
        (layout.JOBS, ResultsFolder.jobs),
        (layout.READINGS, ResultsFolder.readings),
        (layout.TRAININGS, ResultsFolder.trainings),
        (layout.CALIBRATION, ResultsFolder.calibration),
    ],
)
def test_a_damaged_or_missing_record_is_named(results, name, read):
    path = results.path / name
    results.require_unchanged(name)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(UserError, match="has changed since"):
        results.require_unchanged(name)
    for _ in ("damaged", "missing"):
        with pytest.raises(UserError, match=f"{name} is missing or damaged"):
            list(read(results))
        path.unlink(missing_ok=True)
    assert not results.lists(name)


def test_a_new_log_outdates_the_tables_and_a_failed_merge_changes_nothing(first_release, tmp_path):
    results = ResultsFolder(shutil.copytree(first_release.path, tmp_path / "copy"))
    (results.path / "gates" / "mine.csv").touch()
    before = set(results.path.rglob("*"))
    with pytest.raises(KeyboardInterrupt), ResultsWriter(results.path):
        raise KeyboardInterrupt
    assert set(results.path.rglob("*")) == before
    results.require_unchanged(*results.manifest.files)
    with ResultsWriter(results.path):
        pass
    removed = {path.name for path in before - set(results.path.rglob("*"))}
    assert removed == {"summary.json", "gate.json", "gate.csv"}


def test_the_schema_and_the_reader_are_light_to_import():
    program = (
        "import sys, carbonbench.results.manifest, carbonbench.results.records\n"
        "assert 'pyarrow' not in sys.modules\n"
        "import carbonbench.results.folder\n"
        "assert 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
