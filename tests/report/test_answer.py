"""What the page and the terminal open with."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from project import Project, tickets
from report.logs import Analysed, cut, make_log, results_folder
from report.pages import Page, packed_mistakes, written_page

import carbonbench
from carbonbench.analysis.tables.words import DASH
from carbonbench.analysis.wording import DISTURBED
from carbonbench.cli.leaderboard import print_leaderboard
from carbonbench.report import stages

FEW = {"costs": {"joules": {"budgets": [3]}}, "targets": [0.5], "interval": "t"}
MANIFEST = {"tasks": {"t": {"utility": "macro_f1"}}, "energy": {"source": "measured"}}


def said(log, manifest=MANIFEST, **analysis):
    [overview] = Analysed(log, manifest, **FEW | analysis).summary.overviews
    return " ".join([overview.headline, *overview.sentences]), overview.lines


@pytest.mark.parametrize(
    ("others", "rest"),
    [
        (
            {"b": (0.899, 2), "c": (0.3, 1)},
            "The cheapest config that may be as good is b: 0.899, for 2 J. The difference is not "
            "certain. Taking the cheaper one loses at most 0.0",
        ),
        (
            {"b": (0.899, 9), "c": (0.3, 1)},
            "Its lead is not certain: b may be as good. No such config is cheaper. Taking it loses",
        ),
        (
            {"b": (0.7, 9), "c": (0.3, 1)},
            "Its lead is certain. Next is b: 0.700, for 9 J. No cheaper config is as good. The "
            "best of them is c: 0.300, for 1 J.",
        ),
        ({"b": (0.7, 9)}, "Its lead is certain. Next is b: 0.700, for 9 J. No config is cheaper."),
    ],
)
def test_the_best_config_the_cheapest_as_good_and_how_sure_that_is(others, rest):
    text, lines = said(make_log(others | {"a": (0.9, 5)}, 30))
    opening = "a has the highest macro-F1: 0.900, for 5 J an episode (energy, measured)."
    assert text.startswith(f"{opening} {rest}")
    assert [line.method for line in lines] == ["a", *others]


def test_a_lucky_mean_a_reference_and_a_broken_config_do_not_lead():
    log = make_log(
        {"short": (0.4, 1), "long": (0.5, 1), "ref": (0.9, 1), "bad": (0, 1)}, noise=0.01
    )
    log.loc[log["episode"] < 20, "utility"] = np.minimum(log["utility"] + 0.4, 1)
    log["status"] = np.where(log["method"] == "bad", "error", "ok")
    roles = {"configs": [{"method": "ref", "config": "default", "role": "reference"}]}
    text, lines = said(cut(log, episodes={"short": 20}), roles)
    assert text.startswith("long has the highest") and "The mean of short is higher, but" in text
    assert [line.cells[-1] for line in lines] == [
        *("surely the best", "not the best; 20 episodes"),
        *("a reference, not ranked", "always failed"),
    ]


def test_a_busy_machine_is_named_beside_the_time():
    log = make_log({"a": (0.9, 1)}, 4, seconds=7200.0, cpu_seconds=1800.0)
    text, [line] = said(log, {"hardware": {"gpu": "none"}}, costs=["seconds"])
    assert "2 h an episode (time; about 30 min on an idle machine)" in text
    assert line.cells[2] == "7,200 (1,800 if idle)"
    costs = {"seconds": {"budgets": [3600]}}
    [board] = Analysed(log, {"hardware": {"gpu": "none"}}, costs=costs).summary.boards
    for said_there in (board.headline, board.answers[0].sentences[-1]):
        assert said_there.endswith("busy, so these costs are up to 4.0 times too high.")


def test_a_sensor_that_also_counted_a_neighbour_is_named_beside_the_energy(tmp_path):
    log = make_log({"a": (0.9, 5), "b": (0.3, 1)}, 30, run="1", probe_s=1.0)
    log["flags"] = np.where(log["method"] == "a", "busy_host", None)
    text, _ = said(log, MANIFEST | {"energy": {"source": "apportioned"}})
    assert f"5 J an episode (energy, measured in blocks; {DISTURBED})" in text
    assert "b: 0.300, for 1 J." in text
    found = carbonbench.Results(results_folder(tmp_path, log)).recommend(target=0.8)
    assert [own.costs["joules"].disturbed for own in found.candidates] == [True, False]


def test_one_reading_and_a_cost_of_nothing_are_not_passed_off_as_results():
    log = make_log({"a": (0.9, 5), "b": (0.3, 1)}, 6, tokens=0.0)
    log["energy_block"] = np.where(log["method"] == "a", 0, log["episode"] + 1)
    found = Analysed(log, interval="t")
    assert "One reading is all that is known of joules for a." in found.remarks
    assert [chart.cost for chart in found.summary.charts] == ["joules"]
    assert "Tokens" not in found.summary.overviews[0].header


def test_a_method_over_the_budget_has_a_dash_and_what_it_needs():
    board = {"metric": "acc_at_budget", "at": 3}
    found = Analysed(make_log({"a": (0.5, 1), "b": (0.9, 50)}, 4), leaderboard=board, **FEW)
    assert found.summary.boards[0].rows[1][:3] == [DASH, "b", f"{DASH} (needs 50 J)"]


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("deployment"))
    rows = pd.DataFrame(tickets(), columns=["text", "label"])
    rows.loc[:2, "label"] = "rare"
    rows.assign(id=[f"T-{at}" for at in rows.index]).to_csv(
        project.folder / "tickets.csv", index=False
    )
    project.in_process = True
    task = {"dataset": "tickets.csv", "shots": "all", "queries": "natural", "episodes": 6}
    project.study["tasks"] = {"tickets": task}
    project.study["methods"] = {"trivial": {}, "ridge": {"backbone": "tfidf"}}
    project.run_jobs()
    return written_page(project.results), rows


def test_a_model_to_deploy_has_one_interval_on_the_page_and_in_the_terminal(deployment, capsys):
    path = deployment[0]
    found = carbonbench.Results(path.parent).recommend(predictions=1e6)
    sections, own = Page(path).text, found.choice.utility
    assert found.headline in sections["answer"] and "leaderboard" not in sections
    print_leaderboard(path.parent)
    printed = " ".join(capsys.readouterr().out.split())
    assert found.headline in printed and found.expectation in printed
    for text in (" ".join(sections.values()), printed):
        ends = re.findall(rf"{own.value:.3f} \[(\S+), (\S+)\]", text)
        assert ends == [(f"{own.lo:.3f}", f"{own.hi:.3f}")]


def test_every_wrong_row_of_the_chosen_model_has_the_users_id(deployment):
    path, rows = deployment
    [shown] = packed_mistakes(path)
    chosen, _ = shown["configs"]
    answers = carbonbench.Results(path.parent).predictions(method="ridge")
    wrong = set(answers["input"][answers["label"] != answers["prediction"]])
    assert wrong and (shown["heading"], chosen["name"]) == ("id", "ridge")
    assert {tuple(shown["examples"][row[0]][:2]) for row in chosen["rows"]} == {
        (f"T-{at}", text) for at, text in rows["text"].items() if text in wrong
    }


def test_an_exported_models_own_estimate_replaces_the_studys(deployment, tmp_path):
    folder = shutil.copytree(deployment[0].parent, tmp_path / "copy")
    answer = Page(stages.page(folder, ["Expect 0.5."])[0]).text["answer"]
    assert "Expect 0.5." in answer and "Expected" not in answer
    assert re.search(r"\d\.\d{3} [^\[]* chosen trivial .* \d\.\d{3} \[", answer)
