"""What the page and the terminal say of a gate."""

from collections.abc import Iterator, Sequence

import numpy as np

from carbonbench.analysis.gates.findings import GateFindings
from carbonbench.analysis.gates.replay import GateReplay
from carbonbench.analysis.gates.rows import overspends
from carbonbench.analysis.gates.tables import by_gate
from carbonbench.analysis.summary import Board, PlainAnswer
from carbonbench.analysis.tables.rows import Row, Tables, grouped
from carbonbench.analysis.wording import amount, joined, mixture_of, percent, whole_percent
from carbonbench.core.errors import counted
from carbonbench.metering.costs import COSTS
from carbonbench.policy.proxy import fit_prices
from carbonbench.policy.rules import Analytic
from carbonbench.stats.rules import GUARANTEES, weakest
from carbonbench.stats.settings import PROXY

_KINDS = {
    "regression": "their predicted losses",
    "threshold": "a threshold on a score",
    "analytic": "a formula for the loss",
    "pac_bayes": "a PAC-Bayes bound (a heuristic)",
}
# Each verdict in a sentence, and in a cell.
_VERDICTS = {
    "better": ("is surely better than the best fixed policy", "better"),
    "worse": ("is surely worse than the best fixed policy", "worse"),
    "overspent": ("has a lower loss, but exceeds the budget on test", "over budget"),
    "undecided": ("cannot be told from the best fixed policy", "not certain"),
    "same": ("does just what the best fixed policy does", "the same"),
}


def gate_boards(gates: GateFindings, tables: Tables) -> list[Board]:
    own = by_gate(tables)
    return [_board(replay, own[replay.name]) for replay in gates.replays]


def gate_cautions(gates: GateFindings, tables: Tables) -> Iterator[str]:
    for name, reason in gates.left_out.items():
        yield f"The gate '{name}' is left out, since {reason}."
    own = by_gate(tables)
    for replay in gates.replays:
        yield from _cautions(replay, own[replay.name])


def aim_name(row: Row) -> str:
    value = row["lambda"] if row["aim"] == "lambda" else row["budget"]
    return f"{row['aim'].replace('_', ' ')} {value:g}"


def _at(rows: Sequence[Row]) -> str:
    """Such as `lambda 0.1 and 1, and at mean budget 5`."""
    values: dict[str, list[str]] = {}
    for kind, _, value in (aim_name(row).rpartition(" ") for row in rows):
        values.setdefault(kind, []).append(value)
    named = (f"{kind} {joined(dict.fromkeys(own))}" for kind, own in values.items())
    return ", and at ".join(named)


def _board(replay: GateReplay, tables: Tables) -> Board:
    settings, own = replay.planned.settings, [r for r in tables["gate"] if r["kind"] == "gate"]
    best = {aim_name(row): row for row in tables["gate"] if row["best_fixed"]}
    findings = [
        f"At {_at(rows)}, the gate {words}.{_gain_taken(rows) if verdict == 'better' else ''}"
        for verdict, (words, _) in _VERDICTS.items()
        if (rows := [row for row in own if row.get("verdict") == verdict])
    ]
    is_approximate = weakest(r["guarantee"] for r in own if "guarantee" in r) != GUARANTEES[0]
    actions, tasks = (own.label for own in replay.planned.actions), replay.planned.weights
    return Board(
        task=replay.name,
        description=(
            f"{joined(actions, 'or')}, by {_KINDS[settings.kind]}, with cost in "
            f"{unit_of(settings.cost)}; on {mixture_of(tasks)}"
        ),
        headline=" ".join(findings) or "No budget can be met.",
        caption=(
            "A fixed policy takes the same action in every episode. It and the gate were both set "
            "on dev episodes. Lambda is the loss that one unit of cost is worth. The figures are "
            "loss + lambda x cost, or under a budget the loss, so lower is better, and so is a "
            "negative gap. The intervals hold all at once, at "
            f"{'about ' * is_approximate}{percent(replay.analysis.confidence)} confidence. The "
            "last column is the gate's share of what the split-half oracle gains, which chooses "
            "with the answers to half of the queries in hand and is scored on the rest. "
            "That oracle errs too, so the share can pass 100%."
        ),
        header=["Setting", "Gate", "Best fixed", "Gap", "The gate is", "Oracle's gain"],
        rows=[_board_row(row, best.get(aim_name(row))) for row in own],
        notes=list(_prospects([row for row in own if row.get("verdict") == "undecided"])),
        answers=[
            PlainAnswer(heading=heading, guarantee="", sentences=sentences)
            for heading, sentences in {
                "What the gate does": _rules(own),
                "The best fixed policies": _rules(list(best.values())),
                "The analytic model's own optima": list(_closed_forms(replay)),
                "The scores": [
                    *_scores_read(own),
                    *_score_sentences(replay, tables["gate_scores"]),
                ],
            }.items()
        ],
    )


def unit_of(cost: str) -> str:
    return COSTS[cost].unit if cost in COSTS else "proxy units" if cost == PROXY else cost


def _gain_taken(rows: Sequence[Row]) -> str:
    shares = [share for row in rows if (share := row.get("share_of_split_half_gain")) is not None]
    if not shares:
        return ""
    part = " to ".join(dict.fromkeys(map(whole_percent, (min(shares), max(shares)))))
    part = (
        "all"
        if min(shares) >= 1
        else f"{whole_percent(min(shares))} or more"
        if max(shares) > 1
        else part
    )
    return f" There it gains {part} of what an oracle gains that knows half of the answers."


def _board_row(row: Row, best: Row | None) -> list[str]:
    if not (row["feasible"] and best):
        return [
            aim_name(row),
            "-",
            amount(best["objective"]) if best else "-",
            "-",
            "over budget",
            "-",
        ]
    value, low, high = (amount(row[name], 2) for name in ("gap_to_best_fixed", "gap_lo", "gap_hi"))
    gap = value if row["verdict"] == "same" else f"{value} [{low}, {high}]"
    share = row.get("share_of_split_half_gain")
    objectives = amount(row["objective"]), amount(best["objective"])
    taken = "-" if share is None else whole_percent(share)
    return [aim_name(row), *objectives, gap, _VERDICTS[row["verdict"]][1], taken]


def _prospects(rows: Sequence[Row]) -> Iterator[str]:
    for row in rows:
        if np.isfinite(needed := row["episodes_to_decide"]):
            times = amount(needed / row["n"], 2)
            yield f"At {aim_name(row)}, about {times} times as many episodes would decide."
    if hopeless := [row for row in rows if not np.isfinite(row["episodes_to_decide"])]:
        yield f"At {_at(hopeless)}, more episodes are unlikely to decide."


def _scores_read(rows: Sequence[Row]) -> Iterator[str]:
    for scores, own in grouped([row for row in rows if row["feasible"]], "scores").items():
        read = joined(f"`{score}`" for score in scores.split("; "))
        yield f"At {_at(own)}, " + (
            f"it pays for {read}." if scores else "no score is worth its cost."
        )


def _rules(rows: Sequence[Row]) -> list[str]:
    return [f"At {_at(own)}: {rule}." for rule, own in grouped(rows, "rule").items() if rule]


def _score_sentences(replay: GateReplay, rows: Sequence[Row]) -> Iterator[str]:
    scores = (*replay.planned.scores, *replay.planned.other_scores)
    targets = {"shifted": "shifted tasks", "tuning_pays": "episodes in which tuning pays"}
    for score, row in zip(scores, (row for row in rows if row["split"] == "test"), strict=True):
        found = [
            f"picks out {words} with an AUC of {area:.2f} (0.5 is chance)"
            for name, words in targets.items()
            if (area := row[f"auc_{name}"]) is not None
        ]
        if (correlation := row["correlation_with_gain"]) is not None:
            found.append(f"has a correlation of {correlation:.2f} with the best action's lead")
        if np.isfinite(row["cost"]):
            found.append(f"costs {amount(row['cost'])} {unit_of(replay.planned.settings.cost)}")
        if found:
            yield f"On test, `{score.title}` {joined(found)}."


def _closed_forms(replay: GateReplay) -> Iterator[str]:
    """What an analytic gate's fitted model says beyond its grid: L*, r* and the break-even."""
    size = float(replay.on_dev.mean(replay.on_dev.evidence.support_size))
    for aim, policy in replay.gate.items():
        if aim.lam and isinstance(rule := policy.rule, Analytic):
            facts = [*_optima(rule, size), *_break_even(replay, rule, size)]
            yield from [f"At lambda {aim.lam:g}: {'; '.join(facts)}."] if facts else []


def _optima(rule: Analytic, size: float) -> Iterator[str]:
    """The prices of an example and of a rank are those that fit the actions' costs."""
    sizes = np.transpose([rule.retrieved, rule.ranks])
    prices, identified = fit_prices(sizes, np.array(rule.costs))
    example, rank = rule.lam * prices * identified
    if example:
        yield f"L* = {amount(rule.constants.best_retrieved(size, example))}"
    if rank:
        yield f"r* = {amount(rule.constants.best_rank(1.0, rank))} sqrt(u)"


def _break_even(replay: GateReplay, rule: Analytic, size: float) -> Iterator[str]:
    """Between the cheapest action that only tunes and the cheapest that only retrieves."""
    places = np.argsort(rule.costs, kind="stable")
    tuning = next((at for at in places if rule.ranks[at] and not rule.retrieved[at]), None)
    context = next((at for at in places if rule.retrieved[at] and not rule.ranks[at]), None)
    if tuning is None or context is None:
        return
    penalty = rule.lam * (rule.costs[tuning] - rule.costs[context])
    tau = rule.constants.break_even(size, rule.retrieved[context], rule.ranks[tuning], penalty)
    if np.isfinite(tau):
        tuned, prompted = (replay.members[rule.actions[at]].label for at in (tuning, context))
        yield f"{tuned} beats {prompted} where u is over {amount(tau)}"


def _cautions(replay: GateReplay, tables: Tables) -> Iterator[str]:
    name, rows = f"The gate '{replay.name}'", tables["gate"]
    own = [row for row in rows if row["kind"] == "gate" and row["feasible"]]
    tunes = replay.tunes[replay.actions]
    idle = []
    for words, share in (("never", 0), ("always", 1)) if np.ptp(tunes.astype(int)) else ():
        if found := [row for row in own if row["share_tuned"] == share]:
            idle += found
            yield f"{name} {words} tunes at {_at(found)}."
    single: dict[str, list[Row]] = {}
    outcomes = [policy.outcome for policy in replay.gate.values() if policy.outcome]
    for row, outcome in zip(own, outcomes, strict=True):
        taken = np.flatnonzero(outcome.shares.any(axis=0))
        if len(taken) == 1 and row["scores"] and row not in idle:
            single.setdefault(replay.members[taken[0]].label, []).append(row)
    for action, found in single.items():
        yield f"{name} always takes {action} at {_at(found)}, so its score decides nothing."
    if found := [row for row in rows if row["kind"] == "gate" and not row["feasible"]]:
        yield f"{name} has no action that, with its scores, keeps on dev to the {_at(found)}."
    if found := [row for row in own if row["aim"] == "mean_budget" and overspends(row)]:
        yield f"{name} meets the {_at(found)} on dev, and exceeds it on test."
    if found := [row for row in own if row["aim"] == "hard_budget" and overspends(row)]:
        yield f"{name} keeps to the {_at(found)} on dev, but not on every test episode."
    if found := [r for r in rows if r["kind"] == "fixed" and r["aim"] == "lambda" if _leads(r)]:
        yield (
            f"{name} is compared with the fixed policy that dev chose. At {_at(found)}, another "
            "did better on test."
        )
    if not np.ptp(replay.on_dev.mean(replay.on_dev.cost)[replay.actions]):
        yield f"{name} has actions of one cost, so lambda changes nothing. Choose another `cost`."
    if failures := sum(row["failures"] for row in tables["gate_scores"] if row["decides"]):
        yield f"{name} lacks {counted(failures, 'score')}, and fails wherever it needs one."
    if replay.planned.settings.kind == "pac_bayes":
        yield f"{name} is a heuristic: at few-shot sizes its PAC-Bayes bound guarantees nothing."


def _leads(row: Row) -> bool:
    return not row["reference"] and row["gap_to_best_fixed"] < 0
