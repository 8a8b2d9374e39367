"""What a reader is shown in place of a table's stored names and values."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from carbonbench.analysis.wording import amount

if TYPE_CHECKING:  # The figures' job needs no scipy.
    from carbonbench.analysis.tables.rows import Row

DASH = "\u2013"
_SCORES = {
    "utility": "best utility",
    "auf_log": "average over budgets, log scale",
    "auf": "average over budgets",
    "hypervolume": "hypervolume (share of cost and utility that it covers)",
    "acc_at_budget": "best within the budget",
    "cost_at_utility": "cost to reach the target",
    "quantile_at_budget": "utility of bad episodes, within the budget",
}
_GUARANTEES = {"finite_sample": "guaranteed"}
_HEADINGS = {
    **{name: words for name, words in _SCORES.items() if name != "utility"},
    **{"n": "sample size", "at": "budget or target", "metric": "score", "guarantee": "confidence"},
    **{"pareto": "on its method's frontier", "possibly_best": "may be best"},
    **{"max_loss": "loses at most", "metered_episodes": "episodes with costs"},
    **{"method_a": "first method", "method_b": "second method", "gap": "first less second"},
    **{"p_value": "p-value", "flags": "take care", "certified": "certain", "scope": "among"},
    **{"by_method": "beaten by", "by_config": "with config", "of": "out of"},
    **{"over_budget": "share over budget", "worth_episodes": "paid once, in episodes"},
    **{"pays_off_after": "episodes to pay off", "startup": "start-up", "pue": "PUE"},
    **{"intensity_g_per_kwh": "g of CO2 a kWh", "auroc": "AUROC", "one_minus_aurc": "1 - AURC"},
    **{"share_of_best": "least share of the best cover", "other_rule": "under on_failure"},
    **{"measurement_sd": "spread of measuring", "seed_sd": "spread of seeds"},
    **{"episode_sd": "spread of episodes", "comm_rounds": "rounds", "comm_bytes": "bytes sent"},
    **{"objective": "loss + lambda x cost", "gap_to_best_fixed": "gap to the best fixed policy"},
    **{"objective_if_not_recalibrated": "the same, if the gate is not set again"},
    **{"gap_to_split_half": "gap to the split-half oracle", "aim": "kind of setting"},
    **{"share_of_split_half_gain": "share of the split-half oracle's gain"},
    **{"auc_shifted": "AUC for shifted tasks", "auc_tuning_pays": "AUC for where tuning pays"},
    **{"comm_bytes_up": "bytes sent by clients", "retr": "retrieval's term"},
}
_WORDED = {
    "guarantee": _GUARANTEES,
    "metric": _SCORES,
    "verdict": {"undecided": "not distinguished"},
    "other_verdict": {"undecided": "not distinguished"},
}


def score_name(metric: str) -> str:
    return _SCORES.get(metric, metric)


def guarantee_name(guarantee: str) -> str:
    return _GUARANTEES.get(guarantee, guarantee)


def costs_of(means: Mapping[str, float]) -> str:
    return ", ".join(f"{amount(mean)} {cost}" for cost, mean in means.items())


def heading_of(column: str) -> str:
    words = _HEADINGS.get(column, column.replace("_", " "))
    return words if words.startswith("p-") else words[:1].upper() + words[1:]


def in_words(row: Row) -> Row:
    """For the columns that mean the same in every table."""
    return row | {c: words.get(row[c], row[c]) for c, words in _WORDED.items() if c in row}


def as_it_is(row: Row) -> Row:
    return row


def score_row(row: Row) -> Row:
    """A score of 0, and the rank that goes with it, only stand for a method that has none."""
    return row if row["feasible"] else _without_score(row, "value", "lo", "hi")


def leaderboard_row(row: Row) -> Row:
    score = next(name for name in row if f"{name}_lo" in row)
    return row if row["top_config"] else _without_score(row, score, f"{score}_lo", f"{score}_hi")


def _without_score(row: Row, value: str, *ends: str) -> Row:
    ranks = dict.fromkeys(("rank_lo", "rank_hi"), DASH)
    return row | ranks | {value: DASH} | dict.fromkeys(ends, "")


def pair_row(row: Row) -> Row:
    a, b = row["method_a"], row["method_b"]
    verdicts = {"a": f"{a} is better", "b": f"{b} is better"}
    row = row | {c: verdicts.get(row[c], row[c]) for c in ("verdict", "other_verdict") if c in row}
    if flags := row.get("flags"):
        row["flags"] = f"different {', '.join(re.findall(r'across_([a-z]+)', flags))}"
    if not (unfit := row.get("unfit")):
        return row
    misses = row["metric"] == "cost_at_utility"
    one, both = (
        ("misses the target", "miss it") if misses else ("is over budget", "are over budget")
    )
    verdict = {"a": f"{a} {one}", "b": f"{b} {one}", "both": f"both {both}"}[unfit]
    blank = dict.fromkeys(("verdict_lo", "verdict_hi", "p_value", "episodes_to_decide"), "")
    return row | blank | {"gap": DASH, "verdict": verdict}


def win_row(row: Row) -> Row | None:
    """To be the only one within a budget is no win."""
    start = row.get("both_fit_from", row["from"])
    return None if start in (None, "") else row | {"from": start}


def ablation_row(row: Row) -> Row:
    """Such as `acc_at_budget(joules, 5)`."""
    metric, bracket, rest = row["quantity"].partition("(")
    row = row | {"quantity": f"{score_name(metric)} ({rest}"} if bracket else row
    return row if row.get("feasible") is not False else row | {"change": DASH, "lo": "", "hi": ""}
