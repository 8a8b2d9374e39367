"""`recommend` on studies that were run, whose records say which rows were asked."""

import shutil
import sys

import pandas as pd
import pytest
from project import tickets
from report.pages import Page, written_page

from carbonbench.core.errors import UserError
from carbonbench.report import stages
from carbonbench.report.deciding.recommend import recommend
from carbonbench.report.deciding.request import Request

BY_ROW = """
from carbonbench import Method


class ByRow(Method):
    \"""Wrong on the same `wrong` rows of each class, in every episode.\"""

    model_free = True

    def adapt(self, support, seed):
        return support.classes

    def evaluate(self, queries, classes, seed):
        rows = (text.split() for text in queries.inputs)
        return [classes.index(c) ^ (int(n) in self.knobs.wrong) for c, n in rows]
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
    return recommend(project.results, Request())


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
    assert found.export.endswith("--method good --shots 45 --out model")
    aimed = recommend(project.results, Request(target=0.87))
    assert aimed.remedy.more == "rows" and "No config surely reaches it." in aimed.verdict
    page = Page(written_page(project.results)).text["answer"]
    assert found.headline in page and found.verdict[0] in page and "predictions takes" in page

    project.log().assign(utility=1.0).to_parquet(project.results / "episodes.parquet")
    with pytest.raises(UserError, match="has changed since"):
        recommend(project.results, Request())


def test_a_class_that_is_mostly_missed_is_named(project):
    project.in_process = True
    rows = [f"{c} {n},{c}" for c, ns in (("a", range(3, 40)), ("b", range(4))) for n in ns]
    project.write("tickets.csv", "\n".join(["text,label", *rows]))
    project.write("rows.py", BY_ROW)
    task = {"dataset": "tickets.csv", "split": {"dev": 0}, "shots": "all", "episodes": 30}
    project.study["tasks"] = {"tickets": task | {"queries": "natural"}}
    project.study["methods"] = {"m": {"method": "rows.py:ByRow", "wrong": [0, 1, 2]}}
    project.run_jobs()
    verdict = recommend(project.results, Request()).verdict[-1]
    assert "under half right in 1 of 2 classes: 'b' (25% of 4 tested rows)." in verdict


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
    found = recommend(project.results, Request.parse(predictions=1e6))
    expected = points.groupby("method").utility.mean()
    assert {own.method for own in (found.choice, *found.runners_up)} == set(expected.index)
    for rival in found.runners_up:
        assert rival.gap.value == pytest.approx(expected[found.method] - expected[rival.method])
        assert rival.costs["latency_p50"].value > 0
    assert found.basis.rows <= 56 and "--task" in found.export
