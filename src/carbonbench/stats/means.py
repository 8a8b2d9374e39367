"""Estimates whose bounds are computed on demand, once for each error rate.

An error rate is always that of the two-sided interval: each bound fails with half of it.
"""

import math
from bisect import bisect_right
from collections.abc import Hashable, Sequence
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import bdtr, xlog1py, xlogy

from carbonbench.stats.betting import betting_lower
from carbonbench.stats.rules import (
    MAX_ROUNDS,
    Rule,
    bernstein_radius,
    hoeffding_radius,
    rule_of_sum,
    subgaussian_radius,
    t_radius,
)

MIN_SHARDS = 5


class Mean:
    """The mean of one value an episode, with the episodes in `units.episode_order`.

    `shards` and `blocks` number each episode's job and its block of apportioned energy.
    `value` replaces the plain average where the episodes weigh unequally.
    `units` holds the rising places of these episodes among their task's; by default, the first.
    A mean of no episodes is NaN, and is bounded by its rule alone.
    """

    def __init__(
        self,
        values: np.ndarray,
        rule: Rule,
        shards: np.ndarray | None = None,
        blocks: np.ndarray | None = None,
        value: float | None = None,
        units: np.ndarray | None = None,
    ) -> None:
        self._values, self.rule, self.shards, self.blocks = values, rule, shards, blocks
        self.size = len(values)
        self._units = units if units is not None and units[-1:].sum() >= self.size > 0 else None
        if value is None:
            # A constant's mean is that constant, with no rounding to carry it over a budget.
            value = float(values[0] + (values - values[0]).mean()) if self.size else math.nan
        self.value = value
        self._bounds: dict[tuple[int, float], float] = {}
        self._differences: dict[Mean, Mean] = {}

    @property
    def values(self) -> np.ndarray:
        return self._values

    @property
    def units(self) -> np.ndarray:
        return np.arange(self.size) if self._units is None else self._units

    @cached_property
    def sample(self) -> Hashable:
        """Equal for means of the same episodes."""
        return self.size if self._units is None else self._units.astype(np.int64).tobytes()

    @property
    def guarantee(self) -> str:
        return self.rule.guarantee

    @property
    def random(self) -> bool:
        return self.rule.kind != "exact"

    def lower(self, error_rate: float) -> float:
        return self._bound(-1, error_rate)

    def upper(self, error_rate: float) -> float:
        return self._bound(1, error_rate)

    def interval(self, error_rate: float) -> tuple[float, float]:
        return self.lower(error_rate), self.upper(error_rate)

    def minus(self, other: "Mean") -> "Mean":
        """The mean of the per-episode differences, on the episodes that both have."""
        if other not in self._differences:
            self._differences[other] = self._less(other)
        return self._differences[other]

    def _less(self, other: "Mean") -> "Mean":
        return _Difference(self, other)

    def lead_over(self, other: "Mean") -> float:
        """The value of `minus`, which no bound of it is beyond."""
        return self.value - other.value if self.sample == other.sample else self.minus(other).value

    def take(self, places: np.ndarray) -> "Mean":
        """On those of these episodes that it has, with `places` as all the task's."""
        held = np.flatnonzero(np.isin(places, self.units))
        return self._subset(np.searchsorted(self.units, np.asarray(places)[held]), held)

    def _subset(self, indices: np.ndarray, units: np.ndarray) -> "Mean":
        shards, blocks = (None if g is None else g[indices] for g in (self.shards, self.blocks))
        return Mean(self.values[indices], self.rule, shards, blocks, units=units)

    @cached_property
    def by_shard(self) -> bool:
        if not self.rule.timed or self.shards is None:
            return False
        return int(np.count_nonzero(np.bincount(self.shards))) >= MIN_SHARDS

    @cached_property
    def replicates(self) -> np.ndarray:
        """Bootstrap means. Samples of one size share their draws, which keeps them paired."""
        if not self.random:
            return np.full(self.rule.resamples, self.value)
        values = self.values
        counts = _resample_counts(len(values), self.rule.resamples, self.rule.seed)
        shifts = counts @ (values - self.value).astype(np.float32)
        return self.value + shifts.astype(float) / len(values)

    def _bound(self, side: int, error_rate: float) -> float:
        if not self.size:
            return self.rule.high if side > 0 else self.rule.low
        if not self.random:
            return self.value
        if (side, error_rate) not in self._bounds:
            bound = self._unclipped(side, error_rate) + self.rule.leeway[side > 0]
            bound = min(max(bound, self.rule.low), self.rule.high)
            self._bounds[side, error_rate] = side * max(side * float(bound), side * self.value)
        return self._bounds[side, error_rate]

    def _unclipped(self, side: int, error_rate: float) -> float:
        rule, span = self.rule, self.rule.high - self.rule.low
        kind = rule.kind if self._clusters is None else "t"
        if kind in ("betting", "anytime"):
            edge = rule.high if side > 0 else rule.low
            scaled = np.subtract(edge, self.values, dtype=float)
            scaled *= side / span
            distance = betting_lower(scaled.clip(0, 1, out=scaled), error_rate, kind == "anytime")
            return edge - side * span * distance
        n, centre, sd = self._moments
        error_rate /= MAX_ROUNDS if rule.raced else 1
        if kind == "hoeffding":
            return centre + side * hoeffding_radius(n, span, error_rate)
        if kind == "subgaussian":
            return centre + side * subgaussian_radius(n, rule.variance_proxy, error_rate)
        if n < 2:
            return side * math.inf
        if kind == "bootstrap":
            return float(np.quantile(self.replicates, 0.5 + side * (1 - error_rate) / 2))
        if kind == "bernstein":
            return centre + side * bernstein_radius(n, sd, span, error_rate)
        return self.value if sd == 0 else centre + side * t_radius(n, sd, error_rate)

    @property
    def _clusters(self) -> np.ndarray | None:
        return self.shards if self.by_shard else self.blocks if self.rule.timed else None

    @cached_property
    def _moments(self) -> tuple[int, float, float]:
        """The count, mean and standard deviation of the independent units."""
        values = self.values
        n, centre, shifted = len(values), float(values.mean()), values - values[0]
        if self._clusters is None:
            return n, centre, float(shifted.std(ddof=1)) if n > 1 else math.nan
        sizes = np.bincount(self._clusters)
        if (count := int(np.count_nonzero(sizes))) < 2:
            return count, centre, math.nan
        # With the small-sample correction (CR2) for clusters of unequal size.
        totals = np.bincount(self._clusters, shifted - shifted.mean())
        return count, centre, math.sqrt(count * np.sum(totals**2 / (1 - sizes / n))) / n


class _Difference(Mean):
    """Holds no values: with one for each pair of configs, memory would grow with their square."""

    def __init__(self, a: Mean, b: Mean) -> None:
        self._terms = a, b
        a, b = aligned(self._terms)
        rule = rule_of_sum([a.rule, b.rule], [1, -1])
        blocks = b.blocks if a.blocks is None else a.blocks
        super().__init__(np.empty(0), rule, a.shards, blocks, a.value - b.value)
        self.size = a.size

    @property
    def values(self) -> np.ndarray:
        a, b = aligned(self._terms)
        return a.values - b.values

    @property
    def units(self) -> np.ndarray:
        return aligned(self._terms)[0].units

    @cached_property
    def sample(self) -> Hashable:
        return aligned(self._terms)[0].sample

    @cached_property
    def replicates(self) -> np.ndarray:
        a, b = aligned(self._terms)
        return a.replicates - b.replicates


def aligned(means: Sequence[Mean]) -> list[Mean]:
    """Each on the episodes that all of them have."""
    if len({mean.sample for mean in means}) < 2:
        return list(means)
    units = [mean.units for mean in means]
    common = np.bincount(np.concatenate(units)) == len(means)
    shared = np.flatnonzero(common)
    return [
        mean if mean.size == len(shared) else mean._subset(np.flatnonzero(common[own]), shared)
        for mean, own in zip(means, units, strict=True)
    ]


def weighted_sum(means: Sequence[Mean], weights: Sequence[float]) -> Mean:
    """The mean of a weighted sum that is formed for each episode that all the terms have."""
    means = aligned(means)
    terms = list(zip(weights, means, strict=True))
    return Mean(
        np.sum([weight * mean.values for weight, mean in terms], axis=0),
        rule_of_sum([mean.rule for mean in means], weights),
        next((mean.shards for mean in means if mean.shards is not None), None),
        next((mean.blocks for mean in means if mean.blocks is not None), None),
        math.fsum(weight * mean.value for weight, mean in terms),
        means[0].units,
    )


class Quantile:
    """The least value with a share `level` of episodes at or below it, bounded by their ranks."""

    def __init__(self, of: Mean, level: float) -> None:
        self._sorted, self._level, self._rule = np.sort(of.values), level, of.rule
        self.value = float(self._sorted[max(0, math.ceil(round(len(of.values) * level, 9)) - 1)])
        self._rank = _rank_at_any_time if of.rule.raced else _sure_rank
        # Plain order statistics hold for a sample size that was fixed beforehand.
        unfixed = of.rule.kind == "anytime" and not of.rule.raced
        self.guarantee = "approximate" if unfixed else "finite_sample"

    def lower(self, error_rate: float) -> float:
        rank = self._rank(len(self._sorted), self._level, error_rate)
        return min(self.value, float(self._sorted[rank - 1])) if rank else self._rule.low

    def upper(self, error_rate: float) -> float:
        rank = self._rank(len(self._sorted), 1 - self._level, error_rate)
        return max(self.value, float(self._sorted[-rank])) if rank else self._rule.high


@lru_cache(maxsize=1024)
def _sure_rank(n: int, level: float, error_rate: float) -> int:
    """The largest k for which the k-th least of n values is surely at most the quantile."""
    return bisect_right(range(n), error_rate / 2, key=lambda k: bdtr(k, n, level))


@lru_cache(maxsize=1024)
def _rank_at_any_time(n: int, level: float, error_rate: float) -> int:
    """`_sure_rank` for all n at once, by Ville's inequality on an average of likelihood ratios:
    of lower shares of values under the quantile, against the true one."""
    shares = level * (1 - 0.5 ** np.arange(8))

    def plausible(below: int) -> bool:
        above = xlog1py(n - below, (level - shares) / (1 - level))
        ratios = np.exp(np.minimum(xlogy(below, shares / level) + above, 700))
        return bool(ratios.mean() < 2 / error_rate)

    return bisect_right(range(n), False, key=plausible)


@lru_cache(maxsize=2)
def _resample_counts(n: int, resamples: int, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    counts = np.empty((resamples, n), np.float32)
    for row in counts:
        row[:] = np.bincount(rng.integers(n, size=n), minlength=n)
    return counts
