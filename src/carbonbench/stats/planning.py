"""How wide intervals will be, and how many episodes a question takes.

Without a pilot, the answers take the largest variance that the bounds allow.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from carbonbench.stats.betting import MAX_LOSS
from carbonbench.stats.rules import (
    Rule,
    bernstein_radius,
    hoeffding_radius,
    rule_of_sum,
    subgaussian_radius,
    t_radius,
    utility_rule,
)
from carbonbench.stats.settings import Analysis

MAX_EPISODES = 10**12
POWER = 0.9  # the share of studies in which the planned episodes decide a gap


@dataclass(frozen=True)
class Spread:
    """The mean and standard deviation of one value an episode. The default is the widest."""

    mean: float = 0.5
    sd: float = 0.5

    @classmethod
    def of(cls, pilot: Any) -> "Spread":
        values = np.asarray(pilot, dtype=float)
        if values.size < 2:
            raise ValueError("A pilot needs at least two episodes to show a spread.")
        return cls(float(values.mean()), float(values.std(ddof=1)))


WIDEST = Spread()


def half_width(
    episodes: int, analysis: Analysis, spread: Spread = WIDEST, configs: int | None = None
) -> float:
    """The half-width to expect of one mean utility or, given `configs`, of each utility behind
    the score of a grid of that size, where each config has one inexact cost."""
    rule = utility_rule(analysis)
    each = analysis.error_rate / (1 if configs is None else 2 * configs)
    mirrored = replace(spread, mean=1 - spread.mean)
    return float(sum(expected_margin(episodes, rule, s, each) for s in (spread, mirrored)) / 2)


def episodes_for_half_width(
    target: float, analysis: Analysis, spread: Spread = WIDEST, configs: int | None = None
) -> int:
    """The fewest episodes at which `half_width` is at most `target`."""
    if not target > 0:
        raise ValueError("A half-width must be above 0.")
    return _fewest(lambda n: half_width(n, analysis, spread, configs) <= target)


def episodes_for_gap(
    gap: float,
    analysis: Analysis,
    sd: float | None = None,
    configs: tuple[int, int] = (1, 1),
    methods: int = 2,
    random_costs: int = 1,
) -> int:
    """The episodes that decide a true `gap` in Holm's first round, at a budget that is clear of
    the configs' costs.

    `sd` is that of the per-episode differences. `configs` counts each side's grid, and
    `random_costs` each config's inexact costs.
    """
    if not 0 < abs(gap) <= 1:
        raise ValueError("A gap must be between -1 and 1, and not 0.")
    spread = Spread(abs(gap), math.sqrt(1 - gap**2) if sd is None else sd)
    claims = sum(configs) * (1 + random_costs) + math.prod(configs)
    each = analysis.error_rate / claims / max(1, math.comb(methods, 2))
    rule = rule_of_sum([utility_rule(analysis)] * 2, [1, -1])

    def decided(n: int) -> bool:
        luck = ndtri(POWER) * spread.sd / math.sqrt(n)
        return expected_margin(n, rule, spread, each) + luck < spread.mean

    return _fewest(decided)


def expected_margin(n: Any, rule: Rule, spread: Spread, error_rate: float) -> Any:
    """The distance from a mean down to its lower bound, for one sample size or an array."""
    span, room = rule.high - rule.low, spread.mean - rule.low
    n = np.asarray(n, dtype=float)
    if rule.kind in ("betting", "anytime"):
        scaled = Spread(room / span, spread.sd / span)
        margin = span * _betting_margin(n, scaled, error_rate, rule.kind == "anytime")
    elif rule.kind == "hoeffding":
        margin = hoeffding_radius(n, span, error_rate)
    elif rule.kind == "subgaussian":
        margin = subgaussian_radius(n, rule.variance_proxy, error_rate)
    elif rule.kind == "bernstein":
        margin = np.where(n < 2, room, bernstein_radius(n.clip(2), spread.sd, span, error_rate))
    else:
        margin = np.where(n < 2, room, t_radius(n.clip(2), spread.sd, error_rate))
    return np.minimum(margin, room)


# The bets are averaged over slices of a run, finest at its start, where they change fastest.
_SLICES = np.linspace(0, 1, 17) ** 3
_PROGRESS, _WIDTHS = (_SLICES[1:] + _SLICES[:-1]) / 2, np.diff(_SLICES)


def _betting_margin(n: np.ndarray, spread: Spread, error_rate: float, anytime: bool) -> Any:
    """Solves for the margin at which the expected log capital, to second order, refutes a mean."""
    threshold, variance = math.log(2 / error_rate), spread.sd**2
    t = 1 + n[..., None] * _PROGRESS
    horizon = t * np.log1p(t) if anytime else n[..., None]
    prior = 0.25 + (spread.mean - 0.5) ** 2 / 2
    bets = np.sqrt(2 * threshold / (horizon * (variance * (t - 1) + prior) / t))
    margin = spread.mean * threshold / (threshold + MAX_LOSS * n)
    for _ in range(3):
        limit = MAX_LOSS / np.maximum(spread.mean - margin, 1e-9)
        stakes = np.minimum(bets, limit[..., None])
        first, second = stakes @ _WIDTHS, stakes**2 @ _WIDTHS
        needed = (np.expm1(np.minimum(threshold / n, 30)) + second * variance / 2) / first
        # Half a step, since the stakes' limit moves against the margin.
        margin = np.minimum((margin + needed) / 2, spread.mean)
    return margin


def _fewest(enough: Callable[[int], bool]) -> int:
    return 2 + bisect_left(range(2, MAX_EPISODES), True, key=enough)
