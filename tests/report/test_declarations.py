"""What follows from a table's declaration: its files, the page, `verify` and the typed reader."""

import json
from dataclasses import replace

import pandas as pd
import pytest
import table_reference
from promises import storing
from report.logs import make_log, results_folder
from report.pages import Page, write_csv, written_page

from carbonbench.analysis.reading.columns import LABELS, TAKEN, UNUSED
from carbonbench.analysis.tables.registry import TABLES, read_table, tables_in
from carbonbench.analysis.tables.rows import mean_columns
from carbonbench.analysis.tables.table import METHOD, Column, Table, interval
from carbonbench.api.analyze import analyze
from carbonbench.audit.verify import verify
from carbonbench.core.errors import UserError
from carbonbench.report import stages
from carbonbench.results.manifest import TABLES_VERSION

WORST = Table(
    "worst_episodes",
    "Each method's worst episode",
    "config",
    [METHOD, Column("worst", float, "The least utility."), interval("mean", "The mean utility.")],
    lambda study: (
        {"method": entry.method, "worst": float(entry.utility.values.min())}
        | mean_columns("mean", entry.utility, study.analysis)
        for panel in study.panels
        for entry in panel.entries
    ),
)


def analysed(tmp_path):
    make_log({"007": (0.25, 1)}, 3, noise=0).to_csv(tmp_path / "log.csv", index=False)
    analyze(tmp_path / "log.csv", tmp_path / "out", tables_only=True)
    return tmp_path / "out"


def mismatches(folder):
    return [text for check in verify(folder).checks for text in check.mismatches]


def test_one_declaration_is_in_the_files_the_page_verify_and_the_reference(tmp_path, monkeypatch):
    monkeypatch.setitem(TABLES, WORST.name, WORST)
    folder = analysed(tmp_path)
    as_csv, as_latex = WORST.paths(folder)
    assert as_csv.read_text().startswith("method,worst,mean,mean_lo,mean_hi\n007,0.25,0.25,")
    assert (
        "Method & Worst & Mean \\\\\n\\midrule\n007 & $0.250$ & $0.250$ [" in as_latex.read_text()
    )
    shown = Page(written_page(folder)).text["tables"]
    own = shown.partition("worst episode worst_episodes.csv")[2]
    assert "Worst Mean" in own and "0.25 0.25 [" in own and "The least utility." in own
    assert "| `worst` | number |  | The least utility. |" in table_reference.page()
    assert read_table(folder, WORST.name)[["method", "worst"]].values.tolist() == [["007", 0.25]]
    assert mismatches(folder) == []
    as_csv.write_text(as_csv.read_text().replace("007,0.25", "007,0.75"))
    assert mismatches(folder) == [
        "tables/worst_episodes.csv:2: worst is 0.75, but the records give 0.25"
    ]


@pytest.mark.parametrize(("version", "wrong"), [(3, ["mean"]), (4, ["worst", "mean"])])
def test_verify_spares_only_the_corrected_columns_of_an_older_folder(
    tmp_path, monkeypatch, version, wrong
):
    monkeypatch.setitem(TABLES, WORST.name, replace(WORST, corrected=(4, "worst")))
    folder = analysed(tmp_path)
    path, manifest = WORST.csv_path(folder), folder / "manifest.json"
    path.write_text(path.read_text().replace("007,0.25,0.25", "007,0.75,0.75"))
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"tables_version": version}))
    assert [text.split()[1] for text in mismatches(folder)] == wrong


def test_a_correction_has_raised_the_version_that_folders_record():
    assert max(t.corrected[0] for t in TABLES.values() if t.corrected) <= TABLES_VERSION


@pytest.mark.parametrize(
    ("method", "message"),
    [([], "does not declare the column 'method'"), ([Column("method", int, "")], "'007', against")],
)
def test_a_column_must_be_as_declared(tmp_path, monkeypatch, method, message):
    monkeypatch.setitem(TABLES, WORST.name, replace(WORST, columns=[*method, *WORST.columns[1:]]))
    with pytest.raises(TypeError, match=message):
        analysed(tmp_path)


def test_a_table_stands_in_its_section_of_the_page(tmp_path, monkeypatch):
    monkeypatch.setitem(TABLES, WORST.name, replace(WORST, section="tracks", always="method"))
    shown = Page(written_page(analysed(tmp_path))).text
    assert WORST.name in shown["tracks"] and WORST.name not in shown["tables"]


def test_the_reference_is_current():
    assert table_reference.PAGE.read_text("utf-8") == table_reference.page(), "Run make reference"


def test_a_table_is_read_with_its_types_whatever_its_names_look_like(tmp_path):
    log = make_log({"1/NA": (0.5, 1), "=x/rank=8": (0.9, 2), "nan/True": (0.7, 3)}, 3, task="07")
    roles = [{"method": "nan", "config": "True", "role": "reference"}]
    stages.statistics(results_folder(tmp_path, log, {"configs": roles}))
    points = read_table(tmp_path, "points").set_index("method").loc[["1", "=x", "nan"]]
    assert points[["task", "config", "knobs"]].values.tolist() == [
        ["07", "NA", {}],
        ["07", "rank=8", {"rank": "8"}],
        ["07", "True", {}],
    ]
    types = points.dtypes[["n", "utility_lo", "joules", "joules_guarantee", "pareto"]]
    assert list(map(str, types)) == ["Int64", "float64", "float64", "str", "boolean"]
    scores = read_table(tmp_path, "scores")
    assert set(scores["method"][scores["rank_lo"].isna()]) == {"nan"}
    assert scores["rank_lo"].dtype == "Int64" and scores["hi"].max() == float("inf")
    empty = read_table(tmp_path, "ablations")
    assert empty.empty and (empty["from"].dtype, empty["change"].dtype) == ("str", "float64")


@pytest.mark.parametrize("archive", storing.ARCHIVES, ids=lambda path: path.name)
def test_a_releases_tables_are_read(archive, tmp_path):
    storing.unpack(archive, tmp_path)
    folder = tmp_path / storing.FOLDER
    assert {f"{name}.csv" for name in tables_in(folder)} == {
        path.name for path in folder.glob("tables/*.csv")
    }
    for name in tables_in(folder):
        table = read_table(folder, name)
        assert all(map(TABLES[name].column, table)), name
        numbers = table.select_dtypes("number").astype(float)
        plain = pd.read_csv(TABLES[name].csv_path(folder), usecols=list(numbers), dtype=float)
        if len(numbers.columns):
            pd.testing.assert_frame_equal(numbers, plain)
    assert read_table(folder, "positions")["position"].dtype == "Int64"


def test_another_versions_column_is_read_by_its_cells(tmp_path):
    write_csv(tmp_path, "wins", b"task,count,size,name\n1,2,2.5,007\n1,,inf,8\n")
    assert list(map(str, read_table(tmp_path, "wins").dtypes)) == ["str", "Int64", "float64", "str"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("ponits", b"", "There is no table 'ponits'. Did you mean 'points'"),
        ("gate", b"", "only where it has rows. This folder has points"),
        ("scores", b"", "'scores' is not here. Run the study"),
        *(
            ("points", content, "points.csv: This table is damaged")
            for content in (
                b"",
                b"n,pareto\n1\n",
                b"n\nmany\n",
                b"pareto\nyes\n",
                b"knobs\n{\n",
                b"\xff",
            )
        ),
    ],
)
def test_a_table_that_cannot_be_read_says_why(tmp_path, name, content, message):
    write_csv(tmp_path, "points", content)
    with pytest.raises(UserError, match=message):
        read_table(tmp_path, name)


def test_tables_are_not_read_until_their_summary_is_written(tmp_path):
    write_csv(tmp_path, "wins", b"task\nt\n")
    (tmp_path / "summary.json").unlink()
    with pytest.raises(UserError, match="Run the study"):
        read_table(tmp_path, "wins")


@pytest.mark.parametrize("table", ["points", "strata_points", "portfolio"])
def test_no_cost_can_be_named_like_another_column_of_its_table(table):
    names = {name for column in TABLES[table].columns for name in column.names.split()}
    assert "<cost>" in names
    assert {name for name in names if "<" not in name} <= {*LABELS, *UNUSED, *TAKEN, "utility"}
