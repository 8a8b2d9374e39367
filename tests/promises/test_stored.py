"""What a release stored keeps opening. See CONTRIBUTING.md.

When one of these fails, mend the code or add a migration. Never edit an archive.
"""

import gzip
import json
import re
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from promises import storing
from promises.storing import FOLDER, command

import carbonbench
from carbonbench.audit.verification import agree
from carbonbench.core import artefacts
from carbonbench.core.store import Store
from carbonbench.harness.merging.merge import merge
from carbonbench.report import stages
from carbonbench.study.inventory import Inventory
from carbonbench.study.plan import Plan


@pytest.fixture(scope="module", params=storing.ARCHIVES, ids=lambda path: path.name)
def release(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    return folder, storing.unpack(request.param, folder)


@pytest.fixture(scope="module")
def outputs(release):
    """Today's analysis of the release's log, and the JSON of each command."""
    with chdir(release[0]):
        command(f"analyze {FOLDER} --out analysed --tables-only")
        printed = {name: json.loads(command(line)) for name, line in storing.COMMANDS.items()}
    return release[0] / "analysed", printed


@pytest.fixture
def expected(release, tmp_path, monkeypatch):
    """Makes a copy of the release's folder the working directory."""
    monkeypatch.chdir(shutil.copytree(release[0], tmp_path / "copy"))
    return release[1]


def fields(output, depth=2):
    """The names on the first levels of some JSON. Deeper ones are the study's own."""
    if isinstance(output, list):
        return {path for item in output for path in fields(item, depth)}
    if not (isinstance(output, dict) and depth):
        return set()
    inner = {f"{name}.{path}" for name in output for path in fields(output[name], depth - 1)}
    return {*output, *inner}


def test_no_field_of_json_is_lost(release, outputs):
    for name, printed in outputs[1].items():
        assert fields(release[1][name]) - fields(printed) == set(), name


def test_no_table_or_column_is_lost(expected):
    def columns():
        tables = Path(FOLDER).glob("tables/*.csv")
        return {(table.name, column) for table in tables for column in pd.read_csv(table, nrows=0)}

    then = columns()
    shutil.rmtree(f"{FOLDER}/tables")
    stages.statistics(Path(FOLDER))
    assert len(then) > 300 and then - columns() == set()


def test_every_store_entry_is_whole(expected):
    store = Store()
    assert [address for address in store.addresses("") if not store.inspect(address)] == []
    files = [path for path in (store.root / "artefacts").rglob("*") if path.is_file()]
    assert len(files) >= 2 and all(artefacts.decode(path.read_bytes()) for path in files)


def test_gc_takes_nothing_that_the_study_can_use(expected):
    def cached():
        return [run["cached"] for run in json.loads(command("plan study.yaml --json"))["runs"]]

    before = cached()
    assert storing.ORPHAN in command("gc --delete")
    assert cached() == before


def test_the_shards_merge_into_the_same_log(expected):
    plan, logged = Plan.frozen(Path(FOLDER)), pd.read_parquet(f"{FOLDER}/episodes.parquet")
    inventory = Inventory.take(plan, Store())
    assert (inventory.damaged, inventory.pending_shards) == ([], [])
    merge(plan, Store())
    merged = pd.read_parquet(f"{FOLDER}/episodes.parquet")
    pd.testing.assert_frame_equal(merged[logged.columns], logged)


def test_verify_passes_and_still_finds_an_edit(expected):
    assert "MISMATCH" not in command(f"verify {FOLDER}")
    points = pd.read_csv(f"{FOLDER}/tables/points.csv")
    points.assign(utility=0.123).to_csv(f"{FOLDER}/tables/points.csv", index=False)
    assert "utility is 0.123" in command(f"verify {FOLDER}", status=1)


def test_the_commands_give_what_they_gave(release, outputs):
    (folder, then), (analysed, now) = release, outputs
    for old, new in zip(then["show"], now["show"], strict=True):
        assert old.items() <= new.items()
    assert [now["recommend"][name] for name in ("method", "config")] == [
        then["recommend"][name] for name in ("method", "config")
    ]
    assert len(now["compare"]["tasks"]) == len(then["compare"]["tasks"]) > 0
    columns = ["task", "method", "config", "n", "utility", "joules"]
    tables = (pd.read_csv(f / "tables/points.csv")[columns] for f in (folder / FOLDER, analysed))
    assert agree(*(table.fillna("").to_numpy().tolist() for table in tables))


def test_a_config_of_the_study_exports(expected):
    choice = "--task tickets --method ridge --config retrieved=2"
    command(f"export {FOLDER} {choice} --out model --no-holdout --allow-changes")
    assert carbonbench.load("model").predict(["invoice charge refund"]) == ["billing"]


def test_a_gate_of_the_study_exports(expected):
    command(f"export {FOLDER} --method gate --out model --no-holdout --allow-changes")
    model = carbonbench.load("model")
    assert model.manifest.gate.method == "ridge"
    assert model.predict(["invoice charge refund"]) == ["billing"]


# An export warns when a library's upgrade has moved its scores.
@pytest.mark.filterwarnings("error:.*what it was at the export")
def test_the_exports_give_their_scores(release):
    folder, expected = release
    for name, scores in expected["scores"].items():
        model = carbonbench.load(folder / "exports" / name, trust_code=name == "plugin")
        np.testing.assert_allclose(
            model.scores(expected["inputs"]), scores, atol=1e-3, err_msg=name
        )
        if novelty := expected.get("novelty", {}).get(name):
            np.testing.assert_allclose(model.novelty(expected["inputs"]), novelty, atol=1e-3)


@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("results/store/FORMAT", "plan study.yaml"),
        ("results/store/FORMAT", "gc --delete"),
        (f"{FOLDER}/.workflow/plan.json.gz", "gc --delete"),
        (f"{FOLDER}/manifest.json", f"verify {FOLDER}"),
        (f"{FOLDER}/manifest.json", f"analyze {FOLDER} --out elsewhere"),
        *(
            (f"{FOLDER}/manifest.json", storing.COMMANDS[name])
            for name in ("show", "recommend", "compare")
        ),
    ],
)
def test_a_newer_format_is_refused(expected, file, line):
    make_newer(Path(file))
    assert "A newer CarbonBench" in command(line, status=2)
    assert Store().path(storing.ORPHAN).exists()


def test_a_newer_export_is_refused(expected):
    make_newer(Path("exports/trivial/manifest.json"))
    with pytest.raises(carbonbench.UserError, match="A newer CarbonBench"):
        carbonbench.load("exports/trivial")


def make_newer(path):
    read, write = (gzip.decompress, gzip.compress) if path.suffix == ".gz" else (bytes, bytes)
    content, count = re.subn(rb'(^|"format": )\d+', rb"\g<1>999", read(path.read_bytes()), count=1)
    assert count
    path.write_bytes(write(content))
