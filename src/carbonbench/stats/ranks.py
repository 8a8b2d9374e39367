"""Verdicts that hold together, and the rank intervals that follow from them."""

import math
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from typing import TypeVar

Name = TypeVar("Name", bound=Hashable)
# P-values are sought among this many error rates a decade. Comparisons that try the same rates
# share their bounds.
RATES_A_DECADE = 32
_MOST_SECANTS = (
    4  # A margin jumps where a cost's bound passes a budget, and then bisection is quicker.
)


def holm(comparisons: Sequence[Callable[[float], int]], error_rate: float) -> list[int]:
    return holm_rounds(comparisons, error_rate)[0]


def holm_rounds(
    comparisons: Sequence[Callable[[float], int]], error_rate: float
) -> tuple[list[int], list[float]]:
    """Holm's correction, in rounds: the verdicts, and the error rate that each was judged at.

    A comparison takes a two-sided error rate, and gives the winner's sign or 0. Each has two
    directions. With k of P undecided, P + k one-sided hypotheses still stand.
    """
    pairs = len(comparisons)
    verdicts = [compare(error_rate / pairs) for compare in comparisons]
    rates = [error_rate / pairs for _ in comparisons]
    if not any(verdicts):
        return verdicts, rates
    # What the last possible round would leave open is not worth recomputing in any other.
    loosest = 2 * error_rate / (pairs + 1)
    hopeful = [i for i, compare in enumerate(comparisons) if not verdicts[i] and compare(loosest)]
    while hopeful:
        rate = 2 * error_rate / (pairs + verdicts.count(0))
        for index in hopeful:
            verdicts[index], rates[index] = comparisons[index](rate), rate
        if not any(verdicts[index] for index in hopeful):
            break
        hopeful = [index for index in hopeful if not verdicts[index]]
    last = 2 * error_rate / (pairs + verdicts.count(0))
    return verdicts, [
        own if verdict else last for own, verdict in zip(rates, verdicts, strict=True)
    ]


def holm_p_values(
    margins: Sequence[Callable[[float], float]],
    verdicts: Sequence[int],
    error_rate: float,
    finest: float = 1e-9,
) -> list[float]:
    """For each of `holm`'s `verdicts`, the least error rate at which it would be reached, rounded
    up. None is below `finest`, and each is at most `error_rate` exactly if its pair is decided.

    A margin takes an error rate, and is above 0 where that rate decides its pair.
    """
    pairs = len(margins)
    steps = math.ceil(RATES_A_DECADE * math.log10(pairs / finest))
    rates = [10 ** (-step / RATES_A_DECADE) for step in range(steps, -1, -1)]
    # Beyond these, even the last round would give 1.
    useful = rates[: bisect_left(rates, 2 / (pairs + 1)) + 1]
    first = error_rate / pairs
    first_undecided = bisect_left(rates, first)

    def least_rate(margin: Callable[[float], float], verdict: int) -> float:
        # Most comparisons lie at one end or the other.
        if verdict and margin(rates[0]) > 0:
            return rates[0]
        if not verdict and margin(useful[-1]) <= 0:
            return 1.0
        known = (rates[0] if verdict else useful[-1]), first
        return _first_above_0(margin, useful[1 if verdict else first_undecided :], *known)

    alone = [least_rate(*item) for item in zip(margins, verdicts, strict=True)]
    p_values, so_far = [1.0] * pairs, finest
    for decided, index in enumerate(
        sorted(range(pairs), key=lambda i: (not verdicts[i], alone[i]))
    ):
        so_far = min(1.0, max(so_far, alone[index] * (2 * pairs - decided) / 2))
        # Rounding up must not undo a verdict, which was reached at its exact rate.
        beyond = max(so_far, error_rate * 1.01)
        p_values[index] = min(so_far, error_rate) if verdicts[index] else beyond
    return p_values


def _first_above_0(
    margin: Callable[[float], float], rates: Sequence[float], before: float, latest: float
) -> float:
    """Of rising `rates`, of which the last is. The margin is known at two other rates.

    It is nearly a line in a bound's reach, so secants take fewer steps than a bisection.
    """
    low, high, step, margin = 0, len(rates) - 1, 0, cache(margin)
    while low < high:
        at, one, other = (low + high) // 2, margin(before), margin(latest)
        if step < _MOST_SECANTS and one != other and math.isfinite(one - other):
            root = _reach(latest) - other * (_reach(latest) - _reach(before)) / (other - one)
            at = min(bisect_left(rates, -root, low, high, key=lambda r: -_reach(r)), high - 1)
        before, latest, step = latest, rates[at], step + 1
        low, high = (low, at) if margin(latest) > 0 else (at + 1, high)
    return rates[high]


def _reach(error_rate: float) -> float:
    return math.sqrt(math.log(2 / error_rate))


def disjoint(a: tuple[float, float], b: tuple[float, float]) -> int:
    """1 if interval a lies wholly above b, -1 if wholly below, else 0."""
    return int(a[0] > b[1]) - int(b[0] > a[1])


def rank_intervals(
    names: Sequence[Name], wins: Iterable[tuple[Name, Name]]
) -> dict[Name, tuple[int, int]]:
    """The best and worst rank that each can hold, given (winner, loser) pairs."""
    best, worst = dict.fromkeys(names, 1), dict.fromkeys(names, len(names))
    for winner, loser in wins:
        best[loser] += 1
        worst[winner] -= 1
    return {name: (best[name], worst[name]) for name in names}
