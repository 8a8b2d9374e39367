"""The overall score, strata, choices on dev and ablations."""

import numpy as np
import pandas as pd
import pytest
from report.logs import Analysed, make_log

from carbonbench.core.errors import UserError

FOCUS = {"costs": {"joules": {"budgets": [10], "range": [1, 100]}}, "targets": [0.7]}
AT_10 = {"metric": "acc_at_budget", "at": 10}


def test_the_overall_score_weights_tasks_and_leaves_out_partial_methods():
    easy = make_log({"a": (0.9, 2), "partial": (0.8, 1)}, 50, task="easy")
    hard = make_log({"a": (0.5, 4)}, 130, task="hard")
    found = Analysed(pd.concat([easy, hard]), {"tasks": {"hard": {"weight": 3}}}, **FOCUS)
    row = found.row("overall", **AT_10)
    assert (row["method"], row["value"], row["n"]) == ("a", pytest.approx(0.6), 50)
    assert "did not run on every task: partial" in found.remarks
    assert [board.task for board in found.summary.boards] == ["overall", "hard", "easy"]


def test_tasks_that_share_their_draws_do_not_count_as_more_episodes():
    copies = pd.concat([make_log({"a": (0.6, 1)}, noise=0.2, task=name) for name in "xyz"])
    found = Analysed(copies, **FOCUS)
    overall, single = found.row("overall", **AT_10), found.row("scores", task="x", **AT_10)
    assert (overall["lo"], overall["hi"]) == pytest.approx((single["lo"], single["hi"]))


def test_strata_within_a_task_and_across_tasks():
    parts = []
    for severity, utility in ((0, 0.8), (1.5, 0.6)):
        log = make_log({"a": (utility, 1)}, 40, 0, task=f"s{severity}", severity=severity)
        log["domain"] = np.where(log["episode"] < 10, "news", "chat")
        log["utility"] += 0.1 * (log["domain"] == "news")
        parts.append(log.assign(regime="in_domain"))
    found = Analysed(pd.concat(parts), **FOCUS)
    assert {
        (row["by"], row["level"]): (round(row["value"], 9), row["n"])
        for row in found.rows("strata", **AT_10)
    } == {
        ("regime", "in_domain"): (0.725, 40),
        ("domain", "chat"): (0.7, 30),
        ("domain", "news"): (0.8, 10),
        ("severity", "0"): (0.825, 40),
        ("severity", "1.5"): (0.625, 40),
    }
    assert found.row("strata_points", level="news")["utility"] == pytest.approx(0.8)


def test_knobs_chosen_on_dev_are_scored_on_test():
    test = make_log({"m/x": (0.6, 1), "m/y": (0.8, 1), "m/z": (0.85, 5)}, split="test")
    dev = make_log({"m/x": (0.8, 1), "m/y": (0.7, 1), "m/z": (0.9, 50)}, 30, split="dev")
    log = pd.concat([test, dev])
    assert Analysed(log, **FOCUS).row("scores", **AT_10)["value"] == pytest.approx(0.85)
    found = Analysed(log, **FOCUS, choose_knobs_on="dev")
    row = found.row("scores", **AT_10)
    assert (row["config"], row["value"], row["n"]) == ("x", pytest.approx(0.6), 100)
    with pytest.raises(UserError, match=r"no dev rows for m \(x\)"):
        Analysed(test, choose_knobs_on="dev")


def test_an_ablation_averages_over_matched_settings_only():
    configs = {
        **{"m/rank=2, steps=1": (0.5, 1), "m/rank=16, steps=1": (0.6, 2)},
        **{"m/rank=2, steps=4": (0.5, 4), "m/rank=16, steps=4": (0.8, 8)},
        "m/rank=16, steps=9": (0.9, 9),
    }
    log, ablations = make_log(configs, 200), [{"method": "m", "knob": "rank"}]
    found = Analysed(log, **FOCUS, ablations=ablations)
    changes = {row["quantity"]: row for row in found.rows("ablations", **{"from": "2", "to": "16"})}
    for quantity, change in {
        "utility": 0.2,
        "joules": 2.5,
        "acc_at_budget(joules, 10)": 0.3,
    }.items():
        assert 0 < changes[quantity]["lo"] <= changes[quantity]["change"] == pytest.approx(change)
    diagnostic = log.assign(split="diagnostic", utility=0.5)
    found = Analysed(pd.concat([log.assign(split="test"), diagnostic]), ablations=ablations)
    assert found.row("ablations", quantity="utility")["change"] == 0
    with pytest.raises(UserError, match="Did you mean 'rank'"):
        Analysed(log, ablations=[{"method": "m", "knob": "rnak"}])


def test_an_ablation_starts_from_none():
    log = make_log({"m/calibration=contextual": (0.7, 1), "m/calibration=none": (0.6, 1)})
    found = Analysed(log, ablations=[{"method": "m", "knob": "calibration"}])
    row = found.row("ablations", quantity="utility")
    assert (row["from"], row["change"]) == ("none", pytest.approx(0.1))


@pytest.mark.parametrize(("usd", "scored"), [(0.01, True), (np.nan, False)])
def test_prices_add_an_axis(usd, scored):
    found = Analysed(make_log({"m": (0.7, 1)}, 10, usd=usd))
    assert bool(found.rows("scores", cost="usd")) == scored


def portfolio_log(**columns):
    parts = []
    for task, utilities in {"x": (0.6, 0.7, 0.74), "y": (0.4, 0.65, 0.8)}.items():
        for split, drop in (("dev", 0), ("test", 0.1)):
            configs = {f"m/{k}": (utilities[k] - drop, cost) for k, cost in enumerate((1, 4, 10))}
            parts.append(make_log(configs, 40, task=task, split=split, **columns))
    return pd.concat(parts, ignore_index=True)


def test_a_portfolio_is_chosen_on_dev_and_scored_on_test():
    x, y, whole = Analysed(portfolio_log(), **FOCUS, portfolio={"joules": 5.5}).rows("portfolio")
    assert (x["config"], y["config"], whole["within_budget"]) == ("0", "2", True)
    assert (whole["utility"], whole["joules"]) == pytest.approx((0.6, 5.5))
    assert "No portfolio fits" in Analysed(portfolio_log(), portfolio={"joules": 0.5}).remarks
    with pytest.raises(UserError, match="chosen on dev"):
        Analysed(portfolio_log().query("split == 'test'"), portfolio={"joules": 5})


def test_a_portfolio_splits_a_task_by_domain_and_pays_a_shared_start_up_once():
    log = portfolio_log(backbone="shared", joules_startup=80.0).rename(columns={"task": "domain"})
    log["episode"] += 40 * (log["domain"] == "y")
    costs = {"joules": {"exact": True, "timed": False}}
    x, y, whole = Analysed(log, costs=costs, portfolio={"joules": 6.5}).rows("portfolio")
    assert (x["stratum"], x["config"], y["config"]) == ("domain=x", "0", "2")
    assert (whole["joules"], whole["joules_startup"]) == pytest.approx((6.5, 1))
    assert whole["joules_lo"] < 6.5 < whole["joules_hi"]


def test_a_portfolio_pays_for_each_offline_job_once():
    log = portfolio_log()
    log["joules_offline"] = np.where(log["config"] == "2", 80.0, 0.0)

    def chosen(budget, manifest=None, cost="joules", **analysis):
        *strata, whole = Analysed(log, manifest, portfolio={cost: budget}, **analysis).rows(
            "portfolio"
        )
        return [row["config"] for row in strata], whole[cost], whole[f"{cost}_offline"]

    # Without its offline job, config 2 would fit on y.
    assert chosen(5.5) == (["1", "1"], 4, 0)
    assert chosen(6.5) == (["0", "2"], 6.5, 1)
    assert chosen(11) == (["1", "2"], 8, 1)
    half = {"half": {"joules": {"scale": 2}}}
    assert chosen(2.75, cost="half", weighted_costs=half) == (["1", "1"], 2, 0)
    job = {"label": "", "episodes": 0, "artefact": "", "error": None, "jobs": 1}
    job |= {"costs": {"joules": 80}, "serves": [(task, "m", "2") for task in "xy"]}
    shared = {"trainings": {"index": job, "dev's": job | {"for_dev": True}}}
    assert chosen(11, shared) == (["2", "2"], 11, 1)
    log.loc[log["config"] == "2", "joules_offline"] = np.nan
    assert chosen(100)[0] == ["1", "1"]
    assert "m (2), whose offline cost is null" in Analysed(log, portfolio={"joules": 9}).remarks


def test_a_portfolio_keeps_a_costs_declared_variance():
    settings = {"interval": "subgaussian", "variance_proxy": 0.25, "portfolio": {"joules": 4}}
    log = portfolio_log().query("task == 'x'")
    own, whole = Analysed(log, costs={"joules": {"variance_proxy": 1}}, **settings).rows(
        "portfolio"
    )
    assert whole["joules_hi"] == pytest.approx(own["joules_hi"])


def test_coverage_picks_configs_that_complement_each_other():
    log = make_log({"icl/a": (0, 1), "icl/b": (0, 1), "icl/c": (0, 1)}, 10, split="test")
    log["utility"] = [1] * 6 + [0] * 4 + [1] * 5 + [0] * 5 + [0] * 7 + [1] * 3
    coverage = {"configs": 2, "utility": 0.9}
    picks = Analysed(pd.concat([log, log.assign(split="dev")]), coverage=coverage)["coverage"]
    assert picks["config"].tolist() == ["a", "c"]
    assert picks["covered"].tolist() == pytest.approx([0.6, 0.9])
    assert picks["share_of_best"].tolist() == [1, 0.75]
    assert set(Analysed(log, coverage=coverage)["coverage"]["guarantee"]) == {"exploratory"}
