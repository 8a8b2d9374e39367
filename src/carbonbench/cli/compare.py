"""`carbonbench compare`."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from carbonbench.analysis.tables.words import DASH, guarantee_name, score_name
from carbonbench.analysis.wording import amount, brief, joined, percent, rank_range, with_interval
from carbonbench.api.paths import results_folder
from carbonbench.cli.options import AsJson, argument
from carbonbench.cli.terminal import print_table, say
from carbonbench.core.errors import counted, listed

if TYPE_CHECKING:
    from carbonbench.audit.compare import findings

_VERDICTS = {
    "a": "A is better",
    "b": "B is better",
    "undecided": "not distinguished",
    None: "not ranked",
}
_TRACKS = {"closed": " (no outside resources)", "open": " (with outside resources)"}
_MOST_SWAPS = 10
_say = partial(say, wrap=True)


def compare(
    a: Annotated[Path, argument("A", "A results folder, or the file of its study.")],
    b: Annotated[Path, argument("B", "The one to set beside it.")],
    as_json: AsJson = False,
) -> None:
    """Set the results of two studies side by side.

    It shows what differs, how ranks change, and paired differences on the episodes in common.
    It takes the logs as they are, so run `verify` on a folder that is not yours.

    Costs are marked as not comparable, as in 1.2 | 0.9, across other hardware, energy sources,
    prices, tokenizers or shapes of task. A closed study and an open one get no verdict.
    """
    from carbonbench.audit.compare.comparison import compare as compared

    found = compared(results_folder(a), results_folder(b))
    if as_json:
        print(found.model_dump_json(indent=2, ensure_ascii=True))
    else:
        print_comparison(found)


def print_comparison(found: findings.Comparison) -> None:
    for letter, folder in (("A", found.a), ("B", found.b)):
        _say(f"{letter}: {folder.path}{_TRACKS.get(folder.track or '', '')}")
    _say("\nDifferences between the studies" + ("" if found.differences else ": none"), "bold")
    _differences(found.differences)
    for task in found.tasks:
        _say(f"\nTask {_both(task.a, task.b)}", "bold")
        _differences(task.differences)
        _utilities(task, found.confidence)
        _costs(task.configs)
        if task.ranks:
            _ranks(task.ranks)
    print()
    for letter, folder in (("A", found.a), ("B", found.b)):
        if folder.unmatched_tasks:
            _say(f"Tasks only in {letter}: {listed(folder.unmatched_tasks, 20)}.")
    for caution in found.cautions:
        _say(f"Note: {caution}")


def _differences(differences: list[findings.Difference]) -> None:
    """One row for all the configs that differ in the same way."""
    rows: dict[tuple[str, str, str, str], list[str]] = {}
    for d in differences:
        owners = rows.setdefault((d.kind, d.setting, _value(d.a), _value(d.b)), [])
        owners += [brief(d.of)] if d.of else []
    print_table(
        ("Of", "Setting", "A", "B"),
        ((listed(owners, 3) or kind, *rest) for (kind, *rest), owners in rows.items()),
    )


def _utilities(task: findings.TaskPair, confidence: float) -> None:
    sizes = f"A has {counted(task.n_a, task.unit)}, B {task.n_b:,}"
    if task.not_paired:
        _say(f"\nUtility, not paired: {task.not_paired}. {sizes}.")
        rows = [(_name(p), _estimate(p.a.utility), _estimate(p.b.utility)) for p in task.configs]
        print_table(("Config", "A", "B"), rows)
    else:
        _say(f"\nUtility, paired on the {counted(task.n_paired, task.unit)} in both. {sizes}.")
        gaps = [(pair, pair.gap) for pair in task.configs if pair.gap]
        differ = any(gap.n < task.n_paired for _, gap in gaps)
        print_table(
            ("Config", "A", "B", "B - A", "Verdict", *["Both ran"] * differ),
            (
                (
                    *(_name(pair), f"{pair.a.utility.value:.3f}", f"{pair.b.utility.value:.3f}"),
                    *(_estimate(gap), _better(gap)),
                    *[f"{gap.n:,}"] * differ,
                )
                for pair, gap in gaps
            ),
        )
        if gaps:
            guarantee = guarantee_name(gaps[0][1].guarantee)
            _say(
                f"The intervals of B - A hold together at {percent(confidence)} ({guarantee}). "
                "Not distinguished does not mean equal.",
                "dim",
            )
        if apart := [_name(pair) for pair in task.configs if not pair.gap]:
            _say(f"With no {task.unit} that both configs ran: {listed(apart, 10)}.")
    for letter, names in (("A", task.only_a), ("B", task.only_b)):
        if names:
            _say(f"Only in {letter}: {listed(map(brief, names), 10)}.")


def _better(gap: findings.StudyGap) -> str:
    """The bounds are wide even so, since they allow for episodes that were not drawn."""
    return (
        "same in each episode"
        if gap.approx_t_lo == gap.approx_t_hi == 0
        else _VERDICTS[gap.verdict]
    )


def _costs(pairs: list[findings.ConfigPair]) -> None:
    """A flag is a footnote, so that the table stays narrow."""
    notes: dict[str, int] = {}

    def cell(pair: findings.ConfigPair, cost: str) -> str:
        if not (own := pair.costs.get(cost)):
            return "unknown"
        shown = f"{amount(own.a)} {'->' if own.comparable else '|'} {amount(own.b)}"
        if not own.flags:
            return shown
        note = f"{'Take care' if own.comparable else 'Not comparable'}: {joined(own.flags)}."
        return f"{shown} ({notes.setdefault(note, len(notes) + 1)})"

    if costs := list(dict.fromkeys(cost for pair in pairs for cost in pair.costs)):
        _say("\nMean cost of an episode, in A and in B")
        print_table(("Config", *costs), [(_name(p), *(cell(p, c) for c in costs)) for p in pairs])
    for note, number in notes.items():
        _say(f"({number}) {note}", "dim")


def _ranks(ranks: findings.Ranks) -> None:
    def cells(standing: findings.MethodRank | None) -> tuple[str, str]:
        if standing is None:
            return "", ""
        if not standing.feasible:
            return DASH, f"needs {standing.needs}" if standing.needs else "misses the target"
        return rank_range(standing.rank_lo, standing.rank_hi), amount(standing.score)

    scores, other = _score(ranks.score_a), _score(ranks.score_b)
    if scores != other:
        scores = f"different scores: {scores} in A; {other} in B"
    _say(f"\nRanks within each study, by {scores}")
    print_table(
        ("Method", "Rank in A", "Score", "Rank in B", "Score"),
        (
            (_both(*(own.method for own in (p.a, p.b) if own)), *cells(p.a), *cells(p.b))
            for p in ranks.methods
        ),
    )
    # A method that is over a budget has no place to change.
    placed = {p.a.method for p in ranks.methods if p.a and p.b and p.a.feasible and p.b.feasible}
    swaps = [swap for swap in ranks.swaps if {swap.leads_in_a, swap.leads_in_b} <= placed]
    for swap in sorted(swaps, key=lambda swap: not swap.certain)[:_MOST_SWAPS]:
        x, y = swap.leads_in_a, swap.leads_in_b
        how = "Both studies decide this pair." if swap.certain else "That may be chance."
        _say(f"{x} leads {y} in A, but trails it in B. {how}")
    if len(swaps) > _MOST_SWAPS:
        _say(f"{len(swaps) - _MOST_SWAPS:,} more pairs change places, which --json prints.")
    if not swaps and len(placed) > 1:
        _say("No two methods change places.")


def _score(named: str) -> str:
    """Such as `auf_log of joules, 0.1 to 10`."""
    metric, _, scope = named.partition(" of ")
    return score_name(metric) + f" ({scope})" * bool(scope)


def _name(pair: findings.ConfigPair) -> str:
    a, b = brief(pair.a.name), brief(pair.b.name)
    if pair.best_of:
        return (
            f"{b}, against A's best: {a}" if pair.best_of == "a" else f"{a}, against B's best: {b}"
        )
    return _both(a, b)


def _both(*names: str) -> str:
    return " = ".join(dict.fromkeys(names))


def _estimate(estimate: findings.MeanWithInterval) -> str:
    return with_interval(estimate.value, estimate.lo, estimate.hi)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return listed((f"{key} {own!s:.8}" for key, own in value.items()), 3)
    if isinstance(value, list) and all(isinstance(item, float) for item in value):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, float):
        return f"{value:.12g}" if abs(value) < 1e7 else amount(value, 7)
    if value is None:
        return "-"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
