"""`verify`, on a copy of a results folder that someone has altered."""

import gzip
import json
import shutil
import sys
from contextlib import chdir

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from project import Project

from carbonbench.api.analyze import analyze
from carbonbench.audit.verification import agree
from carbonbench.audit.verify import verify
from carbonbench.core.hashing import file_sha256
from carbonbench.core.media_files import MediaFiles
from carbonbench.report import stages


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """With a repeat, a dev split, two shards, and an episode that failed and was run again."""
    project = Project(tmp_path_factory.mktemp("study"))
    project.in_process = True
    project.task |= {"episodes": 5, "dev_episodes": 1, "split": {"dev": 0.4}}
    project.study["protocol"]["repeats"] = {"episodes": 2, "same_seed": 0, "new_seed": 1}
    project.study["methods"]["guess"]["grid"]["skill"] = [0.5]
    project.study["prices"] = {"device_hour": 1}
    project.after_adapting("assert seed % 2 or not os.path.exists('broken')")
    broken = project.write("broken", "")
    assert set(project.run_jobs().status) == {"ok", "error"}
    broken.unlink()
    project.run_jobs("retry-failed")
    with chdir(project.folder):
        stages.statistics(project.results)
    return project


@pytest.fixture
def copy(original, tmp_path):
    return shutil.copytree(original.results, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))


def cover_up(folder, redo_tables=True):
    """What a careful forger would do: mend the hashes, and make the tables again."""
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["files"] = {name: file_sha256(folder / name) for name in manifest["files"]}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    if redo_tables:
        stages.statistics(folder)


def alter(path, change):
    table = pq.read_table(path)
    rows = table.to_pylist()
    change(rows)
    pq.write_table(pa.Table.from_pylist(rows, table.schema), path)


def failed(folder):
    return {check.name.split(",")[0] for check in verify(folder).checks if check.mismatches}


def test_a_copy_verifies_with_no_store_and_no_torch(copy, tmp_path):
    script = (
        "import sys; sys.modules['torch'] = None; from carbonbench.cli.app import main; "
        "sys.argv[1:] = ['verify', '../copy']; main()"
    )
    elsewhere = Project(tmp_path / "elsewhere")
    output = elsewhere.execute(sys.executable, "-c", script)
    assert "from the predictions: 8" in output and "Not checked:" in output
    alter(copy / "episodes.parquet", lambda rows: rows[2].update(utility=0.123))
    cover_up(copy)
    elsewhere.in_process = True
    output = elsewhere.cli("verify", "../copy", status=1)
    assert "on tickets (test), episode 2: utility is 0.123, but the records give" in output


@pytest.mark.parametrize(
    ("column", "value", "check"),
    [
        ("utility", 0.99, "utilities"),
        ("status", "timeout", "utilities"),
        ("joules", 1e-9, "costs"),
        ("tokens", 7.0, "costs"),
        ("co2_g_infer", 0.0, "costs"),
        ("energy_source", "measured", "costs"),
        ("episode_hash", "0" * 24, "episodes"),
        ("error", "hidden", "utilities"),
        ("flags", "busy_host", "costs"),
        ("run", "another", "costs"),
    ],
)
def test_a_changed_value_is_caught_though_its_hash_was_mended(copy, column, value, check):
    alter(copy / "episodes.parquet", lambda rows: rows[2].update({column: value}))
    if column == "utility":  # The file's hash tells of any column alike.
        assert "files" in failed(copy)
    cover_up(copy)
    assert failed(copy) == {check}


def test_an_episode_dropped_from_every_record_is_caught(copy):
    for name in ("episodes.parquet", "records/predictions.parquet", "records/examples.parquet"):
        alter(copy / name, lambda rows: rows.pop(3))
    cover_up(copy)
    assert failed(copy) == {"episodes"}


@pytest.mark.parametrize(
    "change", [list.pop, lambda rows: rows.append(rows[-1])], ids=["dropped", "doubled"]
)
def test_a_cherry_picked_repeat_is_caught(copy, change):
    for name in ("episodes.parquet", "records/predictions.parquet"):
        alter(copy / name, change)
    cover_up(copy, redo_tables=False)
    assert "episodes" in failed(copy)


@pytest.mark.parametrize("column", ["round", "shard"])
def test_another_statistical_unit_is_caught(copy, column):
    def regroup(rows):
        for row in rows:
            row[column] = (row[column] or 0) + 7

    alter(copy / "episodes.parquet", regroup)
    cover_up(copy, redo_tables=False)
    assert "episodes" in failed(copy)


@pytest.mark.parametrize(
    ("name", "stated", "found", "same"),
    [
        ("lambda", 1e-13, 2e-13, False),
        ("rules", [{"lam": 1e-20}], [{"lam": 0.0}], False),
        ("seed", 2**31 - 1, 2**31 - 2, False),
        ("gap", 0.0, 0.1 + 0.2 - 0.3, True),
        ("flops", 10**15, 1e15 + 1, True),
    ],
)
def test_only_rounding_is_forgiven(name, stated, found, same):
    assert agree({name: stated}, {name: found}) == same


def test_an_invented_cost_is_caught(copy):
    log = pq.read_table(copy / "episodes.parquet")
    pq.write_table(log.append_column("watts", log["seconds"]), copy / "episodes.parquet")
    cover_up(copy)
    assert failed(copy) == {"costs"}


def restate(folder, part, **facts):
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest[part] |= facts
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("part", "facts", "check"),
    [
        ("energy", {"source": "measured"}, "costs"),
        ("energy", {"host_model": "a wall meter"}, "costs"),
        ("failures", {"oom": 3}, "utilities"),
        ("tasks", {"hard": {"episodes": {"test": 5}}}, "episodes"),
    ],
)
def test_a_false_disclosure_is_caught(copy, part, facts, check):
    restate(copy, part, **facts)
    assert check in failed(copy)


def test_a_job_with_watts_of_its_own_is_caught(copy):
    path = copy / "records" / "jobs.jsonl"
    jobs = list(map(json.loads, path.read_text().splitlines()))
    jobs[0]["power"]["cpu_watts"] /= 2
    path.write_text("".join(json.dumps(job) + "\n" for job in jobs))
    cover_up(copy)
    assert "other Watts" in "".join(m for check in verify(copy).checks for m in check.mismatches)


def test_passing_for_an_analysed_log_does_not_hide_a_utility(copy):
    alter(copy / "episodes.parquet", lambda rows: rows[2].update(utility=0.123))
    (copy / "records" / "jobs.jsonl").unlink()
    restate(copy, "protocol", analysed_log="episodes.parquet")
    manifest = json.loads((copy / "manifest.json").read_text())
    del manifest["files"]["records/jobs.jsonl"]
    (copy / "manifest.json").write_text(json.dumps(manifest))
    cover_up(copy)
    assert "utilities" in failed(copy)


def test_a_swapped_image_is_caught(copy):
    name = MediaFiles(copy / "records" / "media").write(b"a cat")

    def refer_to_it(rows):
        rows[0]["meta"] = json.dumps(json.loads(rows[0]["meta"]) | {"files": {"any": name}})

    alter(copy / "records" / "examples.parquet", refer_to_it)
    restate(copy, "files", **{f"records/media/{name}": ""})
    cover_up(copy)
    assert not failed(copy)
    (copy / "records" / "media" / name).write_bytes(b"a dog")
    cover_up(copy)
    assert failed(copy) == {"episodes"}


def test_a_changed_label_is_caught(copy):
    def relabel(rows):
        queries = json.loads(rows[0]["queries"])
        queries["labels"][0] = (queries["labels"][0] + 1) % 3
        rows[0]["queries"] = json.dumps(queries)

    alter(copy / "records" / "examples.parquet", relabel)
    cover_up(copy)
    assert "episodes" in failed(copy)


def test_changed_readings_or_totals_are_caught(copy):
    path = copy / "records" / "readings.jsonl.gz"
    raws = list(map(json.loads, gzip.decompress(path.read_bytes()).splitlines()))
    raws[-1]["start_ups"][0]["loading"]["cpu_seconds"] = 0
    path.write_bytes(gzip.compress("\n".join(map(json.dumps, raws)).encode()))
    cover_up(copy)
    assert failed(copy) == {"costs"}


@pytest.mark.parametrize("name", ["tables/scores.csv", "tables/points.tex", "summary.json"])
def test_a_changed_or_missing_table_is_caught(copy, name):
    text = (copy / name).read_text()
    (copy / name).write_text(text.replace("0.", "1.", 1))
    assert failed(copy) == {"tables"}
    (copy / name).unlink()
    assert failed(copy) == {"tables"}


@pytest.mark.parametrize("name", ["predictions.parquet", "jobs.jsonl", "calibration.json"])
def test_a_damaged_record_is_a_mismatch_and_no_traceback(copy, name):
    (copy / "records" / name).write_bytes(b"damaged")
    cover_up(copy, redo_tables=False)
    # The tables of mistakes come from the predictions.
    assert failed(copy) == ({"utilities", "tables"} if name.startswith("pred") else {"costs"})


def test_another_version_may_differ_in_columns_and_words_but_not_in_numbers(copy):
    def rewrite(name, change):
        change(pd.read_csv(copy / name, dtype=str)).to_csv(copy / name, index=False)

    log = pq.read_table(copy / "episodes.parquet").drop_columns("comm_bytes_up")
    pq.write_table(log.append_column("later", log["joules"]), copy / "episodes.parquet")
    rewrite("tables/points.csv", lambda table: table.drop(columns="failures").assign(later=1))
    for name in ("tables/points.tex", "summary.json"):
        (copy / name).write_text("{}")
    (copy / "tables/one_off_costs.csv").unlink()
    restate(copy, "energy", host_model="In other words.")
    cover_up(copy, redo_tables=False)
    assert failed(copy) == {"costs", "tables"}
    manifest = copy / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"written_by": "Another"}))
    found = verify(copy)
    assert found.passed and "Another wrote the folder" in found.unchecked[0]
    rewrite("tables/points.csv", lambda table: table.assign(utility=0.123))
    assert failed(copy) == {"tables"}


def test_an_analysed_log_has_its_tables_checked(copy, tmp_path):
    analyze(copy, tmp_path / "again", tables_only=True)
    found = verify(tmp_path / "again")
    assert found.passed and len(found.checks) == 2 and "no raw records" in found.unchecked[0]
