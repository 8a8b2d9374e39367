"""The three stages' files, and the terminal."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from report.logs import Analysed, make_log, results_folder
from report.pages import Page, write_csv

from carbonbench.analysis.summary import Summary
from carbonbench.analysis.tables.files import csv_text
from carbonbench.analysis.tables.registry import TABLES, read_table
from carbonbench.analysis.tables.table import Column
from carbonbench.analysis.wording import rank_range, with_interval
from carbonbench.cli.leaderboard import print_leaderboard
from carbonbench.core.errors import UserError
from carbonbench.report import stages
from carbonbench.report.figures.files import figure_paths
from carbonbench.report.figures.frontier import frontier_figure
from carbonbench.report.latex import latex_text

NAMES = ["=SUM(A1)", "<script>alert(1)</script>", r"$\bad_{x$ 5% & [/b] ^~#", "[b]\x1b[31m*"]
FACTOR = {"source": "declared", "intensity_g_per_kwh": 400, "pue": 1.2, "co2_g": 0.048}
MANIFEST = {
    "energy": {"source": "modelled"},
    "carbon": {
        "intensity_g_per_kwh": 400,
        "pue": 1.2,
        "source": "declared",
        "scope": "",
        "whole_study": [FACTOR],
    },
    "totals": {"episodes": {"joules": 360, "joules_gross": 360, "seconds": 90}},
    "warnings": ["Versions are <mixed>."],
    "tasks": {"../t": {"dataset": {"licence": "CC0"}}},
}


def all_stages(folder):
    return [*stages.statistics(folder), *stages.figures(folder), *stages.page(folder)]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    log = make_log({f"m{k}/{k}": (0.3 + 0.2 * k, 3 * k) for k in range(4)}, 20, task="../t")
    log["method"] = log["config"] = [NAMES[int(k)] for k in log["config"]]
    log["co2_g"] = log["joules"] / 3.6e6 * 480
    folder = results_folder(tmp_path_factory.mktemp("study"), log, MANIFEST)
    return folder, all_stages(folder)


def test_the_stages_return_what_they_wrote_and_a_rerun_writes_the_same(study):
    folder, written = study
    inputs = {folder / "episodes.parquet", folder / "manifest.json"}
    assert {path for path in folder.rglob("*") if path.is_file()} == {*written, *inputs}
    assert (folder / "figures" / "frontier-t-joules.pdf").read_bytes().startswith(b"%PDF")
    before = {path: path.read_bytes() for path in written}
    assert {path: path.read_bytes() for path in all_stages(folder)} == before


def test_the_page_stands_alone_and_shows_names_as_text(study):
    page = Page(study[0] / "report.html")
    assert len(page.images) == len(list(study[0].glob("figures/*.png"))) > 0
    assert all(address.startswith(("data:", "#")) for address in page.addresses)
    assert all(name in page.text["leaderboard"] for name in NAMES)
    assert "Versions are <mixed>." in page.text["notes"] and "CC0" in page.text["disclosures"]
    assert "Energy is modelled, not measured." in page.text["answer"]


def test_a_spreadsheet_runs_no_name_and_co2_comes_with_its_factor(study):
    points = pd.read_csv(study[0] / "tables" / "points.csv")
    assert "'=SUM(A1)" in set(points["method"])
    assert set(read_table(study[0], "points")["method"]) == set(NAMES)
    assert {"co2_g", "joules", "intensity_g_per_kwh", "pue", "energy_source"} <= set(points)
    assert pd.read_csv(study[0] / "tables" / "pairs.csv")["gap"].min() < 0


def test_any_text_returns_from_a_csv_file_and_starts_no_formula(tmp_path):
    texts = ["=1", " +A1", "\uff1d1", "\n@x", "a\r=1", "'=1", "-x", "a,=1", '"=1']
    content = csv_text([{"input": text} for text in texts], ["input"]).encode()
    as_csv = write_csv(tmp_path, "worst_examples", content)
    assert list(read_table(tmp_path, "worst_examples")["input"]) == texts
    assert {text[0] for text in pd.read_csv(as_csv)["input"]} == {"'", "a", '"'}


def test_the_leaderboards_table_is_the_pages(study):
    table = read_table(study[0], "leaderboard")
    assert list(table)[:5] == ["task", "rank_lo", "rank_hi", "method", "auf_log"]
    shown = [[rank_range(*row[1:3]), row[3], with_interval(*row[4:7])] for row in table.to_numpy()]
    assert shown == [row[:3] for row in Summary.read(study[0]).boards[0].rows]
    assert "& $0.900$" in (study[0] / "tables" / "leaderboard.tex").read_text()


def test_latex_names_a_task_once_and_a_cost_by_its_title():
    rows = [{"task": task, "method": "m", "joules": 2.0, "joules_adapt": 1.0} for task in "aab"]
    text = latex_text(TABLES["points"], rows, {"joules": "Energy, modelled (J)"})
    heading, first, second = text.split("\\midrule\n")
    assert r"Energy, \\ modelled (J)" in heading and "adapt" not in heading
    assert first.count("Task: a") == second.count("Task: b") == 1 and first.count("m & $2$") == 2


def test_latex_escapes_names(study):
    table = (study[0] / "tables" / "scores.tex").read_text()
    assert r"\$\textbackslash{}bad\_\{x\$ 5\% \& {[}/b] \textasciicircum{}" in table.replace(
        r" \\ ", " "
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(study, tmp_path):
    letters = [*map(chr, range(0x250)), "語", "🙂", "e\u0301", "\u202e", "\u2019“”…€", "(a)", "--"]
    rows = [{"rank_lo": 1, "rank_hi": 2, "input": letter} for letter in letters]
    rows = [{"top_config": f"a_long_knob=1, another=2, {row['input']}"} | row for row in rows]
    rows = [{"t_lo": -1e-13, "t_hi": np.inf} | row for row in rows]
    table = replace(TABLES["leaderboard"], reword=lambda row: row)
    columns = [*table.columns, Column("input", str, "")]
    texts = [path.read_text() for path in study[1] if path.suffix == ".tex"]
    tables = "\n\n".join([*texts, latex_text(replace(table, columns=columns), rows, {})])
    assert r"1--2 & \'{e} \\" in tables and r"\else U+8A9E\fi" in tables
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    shutil.copytree(study[0] / "figures", tmp_path, dirs_exist_ok=True)
    assert r"{frontier-t-joules.pdf}" in tables and "Bands: 95\\% confidence" in tables
    (tmp_path / "all.tex").write_text(f"{preamble}\n{tables}\n\\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert result.returncode == 0 and rb"Overfull \hbox" not in result.stdout, result.stdout


def test_the_terminal_fits_80_columns_and_shows_names_as_text(study, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    print_leaderboard(study[0])
    printed = capsys.readouterr().out
    assert max(map(len, printed.splitlines())) <= 80 and "\x1b" not in printed
    assert "[b] [31m*" in printed and "Energy is modelled" in printed


def test_the_terminal_cuts_no_word_and_no_interval(tmp_path, capsys, monkeypatch):
    configs = {
        "linear_probe_whitened/backbone=all-MiniLM-L6-v2, regularisation=0.001": (0.8, 12),
        "icl/backbone=SmolLM2-135M-Instruct, calibration=contextual": (0.6, 3400),
    }
    stages.statistics(results_folder(tmp_path, make_log(configs, 20), MANIFEST))
    monkeypatch.setenv("COLUMNS", "80")
    print_leaderboard(tmp_path)
    table = capsys.readouterr().out.split("─\n")[1].partition("Brackets")[0]
    assert {"regularisation=0.001)", "(SmolLM2-135M-Instruct,"} <= set(table.split())
    assert all(own.cells[1] in table for own in Summary.read(tmp_path).overviews[0].lines)


def test_a_removed_task_loses_its_files_and_a_users_own_stay(tmp_path):
    log = pd.concat([make_log({"a": (0.5, 1), "b": (0.6, 1)}, 5, task=name) for name in "xy"])
    first = all_stages(results_folder(tmp_path, log))
    (own := tmp_path / "figures" / "frontier-mine.png").write_text("mine")
    second = all_stages(results_folder(tmp_path, log[log["task"] == "x"]))
    gone = {path.name for path in first if not path.exists()}
    assert gone == {path.name for path in set(first) - set(second)}
    assert {"frontier-y-joules.png", "overall_pairs.csv"} <= gone and own.exists()


@pytest.mark.parametrize("interval", ["betting", "t", "bootstrap"])
@pytest.mark.parametrize("episodes", [1, 2])
@pytest.mark.parametrize("joules", [0, -1, None])
def test_tiny_studies_have_a_report(interval, episodes, joules):
    log = make_log({"a": (0.5, joules), "b": (0.9, joules)}, episodes, tokens=0)
    found = Analysed(log, interval=interval, resamples=100)
    assert all(row["lo"] <= row["value"] <= row["hi"] for row in found.rows("scores"))
    assert episodes > 1 or set(found["pairs"]["verdict"]) == {"undecided"}
    if interval == "betting":
        chart = found.summary.charts[0]
        ticks = frontier_figure(chart, ["a", "b"], 0.95).axes[0].get_xticklabels()
        assert ticks[0].get_text() == ("≤ 0" if joules else "0")


def test_a_task_with_every_episode_excluded(tmp_path, capsys):
    log = make_log({"a": (0.5, 1), "b": (0.5, 1)}, 3)
    log["status"] = np.where(log["method"] == "a", "oom", "ok")
    all_stages(results_folder(tmp_path, log, {"on_failure": "exclude"}))
    points = pd.read_csv(tmp_path / "tables" / "points.csv")
    assert points[["n", "failures"]].values.tolist() == [[0, 3], [0, 0]]
    print_leaderboard(tmp_path)
    assert "every episode was excluded" in capsys.readouterr().out
    fine = make_log({"a": (0.5, 1)}, 3, task="fine", status="ok")
    found = Analysed(pd.concat([log, fine]), {"on_failure": "exclude"})
    assert found.rows("overall") and "overall score leaves out t," in found.remarks


def test_tasks_that_share_no_config_have_no_overall_score():
    found = Analysed(pd.concat([make_log({name: (0.5, 1)}, 2, task=name) for name in "ab"]))
    assert not found.rows("overall") and "there is no overall score" in found.remarks


def test_tasks_whose_names_make_one_file_name_get_two(tmp_path):
    log = pd.concat([make_log({"a": (0.5, 1)}, 2, task=name) for name in ("a b", "A/b")])
    paths = figure_paths(tmp_path, Analysed(log).summary.charts[1:])
    assert len({png.name.casefold() for png, _ in paths}) == 2


def test_a_newer_summary_is_refused(tmp_path):
    (tmp_path / "summary.json").write_text('{"format": 99}')
    with pytest.raises(UserError, match="newer"):
        stages.figures(tmp_path)
