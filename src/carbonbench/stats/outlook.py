"""What can be said of a comparison that is not decided. All of it is approximate."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain

import numpy as np

from carbonbench.stats.gaps import NOISE, Pair
from carbonbench.stats.means import Mean, aligned
from carbonbench.stats.planning import Spread, expected_margin
from carbonbench.stats.rules import Rule, rule_of_sum
from carbonbench.stats.scores import Score
from carbonbench.stats.sweeps import Sweep

# Multiples of the present episodes, up to about 10,000, that are tried in turn.
GROWTH = 1.2 ** np.arange(1, 52)
# The relative change in a cost by which a slope is measured.
NUDGE = 1e-6
_T = Rule("t", -math.inf, math.inf)


class Outlook:
    """For the comparisons of one score."""

    def __init__(self, score: Score) -> None:
        self.score = score
        self.shares = lru_cache(None)(lambda sweep: score.shares(sweep.costs, sweep.utilities))
        self._by_episode = lru_cache(None)(self._episode_scores)
        self._by_costs = lru_cache(None)(self._cost_effects)
        self._projected = lru_cache(None)(self._project)

    def of(self, pair: Pair, error_rate: float, holm_rate: float) -> tuple[float, float, float]:
        """The paired t interval, which takes each side's choice of configs as given, and the
        episodes that would decide the pair at `holm_rate` if all estimates stayed as they are."""
        gap, episodes = pair.gap(self.score), pair.episodes(self.score)
        low, high, sd = math.nan, math.nan, 1.0
        if self.score.lower_wins and math.isfinite(gap):
            a, b = (side.cost_means[self.shares(side).argmax()][0] for side in pair.sides(1))
            a, b = aligned([a, b])
            rule = replace(a.minus(b).rule, kind="t")
            low, high = Mean(a.values - b.values, rule, a.shards, a.blocks).interval(error_rate)
        elif not self.score.lower_wins and self.score.metric != "quantile_at_budget":
            low, high = -1.0, 1.0
            if episodes > 1:
                gaps = _less(self._by_episode(pair.a), self._by_episode(pair.b))
                effects = _less(self._by_costs(pair.a), self._by_costs(pair.b))
                sd = float(np.std(gaps[0].values, ddof=1)) if gaps else 0.0
                radius = _radius([*gaps, *effects], pair, self.score, error_rate)
                low, high = max(-1.0, gap - radius), min(1.0, gap + radius)
        return low, high, self._episodes_to_decide(pair, sd, episodes, holm_rate / pair.claims)

    def _episodes_to_decide(self, pair: Pair, sd: float, episodes: int, each: float) -> float:
        score, gap = self.score, pair.gap(self.score)
        if gap == 0 or math.isnan(gap):
            return math.inf
        leader, other = pair.sides(1 if (gap > 0) != score.lower_wins else -1)
        paired = score.paired
        worst = self._projected(leader, False, paired, each)
        best = self._projected(other, True, paired, each)
        if paired:
            rule = rule_of_sum([leader.means[0].rule] * 2, [1, -1])
            # On unequal counts, the paired gap is not the difference of the scores.
            worst = worst + abs(gap) - (leader.value(score) - other.value(score))
            worst = worst - expected_margin(episodes * GROWTH, rule, Spread(abs(gap), sd), each)
        decided = worst < best if score.lower_wins else worst > best
        if not decided.any():
            return math.inf
        needed = episodes * GROWTH[decided.argmax()]
        step = 10 ** max(0, math.floor(math.log10(needed)) - 1)
        return float(math.ceil(needed / step) * step)

    def _episode_scores(self, sweep: Sweep) -> list[Mean]:
        terms = zip(self.shares(sweep), sweep.means, strict=True)
        return _sum([(share / (1 - self.score.floor), mean) for share, mean in terms if share])

    def _cost_effects(self, sweep: Sweep) -> list[Mean]:
        """How each episode's costs move an area, to first order. They can outweigh its utility."""
        if self.score.at_a_budget or not sweep.means:
            return []
        count = sweep.costs.size
        nudged = sweep.costs * (1 + NUDGE * np.eye(count).reshape(count, *sweep.costs.shape))
        moves = self.score.of(nudged, np.tile(sweep.utilities, (count, 1))) - sweep.value(
            self.score
        )
        terms = zip(moves, chain(*sweep.cost_means), strict=True)
        return _sum([(m / NUDGE / cost.value, cost) for m, cost in terms if abs(m) > NOISE])

    def _project(self, sweep: Sweep, optimistic: bool, paired: bool, each: float) -> np.ndarray:
        """The score's bound at each larger size. A paired gap's utilities are bounded apart."""
        shrink = 1 / np.sqrt(GROWTH)[:, None]
        costs = sweep.costs + sweep.cost_leeway(optimistic)
        cost_margins = sweep.cost_bounds(optimistic, each) - costs
        # A cost that is metered on the first episodes alone gains nothing from more.
        rows = zip(sweep.means, sweep.cost_means, strict=True)
        grows = np.reshape([[c.size >= mean.size for c in row] for mean, row in rows], costs.shape)
        margins = 0 if paired else sweep.corner(optimistic, each).utilities - sweep.utilities
        return self.score.of(
            costs + cost_margins * np.where(grows, shrink[..., None], 1),
            sweep.utilities + margins * shrink,
        )


def _sum(terms: Sequence[tuple[float, Mean]]) -> list[Mean]:
    """Of weights times means, or none if there are no terms. Only its spread is read."""
    means = aligned([mean for _, mean in terms])
    values = sum(weight * mean.values for (weight, _), mean in zip(terms, means, strict=True))
    return [Mean(np.asarray(values), _T, value=0.0, units=mean.units) for mean in means[:1]]


def _less(a: list[Mean], b: list[Mean]) -> list[Mean]:
    return _sum([*((1.0, mean) for mean in a), *((-1.0, mean) for mean in b)])


def _radius(parts: list[Mean], pair: Pair, score: Score, error_rate: float) -> float:
    """Of the t interval, which is on shard means if time or energy moves the gaps.

    Where costs are known on fewer episodes than utilities, the two are taken as independent.
    """
    costs = [] if score.at_a_budget else chain(*pair.a.cost_means, *pair.b.cost_means)
    timed = next((cost for cost in costs if cost.rule.timed), None)
    if len(parts) > 1 and parts[0].sample == parts[1].sample:
        parts = _sum([(1.0, part) for part in parts])
    radii, rule = [], replace(_T, raced=any(m.rule.raced for m in pair.a.means + pair.b.means))
    for part in parts:
        mean, jobs = Mean(part.values, rule), timed and timed.take(part.units)
        if jobs and jobs.size == part.size:
            mean = Mean(part.values, replace(rule, timed=True), jobs.shards, jobs.blocks)
        radii.append(mean.upper(error_rate) - mean.value if mean.size else math.inf)
    return math.hypot(*radii)
