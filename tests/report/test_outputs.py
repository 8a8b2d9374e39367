"""The three stages' files, and the terminal."""

import re
import shutil
import subprocess
from html.parser import HTMLParser
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from report.logs import Analysed, make_log, results_folder

from carbonbench.cli.leaderboard import print_leaderboard
from carbonbench.core.errors import UserError
from carbonbench.report import stages
from carbonbench.report.figure_files import figure_paths
from carbonbench.report.figures import house_style
from carbonbench.report.frontier_figure import frontier_figure
from carbonbench.report.table_files import read_table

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


def test_the_page_stands_alone_opens_with_the_answer_and_shows_names_as_text(study):
    tags, addresses, text = set(), [], []

    class Reader(HTMLParser):
        handle_data = staticmethod(text.append)

        def handle_starttag(self, tag, attributes):
            tags.add(tag)
            addresses.extend(value for key, value in attributes if key in ("src", "href"))

    Reader().feed((study[0] / "report.html").read_text())
    shown = " ".join(text)
    assert "img" in tags
    assert all(address.startswith(("data:", "#")) for address in addresses)
    assert all(name in shown for name in [*NAMES, "Versions are <mixed>.", "CC0"])
    assert shown.index("Energy is modelled") < shown.index("Top config")
    assert re.search(
        r"The whole study.*episodes\s+360\s+360\s+90.*400\s+1.2\s+0.048", shown, re.DOTALL
    )


def test_a_spreadsheet_runs_no_name_and_co2_comes_with_its_factor(study):
    points = pd.read_csv(study[0] / "tables" / "points.csv")
    assert "'=SUM(A1)" in set(points["method"])
    assert {row[1] for row in read_table(study[0], "points")[1:]} == set(NAMES)
    assert {"co2_g", "joules", "intensity_g_per_kwh", "pue", "energy_source"} <= set(points)
    assert pd.read_csv(study[0] / "tables" / "pairs.csv")["gap"].min() < 0


def test_latex_escapes_names(study):
    table = (study[0] / "tables" / "scores.tex").read_text()
    assert r"\$\textbackslash{}bad\_\{x\$ 5\% \& {[}/b] \textasciicircum{}" in table


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(study, tmp_path):
    tables = "\n\n".join(path.read_text() for path in study[1] if path.suffix == ".tex")
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "all.tex").write_text(f"{preamble}\n{tables}\n\\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_the_terminal_fits_80_columns_and_shows_names_as_text(study, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    print_leaderboard(study[0])
    printed = capsys.readouterr().out
    assert max(map(len, printed.splitlines())) <= 80 and "\x1b" not in printed
    assert "[b] [31m*" in printed and "Energy is modelled" in printed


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


def texts_of(figure):
    figure.canvas.draw()
    texts = [text for text in figure.findobj(Text) if text.get_visible() and text.get_text()]
    return [(text.get_text(), text.get_window_extent()) for text in texts]


def test_no_text_overlaps_or_leaves_a_crowded_figure():
    rng = np.random.default_rng(0)
    configs = {
        f"a rather long method name {m}/rank={r}": (rng.uniform(0.3, 0.9), 10 ** rng.uniform(-2, 6))
        for m in range(15)
        for r in range(3)
    }
    summary = Analysed(make_log(configs, 4), MANIFEST, costs=["joules"], interval="t").summary
    with house_style():
        figure = frontier_figure(summary.charts[0], summary.methods, 0.95)
        texts = texts_of(figure)
    assert any(text.startswith("Energy, modelled (J)") for text, _ in texts)
    assert not [(a, b) for (a, one), (b, other) in combinations(texts, 2) if one.overlaps(other)]
    assert all(
        figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for _, box in texts
    )


def test_tasks_whose_names_make_one_file_name_get_two(tmp_path):
    log = pd.concat([make_log({"a": (0.5, 1)}, 2, task=name) for name in ("a b", "A/b")])
    paths = figure_paths(tmp_path, Analysed(log).summary.charts[1:])
    assert len({png.name.casefold() for png, _ in paths}) == 2


def test_a_newer_summary_is_refused(tmp_path):
    (tmp_path / "summary.json").write_text('{"format": 99}')
    with pytest.raises(UserError, match="newer"):
        stages.figures(tmp_path)
