"""`recommend` on studies that were run, whose records say which rows were asked."""

import shlex
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from project import tickets
from report.pages import Page, written_page

from carbonbench import Results
from carbonbench.analysis.deciding.evidence import AskedEpisode, RowEvidence, TaskAnswers
from carbonbench.analysis.deciding.recommend import recommend
from carbonbench.analysis.deciding.words import score_sentence
from carbonbench.cli.run import print_results
from carbonbench.core.errors import UserError
from carbonbench.core.types import Predictions, Support
from carbonbench.report import stages
from carbonbench.results.manifest import TaskInfo

BY_ROW = """
from carbonbench import Method


class ByRow(Method):
    \"""Wrong on the same `wrong` rows of each class, in every episode.\"""

    model_free = True

    def adapt(self, support, seed):
        return support.classes

    def evaluate(self, queries, classes, seed):
        rows = ((text[:1], text[2:]) for text in queries.inputs)
        wrong = set(map(str, self.knobs.wrong))
        given = ("ba"[c != "a"] if n in wrong or c not in classes else c for c, n in rows)
        return list(map(classes.index, given))
"""
WITHOUT_TORCH = (
    "import sys; sys.modules['torch'] = None; from carbonbench.cli.app import main; main()"
)


def by_row(project, groups=50, **task):
    rows = [f"{c} {n},{c},{c}{n % groups}" for c in "ab" for n in range(50)]
    project.write("tickets.csv", "\n".join(["text,label,customer", *rows]))
    project.write("rows.py", BY_ROW)
    dataset = {"path": "tickets.csv", "group": "customer"}
    task = {"dataset": dataset, "split": {"dev": 0}, "shots": "all", "episodes": 60, **task}
    project.study |= {"tasks": {"tickets": task}, "protocol": {"shard_size": 60}}
    wrong = {"good": [0, 10, 20, 30, 40], "fair": [1, 11, 21, 31, 41, 2, 12, 22]}
    project.study["methods"] = {n: {"method": "rows.py:ByRow", "wrong": wrong[n]} for n in wrong}
    project.run_jobs()
    return recommend(project.results)


def test_what_episodes_call_certain_needs_more_rows(project):
    project.in_process = True
    found = by_row(project, shots={"max": 45})
    means = project.log().pivot(index="episode", columns="method", values="utility")
    gaps, [rival] = means.good - means.fair, found.runners_up
    assert gaps.mean() > 3 * gaps.sem() and rival.gap.value == pytest.approx(gaps.mean())
    assert (found.method, found.sure, found.basis.rows) == ("good", False, 100)
    # The 26 rows of 100 that divide them give a standard error of 0.05.
    assert rival.gap.hi - rival.gap.value == pytest.approx(0.11, abs=0.015)
    assert (rival.remedy.more, rival.remedy.episodes) == ("rows", None)
    assert f"label more rows: about {rival.remedy.rows} more." in found.verdict[0]
    assert found.export.endswith("--method good --out model")
    aimed = recommend(project.results, target=0.87)
    assert aimed.remedy.more == "rows" and "No config surely reaches it." in aimed.verdict
    page = Page(written_page(project.results)).text["answer"]
    assert found.headline in page and found.verdict[0] in page and "predictions takes" in page

    project.log().assign(utility=1.0).to_parquet(project.results / "episodes.parquet")
    with pytest.raises(UserError, match="has changed since"):
        recommend(project.results)


def uneven(project):
    """`most` is right more often, and loses the class b. `even` has the higher macro-F1."""
    project.in_process = True
    sizes = (("a", range(10, 70)), ("b", range(5)), ("c", range(70, 72)))
    project.write_table([(f"{c} {n}", c) for c, numbers in sizes for n in numbers])
    project.write("rows.py", BY_ROW)
    hold_outs = {"dataset": "tickets.csv", "split": {"dev": 0}, "shots": "all", "episodes": 30}
    project.study |= {"tasks": {"tickets": hold_outs}, "protocol": {"shard_size": 30}}
    wrong = {"most": [0, 1, 2, 3], "even": [10, 11, 12, 13, 14, 15]}
    project.study["methods"] = {n: {"method": "rows.py:ByRow", "wrong": wrong[n]} for n in wrong}
    project.run_jobs()
    stages.statistics(project.results)


def test_one_model_has_one_figure_and_its_lost_classes_are_named(project, capsys):
    uneven(project)
    found = recommend(project.results)
    figure = score_sentence(found, found.choice)
    lost = "It gets under half right in 1 of 3 classes: 'b' (20% of 5 rows)."
    doubt = "Too few rows show that it gets half right in 1 more: 'c' (100% of 2 rows)."
    page = Page(written_page(project.results)).text["answer"]
    print_results(project.results)
    said = [page, capsys.readouterr().out, project.cli("recommend", "results/study")]
    said += [project.cli(*shlex.split(found.export)[1:]), Path("model/README.txt").read_text()]
    for text in (" ".join(text.split()) for text in said):
        assert figure in text and lost in text and doubt in text
    assert "leads, at accuracy" not in page
    assert found.method == "most" and "always answering 'a'" in found.verdict[-1]
    # Whatever the goal, and although it is the best of two.
    aimed = recommend(project.results, target=0.1, predictions=9, cost="seconds")
    assert {c.method: c.utility for c in aimed.candidates}["most"] == found.choice.utility
    assert found.choice.utility.value < project.log().query("method == 'most'").utility.mean()

    by_f1 = recommend(project.results, metric="macro_f1")
    assert (by_f1.method, by_f1.utility_name) == ("even", "macro_f1")
    # Over all rows at once, `most` names a 64 times and b once.
    assert by_f1.runners_up[0].utility.value == pytest.approx((120 / 124 + 2 / 6 + 1) / 3, abs=0.04)
    assert score_sentence(by_f1, by_f1.choice) in project.cli(*shlex.split(by_f1.export)[1:])
    with pytest.raises(UserError, match="Did you mean 'macro_f1'"):
        recommend(project.results, metric="macro-f1")

    def fresh():
        return Results(project.results).recommend()

    table = Path("tickets.csv").read_text().splitlines()
    project.write("tickets.csv", "\n".join([table[0], *table[:0:-1]]))
    assert fresh() == found, "the order of the rows is no change"
    project.write("tickets.csv", "\n".join([*table, "b 7,b"]))
    assert (fresh().data_changed, fresh().export) == (True, None)
    assert project.cli("recommend", "results/study").startswith("tickets.csv has changed since")
    Path("tickets.csv").unlink()
    assert fresh().notes[-1].startswith("tickets.csv is not here")


def test_a_class_of_one_row_lowers_scores_and_gaps_alike():
    info = TaskInfo(family="classification", utility="macro_f1", hold_outs=True, untested=0.1)
    info.distinct_rows, rows, classes = 9, list("12345678"), ["a", "b", "lone"]
    trial = AskedEpisode("", rows, rows, [0, 1] * 4, Support([], [], classes), classes, [0, 1, 2])
    answers, right, wrong = TaskAnswers(info, [trial]), ("right", ""), ("wrong", "")
    answers.add(right, 0, Predictions([0, 1] * 4))
    answers.add(wrong, 0, Predictions([1, 0] * 4))
    evidence = RowEvidence([answers])
    score = evidence.claims([right], 0.05)[right].value
    assert score == pytest.approx(2 / 3) == evidence.gap(right, wrong).value


@pytest.mark.slow
def test_a_group_counts_once_in_a_copy_without_store_or_torch(project):
    found = by_row(project, groups=10, utility="macro_f1")
    assert (found.basis.rows, found.basis.clusters) == (100, 20)
    assert found.choice.utility.hi - found.choice.utility.lo > 0.2
    shutil.move(project.results, project.folder / "copy")
    shutil.rmtree(project.folder / "results")
    assert "of 20 groups" in project.execute(
        sys.executable, "-c", WITHOUT_TORCH, "recommend", "copy"
    )


@pytest.mark.slow
def test_a_gate_is_judged_on_the_rows_of_the_actions_that_it_took(project):
    project.write_table(tickets(20))
    task = {"dataset": "tickets.csv", "shots": {"max": 3}, "episodes": 8, "dev_episodes": 8}
    project.study |= {
        "tasks": {"tickets": task | {"grid": {"shift.typos": [0, 0.6]}}},
        "methods": {"trivial": {}, "ridge": {"backbone": "tfidf"}},
        "gates": {"gate": {"actions": ["trivial", "ridge"], "cost": "flops", "lambdas": [1e-12]}},
        "protocol": {"shard_size": 8, "query_batch": 1},
    }
    project.run_jobs()
    stages.statistics(project.results)
    points = pd.read_csv(project.results / "tables" / "points.csv")
    found = recommend(project.results, predictions=1e6)
    expected = points.groupby("method").utility.mean()
    assert {own.method for own in (found.choice, *found.runners_up)} == set(expected.index)
    for rival in found.runners_up:
        assert rival.gap.value == pytest.approx(expected[found.method] - expected[rival.method])
        assert rival.costs["latency_p50"].value > 0
    assert found.basis.rows <= 56 and "--task" in found.export
