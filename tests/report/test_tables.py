import json
import math

import numpy as np
import pandas as pd
import pytest
from report.logs import Analysed, make_log

from carbonbench.analysis.tables.registry import TABLES

SEVEN = {
    **{"m/a": (0.5, 1), "m/b": (0.7, 10), "m/c": (0.65, 20), "m/d": (0.8, 100)},
    **{"m/e": (0.78, 100), "m/f": (0.8, 1000), "m/g": (0.7, 10)},
}
TWO = {"cheap": (0.6, 1), "dear/small": (0.4, 10), "dear/large": (0.85, 50)}
JOULES = {"joules": {"budgets": [5, 100], "range": [1, 1000]}}
FOCUS = {"costs": JOULES, "targets": [0.7]}
AT_100 = {"metric": "acc_at_budget", "at": 100}


def test_known_values_reach_the_tables():
    costs = {"joules": {"budgets": [0.5, 10], "range": [0.1, 1000], "reference": 200}}
    found = Analysed(make_log(SEVEN), costs=costs, targets=[0.6, 0.81], reference_utility=0.2)
    values = {(r["metric"], r["at"]): (r["value"], r["feasible"]) for r in found.rows("scores")}
    for key, (value, feasible) in {
        ("auf", None): (875 / 1111, True),
        ("auf_log", None): (0.5, True),
        ("hypervolume", None): (0.673125, True),
        ("acc_at_budget", 0.5): (0, False),
        ("acc_at_budget", 10): (0.7, True),
        ("cost_at_utility", 0.6): (10, True),
        ("cost_at_utility", 0.81): (math.inf, False),
    }.items():
        assert values[key] == (pytest.approx(value, abs=1e-9), feasible)
    assert [row["config"] for row in found.rows("points", pareto=True)] == list("abdg")
    assert [row["config"] for row in found.rows("frontiers", scope="m")] == list("abdg")
    assert found.row("dominance", scope="m", config="c")["by_config"] in "bg"
    for table in ("points", "frontiers", "scores", "overall"):
        assert set(TABLES[table].always.split()) <= set(found[table])


def test_ranks_verdicts_ranges_and_words_agree():
    found = Analysed(make_log(TWO, 200), **FOCUS)
    assert set(TABLES["pairs"].always.split()) <= set(found["pairs"])
    assert found.row("pairs", metric="acc_at_budget", at=5)["verdict"] == "a"
    pair = found.row("pairs", **AT_100)
    assert (pair["verdict"], pair["gap"]) == ("b", pytest.approx(-0.25))
    ranks = [(r["method"], r["rank_lo"], r["rank_hi"]) for r in found.rows("scores", **AT_100)]
    assert ranks == [("cheap", 2, 2), ("dear", 1, 1)]
    wins = [(row["winner"], row["from"], row["to"]) for row in found.rows("wins")]
    assert wins == [("cheap", 1, 50), ("dear", 50, math.inf)]
    assert found.row("crossings")["better_above"] == "dear"
    low, high = found.summary.boards[0].answers[0].sentences
    assert low.startswith("Within 5 J: cheap is the only method that fits")
    assert low.endswith("Over the budget: dear needs 10 J.")
    assert high.startswith("Within 100 J: dear (large) is best") and "It beats cheap" in high


def test_an_undecided_pair_is_never_called_equal():
    found = Analysed(make_log({"a": (0.7, 1), "b": (0.69, 1)}, 40), **FOCUS)
    pair = found.row("pairs", **AT_100)
    assert pair["lo"] < pair["approx_t_lo"] < 0.01 < pair["approx_t_hi"] < pair["hi"]
    assert pair["verdict"] == "undecided" and pair["episodes_to_decide"] > 400
    assert [row[0] for row in found.summary.boards[0].rows] == ["1-2", "1-2"]
    (sentence,) = found.summary.boards[0].answers[0].sentences
    assert "Its lead over b (about " in sentence and sentence.endswith("is not certain.")


def test_a_cost_at_the_budget_is_given_as_the_reason_for_doubt():
    log = make_log({"a": (0.7, 1.0), "b/k=1": (0.3, 1.0), "b/k=2": (0.9, 1.0)}, 100)
    log.loc[200:, "joules"] = [4.01, 6.01] * 50
    sentence = Analysed(log, **FOCUS).summary.boards[0].answers[0].sentences[0]
    assert "Its lead over b (a config of b may or may not fit; about" in sentence


def test_holm_decides_less_than_single_intervals_and_less_in_a_wider_family():
    ladder = make_log({f"m{k}": (0.5 + 0.02 * k, 1) for k in range(7)}, 150, noise=0.12)

    def decided(**settings):
        pairs = Analysed(ladder, **FOCUS, **settings).rows("pairs", **AT_100)
        return [row["verdict"] != "undecided" for row in pairs], [row["hi"] < 0 for row in pairs]

    holm, alone = decided()
    assert sum(alone) > sum(holm) > sum(decided(holm_family="task")[0]) > 0


def test_ranking_by_overlap_follows_the_printed_intervals():
    ladder = make_log({f"m{k}": (0.5 + 0.02 * k, 1) for k in range(5)}, 150, noise=0.12)
    scores = Analysed(ladder, **FOCUS, ranking="overlap").rows("scores", **AT_100)
    above = [sum(other["lo"] > row["hi"] for other in scores) for row in scores]
    assert [row["rank_lo"] - 1 for row in scores] == above and 0 < above[0] < 4


@pytest.mark.parametrize("interval", ["betting", "anytime", "bootstrap"])
def test_row_order_changes_nothing(interval):
    log = pd.concat([make_log(TWO, 30, seed=k, task=f"t{k % 2}", repeat=k) for k in range(5)])
    log["joules"] *= np.random.default_rng(0).uniform(0.5, 1.5, len(log))
    log["shard"] = log["episode"] // 5
    settings = {**FOCUS, "interval": interval, "resamples": 100}
    first, second = (Analysed(f, **settings) for f in (log, log.sample(frac=1, random_state=0)))
    assert json.dumps(first.findings.tables) == json.dumps(second.findings.tables)


def test_repeats_are_averaged_and_are_not_episodes():
    log = make_log({"a": (0.5, 1)}, 10, noise=0, repeat=0)
    again = log[:2].assign(repeat=1, utility=1.0, joules=3)
    point = Analysed(pd.concat([log, again])).row("points")
    assert (point["n"], point["utility"], point["joules"]) == pytest.approx((10, 0.55, 1.2))


def test_guarantees_follow_the_kind_of_cost():
    log = make_log(TWO, 50, params=7, flops=3.0, tokens=9.0, watts=1.0)
    costs = {"params": {}, "flops": {}, "tokens": {"cap": 20}, "joules": {"cap": 60}}
    blends = {
        "sure": {"params": {"scale": 7}, "tokens": {"weight": 0.5, "scale": 3}},
        "unsure": {"params": {"scale": 7}, "joules": {"scale": 1}},
    }
    found = Analysed(log, costs=costs, weighted_costs=blends)
    assert {r["cost"]: r["guarantee"] for r in found.rows("scores", metric="auf")} == {
        **dict.fromkeys(["params", "tokens", "sure"], "finite_sample"),
        **dict.fromkeys(["flops", "joules", "unsure"], "approximate"),
    }
    point = found.row("points", method="cheap")
    assert point["params_lo"] == point["params_hi"] == 7
    assert point["sure_lo"] < point["sure"] == pytest.approx(2.5)
    assert "watts" not in point
    resampled = Analysed(log, costs=["params"], interval="bootstrap", resamples=100)
    assert resampled.rows("scores", metric="auf")[0]["guarantee"] == "exploratory"


def test_shard_means_widen_time_and_the_report_says_which_were_used():
    log = make_log({"a": (0.5, 0)}, 100)
    log["joules"] = 10.0 + log["episode"] // 20

    def analysed(size):
        found = Analysed(log.assign(shard=log["episode"] // size))
        return found.row("points")["joules_hi"] - 12, "timed in fewer than" in found.remarks

    assert analysed(20) == (pytest.approx(1.9632, abs=1e-4), False)
    assert analysed(25) == (pytest.approx(0.282, abs=1e-3), True)


def test_energy_blocks_that_restart_in_each_shard_are_separate_units():
    log = make_log({"a": (0.5, 0)}, 50)
    blocks = log["episode"] // 10
    log = log.assign(joules=10.0 + blocks, shard=blocks // 2, energy_block=blocks % 2)
    assert Analysed(log).row("points")["joules_hi"] - 12 == pytest.approx(1.9632, abs=1e-4)


def test_joint_budgets_hypervolumes_quantiles_and_the_share_over_budget():
    log = make_log({"m/a": (0.6, 1), "m/b": (0.7, 3), "m/c": (0.5, 2)}, 100, noise=0)
    log["tokens"] = np.where(log["config"] == "a", 3, np.where(log["config"] == "b", 1, 2))
    log.loc[:19, ["joules", "utility"]] = 5, 0.2
    log.loc[20:99, ["joules", "utility"]] = 0, 0.7
    costs = {"joules": {"budgets": [2], "range": [1, 4]}, "tokens": {"range": [1, 4]}}
    found = Analysed(log, costs=costs, joint_budgets={"edge": {"joules": 2, "tokens": 2}})
    assert found.row("scores", cost="joules+tokens")["value"] * 16 == pytest.approx(3.8)
    assert found.row("scores", cost="edge", metric="acc_at_budget")["config"] == "c"
    best = found.row("scores", cost="joules", metric="acc_at_budget")
    assert (best["config"], best["over_budget"]) == ("a", 0.2)
    robust = found.row("scores", cost="joules", metric="quantile_at_budget")
    assert (robust["config"], robust["value"]) == ("c", 0.5)


def test_what_is_not_declared_is_derived_and_said():
    found = Analysed(make_log(TWO))
    assert [row["at"] for row in found.rows("scores", method="dear", metric="acc_at_budget")] == [
        10,
        100,
    ]
    assert "depend on who entered" in found.remarks
    assert "depend on who entered" not in Analysed(make_log(TWO), **FOCUS).remarks


def test_the_leaderboard_sorts_by_auf_log_unless_told_otherwise():
    def order(**settings):
        (board,) = Analysed(make_log(TWO), **{**FOCUS, **settings}).summary.boards
        return board.header[2], [row[1] for row in board.rows]

    assert order() == ("auf_log", ["cheap", "dear"])
    assert order(leaderboard="auf") == ("auf", ["dear", "cheap"])
    assert order(leaderboard={"metric": "cost_at_utility", "at": 0.8})[1] == ["dear", "cheap"]
    assert order(costs={"joules": {"range": [0, 1000]}})[0] == "auf"


def test_a_null_cost_leaves_its_config_off_that_axis_alone():
    log = make_log(TWO, 20, tokens=5.0)
    log.loc[[2, 3], "joules"] = np.nan
    found = Analysed(log)
    assert {row["method"] for row in found.rows("scores", cost="joules")} == {"dear"}
    assert {row["method"] for row in found.rows("scores", cost="tokens")} == {"cheap", "dear"}
    assert found.row("points", method="cheap")["joules"] is None
    assert "rows 3, 4, so cheap is left off that axis" in found.remarks


def test_a_cost_that_no_config_has_whole_is_named_too():
    log = make_log(TWO, 5, tokens=5.0, dollars=1.0, comment=np.nan)
    log.loc[log["episode"] == 0, ["joules", "dollars"]] = np.nan
    remarks = Analysed(log).remarks
    assert "'joules' is null or NaN in rows 1, 6, 11" in remarks and "'dollars' is" in remarks
    assert "comment" not in remarks


def test_both_rules_for_failures_and_the_verdicts_between_them():
    log = make_log({"fragile": (0.9, 1), "steady": (0.7, 1)}, 200, status="ok", params=5)
    log.loc[:89, ["status", "params"]] = "timeout", 0
    zero, exclude = (Analysed(log, {"on_failure": rule}, **FOCUS) for rule in ("zero", "exclude"))
    assert zero["points"][["n", "failures"]].values.tolist() == [[200, 90], [200, 0]]
    assert exclude["points"][["n", "failures"]].values.tolist() == [[110, 90], [110, 0]]
    assert zero.row("points", method="fragile")["params_guarantee"] == "approximate"
    for found, verdicts in ((zero, ("b", "a")), (exclude, ("a", "b"))):
        change = found.row("rule_changes", **AT_100)
        assert (change["verdict"], change["other_verdict"]) == verdicts
        assert "fragile (default) 90" in found.remarks and "would change" in found.remarks


def test_mixed_runs_tokenizers_and_backbones_are_flagged():
    log = make_log(TWO, 200, tokens=1.0)
    log["run"] = log["tokenizer"] = log["method"]
    log["knobs"] = [json.dumps({"backbone": "x" if c == "large" else "y"}) for c in log["config"]]
    found = Analysed(log, costs={**JOULES, "tokens": {}})
    assert (
        found.row("pairs", metric="auf", cost="joules")["flags"] == "across_backbones across_runs"
    )
    assert "across_tokenizers" in found.row("pairs", metric="auf", cost="tokens")["flags"]
    assert "--remeasure" in found.remarks and "mixes tokenizers" in found.remarks
    within = found.rows("backbone_scores", backbone="y", **AT_100)
    assert [(row["method"], row["rank_hi"]) for row in within] == [("cheap", 1), ("dear", 2)]
    plain = Analysed(log.assign(run="one", tokenizer="one", knobs="{}"))
    assert set(plain["pairs"]["flags"]) == {""} and "--remeasure" not in plain.remarks


def test_a_reference_is_drawn_and_not_ranked():
    roles = {"configs": [{"method": "dear", "config": "large", "role": "reference"}]}
    found = Analysed(make_log(TWO), roles, **FOCUS)
    assert [row["rank_lo"] for row in found.rows("scores", **AT_100)] == [None, 1]
    assert not found.rows("pairs")
    assert [curve.reference for curve in found.summary.charts[0].curves] == [True, False]
