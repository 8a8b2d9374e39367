"""What a reader is shown of the tables: one answer to a question, and a paper's main table."""

import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from report.logs import Analysed, cut, make_log

from carbonbench.analysis.tables.registry import TABLES
from carbonbench.report.latex import latex_text

ALONE = {"leaderboard": "utility", "costs": ["joules"]}
HOSTILE = [r"$\bad_{x$ 5% & [ ^~#", "[x]*", "語" * 6, "W" * 30, "a_long_name_" * 4]


def latex(found, table):
    costs = {chart.cost: chart.title for chart in found.summary.charts}
    return latex_text(TABLES[table], found.findings.tables[table], costs)


@pytest.mark.parametrize("ranking", ["holm", "overlap"])
def test_the_interval_that_is_shown_holds_0_exactly_where_a_pair_is_undecided(ranking):
    ladder = make_log({f"m{k}": (0.5 + 0.02 * k, None) for k in range(7)}, 150, noise=0.12)
    pairs = Analysed(ladder, ranking=ranking, **ALONE)["pairs"]
    undecided = pairs["verdict"] == "undecided"
    assert (undecided == ((pairs["verdict_lo"] <= 0) & (pairs["verdict_hi"] >= 0))).all()
    assert (pairs["hi"][undecided] < 0).any() and not undecided.all()
    layout = TABLES["pairs"].layout(list(pairs))
    assert [ends for ends in layout.values() if ends] == [["verdict_lo", "verdict_hi"]]


def test_a_method_over_the_budget_has_a_dash_and_what_it_needs():
    log = make_log({"cheap": (0.6, 1), "dear/small": (0.4, 10), "dear/large": (0.85, 50)}, 60)
    found = Analysed(log, costs={"joules": {"budgets": [0.5, 5]}}, targets=[0.7])

    def shown(table, **where):
        return TABLES[table].shown(found.rows(table, **where))

    stored = found.row("scores", method="dear", metric="acc_at_budget", at=5)
    assert (stored["value"], stored["feasible"], stored["needs"]) == (0, False, "10 joules")
    scores = shown("scores", metric="acc_at_budget", at=0.5)
    assert {row[column] for row in scores for column in ("value", "rank_lo")} == {"\u2013"}
    assert [(row["gap"], row["verdict"]) for row in shown("pairs", metric="acc_at_budget")] == [
        ("\u2013", "both are over budget"),
        ("\u2013", "dear is over budget"),
    ]
    assert shown("pairs", metric="utility")[0]["verdict"] == "dear is better"
    assert [row["from"] for row in found.rows("wins")] == [1, 50]
    assert [row["from"] for row in shown("wins")] == [10, 50]
    assert "$0.000$ [$0.000$" not in latex(found, "scores")


def test_the_best_is_bold_and_a_tie_is_marked_as_its_gain_says():
    configs = {"top/a": (0.8, None), "top/b": (0.3, None), "near": (0.79, None)}
    configs |= {"far": (0.5, None), "oracle": (0.95, None)}
    roles = {"configs": [{"method": "oracle", "config": "default", "role": "reference"}]}
    found = Analysed(make_log(configs, 100), roles, **ALONE)
    rows = {row["method"]: row for row in found.rows("results")}
    standings = {"top": "best", "near": "tied", "far": "worse", "oracle": "reference"}
    assert {method: row["standing"] for method, row in rows.items()} == standings
    assert rows["near"]["gain_lo"] < 0 < rows["far"]["gain_lo"] < rows["far"]["gain"]
    assert (rows["far"]["gain_of"], rows["far"]["gain"]) == ("top", pytest.approx(0.3))
    text = latex(found, "results")
    assert re.findall(r"textbf\{(.*?)\}", text) == ["0.800"]
    assert re.findall(r"([\d.]+)\\rlap", text) == ["0.790"]
    assert f"[{rows['far']['utility_lo']:.3f}, {rows['far']['utility_hi']:.3f}]" in text


def test_the_gain_of_ones_own_method_is_the_gap_of_its_verdict():
    log = make_log({"mine": (0.7, None), "better": (0.9, None), "worse": (0.4, None)}, 60)
    found = Analysed(log, compare_to="mine", **ALONE)
    for pair in found.rows("pairs"):
        row = found.row("results", method=pair["method_b"])
        gain = row["gain_of"], row["gain_lo"], row["gain_hi"]
        assert gain == ("mine", pair["verdict_lo"], pair["verdict_hi"])
    assert found.row("results", standing="best")["method"] == "better"


def test_a_papers_ties_and_gains_are_those_of_the_pairs():
    ladder = {f"m{k}": (0.5 + 0.002 * k, None) for k in range(12)}
    found = Analysed(make_log(ladder, 100, noise=0.08), interval="t", **ALONE)
    best = found.row("results", standing="best")["method"]
    rows = [row for row in found.rows("results") if row["method"] != best]
    for row in rows:
        pair = found.row("pairs", method_a=row["method"], method_b=best)
        assert (row["standing"] == "tied") == (pair["verdict"] == "undecided")
        assert (row["gain_lo"], row["gain_hi"]) == (-pair["verdict_hi"], -pair["verdict_lo"])
    out = [row["method"] for row in rows if row["standing"] == "tied" and not row["possibly_best"]]
    [gains] = [plot for plot in found.summary.plots if plot.name == "gain-t"]
    assert out and all(method in gains.caption for method in out)


def test_a_high_mean_on_a_few_easy_episodes_is_not_the_best():
    log = make_log({"dropped": (0.6, None), "kept": (0.6, None)}, 200, noise=0)
    log["utility"] = np.where(log["episode"] < 50, 0.7, 0.1) + 0.3 * (log["method"] == "kept")
    found = Analysed(cut(log, episodes={"dropped": 50}), **ALONE)
    dropped, kept = found.rows("results")
    assert dropped["utility"] > kept["utility"]
    assert (dropped["standing"], kept["standing"]) == ("worse", "best")


@pytest.mark.parametrize(
    ("tasks", "names"),
    [
        (
            {"a:shots=1,ways=5": 1, "a:shots=5,ways=5": 5, "a:shots=1,ways=2": 1},
            ["shots-a:ways=5"],
        ),
        ({"b77-1shot": 1, "b77-5shot": 5, "hwu-10shot": 10}, ["shots-b77"]),
        ({"t:shots.max=2": 2, "t:shots=all": 31}, ["shots-t"]),
        ({"banking": 1, "clinc": 5}, []),
    ],
)
def test_only_tasks_that_differ_in_shots_alone_share_a_line(tasks, names):
    log = pd.concat([make_log({"m": (0.5, None)}, 2, task=t, shots=k) for t, k in tasks.items()])
    assert [p.name for p in Analysed(log, **ALONE).summary.plots if p.column] == names


def test_hold_outs_get_no_second_interval_from_a_figure():
    log = make_log({"a/rank=1": (0.5, None), "a/rank=2": (0.6, None), "b": (0.7, None)}, 5)
    [plot] = Analysed(log, {"tasks": {"t": {"hold_outs": True}}}, **ALONE).summary.plots
    assert all(own.lo == own.y == own.hi for own in plot.panes[0].series)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize(("methods", "tasks", "size"), [(15, 9, 10), (3, 2, 12)])
def test_every_table_fits_a_page_whatever_its_names(tmp_path, methods, tasks, size):
    names = [*HOSTILE, *(f"method_{number}" for number in range(10))]
    configs = {f"{name}/{name}": (0.98 - at / 20, 7e-7 * 9**at) for at, name in enumerate(names)}
    kept = dict(list(configs.items())[:methods])
    log = pd.concat([make_log(kept, 3, task=name) for name in names[:tasks]])
    log = log.assign(joules=None) if tasks > 2 else log.assign(flops=log["joules"] * 1e15)
    settings = {"compare_to": names[0], "interval": "t", "targets": [0.9]}
    found = Analysed(log, costs=["joules", "flops"][: 1 + (tasks == 2)], **settings)
    tables = "\n\n".join(latex(found, name) for name in found.findings.tables)
    preamble = f"\\documentclass[{size}pt]{{article}}\\usepackage{{booktabs}}\\begin{{document}}"
    (tmp_path / "all.tex").write_text(f"{preamble}\n{tables}\n\\end{{document}}")
    command = ["pdflatex", "-draftmode", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert result.returncode == 0 and b"Overfull" not in result.stdout, result.stdout
