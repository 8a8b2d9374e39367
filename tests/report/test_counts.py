"""Unmetered episodes, unequal counts, races, and the questions that need few comparisons."""

import numpy as np
import pandas as pd
import pytest

from carbonbench.analysis.tables.registry import read_table
from carbonbench.api.analyze import analyze
from carbonbench.cli.leaderboard import print_leaderboard
from carbonbench.core.errors import UserError
from tests.report.logs import Analysed, cut, make_log

THREE = {"a": (0.8, 1.0), "b": (0.6, 2.0), "c": (0.3, 3.0)}
# One budget and one target, which keeps the tables small.
FEW = {"costs": {"joules": {"budgets": [5]}}, "targets": [0.5]}


def test_utility_comes_from_all_episodes_and_costs_from_the_metered_ones():
    log = make_log(THREE, episodes=200, regime="in")
    log["joules"] += log["episode"] / 100
    log["joules_adapt"] = log["joules"] / 4
    # A cost on a row that is not metered may have gained from a cache.
    found = Analysed(log.assign(metered=log["episode"] < 21), **FEW)
    row = found.row("points", method="a")
    assert (row["n"], row["episodes"], row["metered_episodes"]) == (200, 200, 21)
    assert (row["utility"], row["joules"], row["joules_adapt"]) == pytest.approx((0.8, 1.1, 0.275))
    alone = Analysed(log[log["episode"] < 21], **FEW).row("points", method="a")
    assert row["joules_hi"] == pytest.approx(alone["joules_hi"])
    assert row["utility_hi"] < alone["utility_hi"]
    assert found.summary.boards[0].description == "200 episodes, costs from 21 of them"
    assert "left off" not in found.remarks


def test_a_cost_that_is_null_on_a_metered_episode_is_unknown():
    log = cut(make_log(THREE, episodes=20), metered=10)
    log.loc[3, "joules"] = np.nan
    found = Analysed(log, **FEW)
    assert found.row("points", method="a")["joules"] is None
    assert "'joules' is null or NaN in row 4, so a is left off" in found.remarks


def test_a_pair_is_compared_on_the_episodes_that_both_ran():
    log = make_log({"long": (0.5, 1.0), "short": (0.4, 1.0)}, episodes=100, noise=0.01)
    log.loc[log["episode"] < 20, "utility"] += 0.4
    found = Analysed(cut(log, metered=10, episodes={"short": 20}), interval="t", **FEW)
    points = found["points"].set_index("method")
    assert points["utility"]["short"] > points["utility"]["long"]
    assert points["episodes"].to_dict() == {"long": 100, "short": 20}
    assert points["possibly_best"].to_dict() == {"long": True, "short": False}
    for metric in ("utility", "acc_at_budget"):
        pair = found.row("pairs", metric=metric)
        assert (pair["gap"], pair["n"]) == (pytest.approx(0.1, abs=0.01), 20)
        assert pair["verdict"] == "a"
    assert found.summary.boards[0].answers[0].gist[0].startswith("Within 5 J: long is best")
    assert "some configs ran only the first episodes" in found.remarks
    assert [row[1] for row in found.summary.boards[0].rows] == ["long", "short"]


def test_a_round_that_was_run_or_metered_in_part_is_left_out():
    log = make_log({"a": (0.5, 1.0), "b": (0.5, 1.0)}, episodes=20, noise=0)
    log = log.assign(round=log["episode"] // 2, domain=log["episode"] % 2)
    log = log.assign(utility=log["domain"], joules=1.0 + 2 * log["domain"])
    row = Analysed(cut(log, metered=5, episodes={"b": 7}), **FEW).row("points", method="b")
    assert (row["n"], row["episodes"], row["utility"], row["joules"]) == (3, 7, 0.5, 2.0)


def test_every_table_takes_both_kinds_of_count():
    configs = {"a/k=1": (0.8, 1.0), "a/k=2": (0.7, 2.0), "b": (0.6, 1.0)}
    parts = [make_log(configs, 24, task=t, split=s) for t in "xy" for s in ("test", "dev")]
    log = pd.concat(parts, ignore_index=True).assign(
        seed=0, repeat=0, domain=lambda f: f.episode % 2
    )
    log = pd.concat([log, log[log["episode"] < 8].assign(repeat=1, seed=1)], ignore_index=True)
    log.loc[20, "status"] = "error"
    found = Analysed(
        cut(log, metered=6, episodes={"b": 10}),
        {"on_failure": "exclude"},
        ablations=[{"method": "a", "knob": "k"}],
        portfolio={"joules": 1.5},
        coverage={"configs": 2, "utility": 0.5},
        choose_knobs_on="dev",
        **FEW,
    )
    assert found.row("strata_points", level="0", method="b")["n"] == 5
    assert found.row("overall_pairs", metric="utility")["n"] == 10
    assert found.row("ablations", task="x", quantity="joules")["change"] == 1
    whole = found.row("portfolio", stratum="portfolio")
    assert (whole["utility"], whole["joules"]) == pytest.approx((0.8, 1), abs=0.01)
    assert found.row("coverage", task="x", pick=1)["covered"] == 1
    spreads = found.rows("repeats", task="x", method="b")
    assert {row["quantity"]: row["episodes"] for row in spreads} == {"utility": 8, "joules": 6}


def test_a_race_gets_the_bounds_that_hold_at_all_times():
    log = pd.concat([make_log(THREE, task=task) for task in "xy"])
    raced = Analysed(log, {"tasks": {"x": {"raced": True}}}, leaderboard="utility", **FEW)
    anytime, fixed = (Analysed(log, interval=kind, **FEW) for kind in ("anytime", "betting"))

    def low(found, table, task):
        return found.rows(table, task=task, metric="utility")[0]["lo"]

    for table, task in (("scores", "x"), ("pairs", "x"), ("overall", "overall")):
        assert low(raced, table, task) == low(anytime, table, task) != low(fixed, table, task)
    assert low(raced, "scores", "y") == low(fixed, "scores", "y")


def test_a_gap_of_24_points_among_15_configs_is_decided_at_60_episodes():
    configs = {"top": (0.9, 9.0)} | {f"m{i}": (0.66 - i / 100, 1.0) for i in range(14)}
    found = Analysed(make_log(configs, 60, noise=0.1).drop(columns="joules"))
    assert [row["method"] for row in found.rows("points", possibly_best=True)] == ["top"]
    assert found.summary.boards[0].gist.startswith("By utility alone: top is best")


def test_the_cheapest_config_that_may_be_best_has_a_bounded_loss():
    configs = {"dear": (0.8, 4.0), "cheap": (0.79, 2.0), "poor": (0.3, 1.0), "ref": (1.0, 1.0)}
    roles = {"configs": [{"method": "ref", "config": "default", "role": "reference"}]}
    found = Analysed(make_log(configs), roles, **FEW)
    losses = {row["method"]: row["max_loss"] for row in found.rows("points", possibly_best=True)}
    assert losses.keys() == {"dear", "cheap"} and losses["dear"] is None
    assert 0.01 < losses["cheap"] < 0.15
    assert f"at most {losses['cheap']:.3f} of utility" in found.summary.boards[0].by_utility[-1]


@pytest.mark.parametrize("role", ["competitor", "reference"])
def test_compare_to_tests_one_method_against_each_other_one(role):
    roles = {"configs": [{"method": "b", "config": "default", "role": role}]}
    found = Analysed(make_log(THREE), roles, compare_to="b", leaderboard="utility", **FEW)
    pairs = found.rows("pairs", metric="utility")
    assert [(row["method_a"], row["method_b"], row["verdict"]) for row in pairs] == [
        ("b", "a", "b"),
        ("b", "c", "a"),
    ]
    # What beats b beats what b beats.
    assert found.row("scores", metric="utility", method="a")["rank_hi"] == 1
    assert found.summary.boards[0].by_utility[-2].startswith("In utility, b beats c (gap 0.300 [")


def test_fewer_comparisons_have_smaller_p_values():
    configs = {"mine": (0.813, 1.0)} | {f"m{i}": (0.8, 1.0) for i in range(7)}
    log = make_log(configs, episodes=800, noise=0.04).drop(columns="joules")
    few, every = (Analysed(log, compare_to=own)["pairs"] for own in ("mine", None))
    own = every[every["method_b"] == "mine"]
    assert (few["p_value"].to_numpy() < own["p_value"].to_numpy()).all()
    for pairs in (few, every):
        assert ((pairs["p_value"] > 0.05) == (pairs["verdict"] == "undecided")).all()


def test_an_older_folder_is_analysed_as_its_release_did():
    found = Analysed(make_log(THREE, 10), {"tables_version": 2}, **FEW)
    assert found.rows("scores", metric="auf") and not found.rows("scores", metric="utility")


def test_compare_to_names_a_method():
    with pytest.raises(UserError, match="no method 'min'"):
        Analysed(make_log({"mine": (0.5, 1.0)}, 4), compare_to="min")


def test_a_config_with_no_metered_episode_is_ranked_by_utility():
    log = make_log(THREE, episodes=20)
    found = Analysed(log.assign(metered=log["method"] == "c"))
    assert [(row[1], row[4]) for row in found.summary.boards[0].rows] == [
        ("a", ""),
        ("b", ""),
        ("c", "3"),
    ]


@pytest.mark.parametrize("columns", [{}, {"metered": "FALSE"}])
def test_a_log_with_no_cost_has_a_leaderboard_and_a_page(tmp_path, capsys, columns):
    log, out = tmp_path / "log.csv", tmp_path / "out"
    make_log(THREE, **columns).drop(columns="joules").to_csv(log, index=False)
    (config := tmp_path / "c.yaml").write_text("costs: [joules]" if columns else "seed: 1")
    analyze(log, out, config, tables_only=bool(columns))
    assert read_table(out, "leaderboard")["rank_hi"].tolist() == [1, 2, 3]
    print_leaderboard(out)
    said = "a has the highest utility: 0.800."
    assert said in capsys.readouterr().out
    if not columns:
        page = (out / "report.html").read_text()
        assert said in page and "figures/ranking.png" in page
