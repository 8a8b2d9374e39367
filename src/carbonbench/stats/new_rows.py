"""Approximate intervals for a score on new rows, from episodes that ask the same rows many times.

A mean over episodes errs in two ways. The rows at hand are a sample, which only more rows mend.
The episodes are a sample of those rows, which more episodes mend. The two variances sum to the
two-way cluster-robust one (Cameron, Gelbach and Miller, 2011), by row and by episode.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

# Where rows are asked fewer times than this on average, their part cannot be told from the rest.
LEAST_REPEATS = 1.5
# Of rows or groups a class, and of mistakes in all. Both were set on drawn tables of real text.
ENOUGH_A_CLASS, ENOUGH_MISTAKES = 10, 20
# A plan is to decide with this chance, and may multiply the rows or episodes by up to this.
POWER, MOST_GROWTH = 0.8, 25
# The bound after a race is tightest at about 200 episodes, and little wider from 30 to 20,000.
RACE_PRIOR = 0.04


@dataclass(frozen=True)
class Estimate:
    value: float
    from_rows: float  # variances
    from_episodes: float
    clusters: int
    episodes: int
    from_fits: float = 0.0  # where it is to hold for one fit, and not for their mean
    raced: bool = False  # the episodes stopped where their results said so

    @property
    def variance(self) -> float:
        return self.from_rows + self.from_episodes + self.from_fits

    @property
    def effective_rows(self) -> float:
        """How many independent rows, each right or wrong, would tell as much."""
        most = self.value * (1 - self.value)
        return most / self.variance if self.variance and most > 0 else self.clusters

    def drawn_from(self, rows: int) -> "Estimate":
        """Until rows repeat, their variance passes for the episodes'. No episode removes that of a
        table of this many."""
        if self.from_rows or not rows:
            return self
        kept = self.from_episodes * min(self.clusters / rows, 1.0)
        return replace(self, from_rows=kept, from_episodes=self.from_episodes - kept)

    def critical(self, error_rate: float) -> float:
        """Student's quantile, with Satterthwaite's degrees of freedom."""
        if self.clusters < 2:
            return math.inf
        by_row, of_episodes = self.clusters - 1, self.from_episodes + self.from_fits
        spread = self.from_rows**2 / by_row + of_episodes**2 / (self.episodes - 1 or by_row)
        freedom = self.variance**2 / spread if spread else by_row
        return -float(stdtrit(freedom, error_rate / 2)) * self.widening(error_rate)

    def widening(self, error_rate: float) -> float:
        """After a race, the episodes' part has the radius of Robbins's normal mixture, which is an
        asymptotic confidence sequence (Waudby-Smith and others, 2024). No race chose the rows."""
        if not (self.raced and self.variance):
            return 1.0
        seen = self.episodes * RACE_PRIOR
        squared = (1 + 1 / seen) * math.log((1 + seen) / error_rate**2) / ndtri(error_rate / 2) ** 2
        return math.sqrt(1 + (squared - 1) * self.from_episodes / self.variance)

    def of_utility(self, error_rate: float) -> tuple[float, float]:
        """Wilson's interval at the effective number of rows, which holds up near 0 and 1."""
        mean, z = min(max(self.value, 0.0), 1.0), self.critical(error_rate)
        if z == math.inf:
            return 0.0, 1.0
        most = mean * (1 - mean)
        pull = z * z / self.effective_rows
        centre, radius = mean + pull / 2, math.sqrt(pull * most + pull * pull / 4)
        low, high = (centre - radius) / (1 + pull), (centre + radius) / (1 + pull)
        return max(0.0, min(low, mean)), min(1.0, max(high, mean))

    def of_gap(self, error_rate: float) -> tuple[float, float]:
        radius = self.critical(error_rate) * math.sqrt(self.variance)
        return max(-1.0, self.value - radius), min(1.0, self.value + radius)


@dataclass(frozen=True, eq=False)
class Design:
    """For each query of each episode: its row or group, its episode, its task and its weight.

    The first three are numbered from 0 without gaps, and the weights sum to 1.
    """

    clusters: np.ndarray
    episodes: np.ndarray
    tasks: np.ndarray
    weights: np.ndarray
    raced: bool = False
    same_rows: bool = False  # Further episodes would ask these rows again, as of a fixed test set.

    def utility(self, values: np.ndarray) -> Estimate:
        effects = self._effects(values)
        by_row, by_episode, by_both = (
            float(np.sum(np.bincount(groups, effects) ** 2))
            for groups in (self.clusters, self.episodes, self._cells)
        )
        clusters, episodes = int(self.clusters.max()) + 1, int(self.episodes.max()) + 1
        if episodes == 1:
            from_rows, from_episodes = by_row * clusters / max(clusters - 1, 1), 0.0
        else:
            # What one row's results in different episodes have in common.
            from_rows = max(by_row - by_both, 0.0) * episodes / (episodes - 1)
            from_episodes = by_episode * episodes / (episodes - 1)
        if not self._repeats_rows:
            from_rows, from_episodes = 0.0, from_rows + from_episodes
        value = float(values[0] + self.weights @ (values - values[0]))
        return Estimate(value, from_rows, from_episodes, clusters, episodes, raced=self.raced)

    def gap(self, a: np.ndarray, b: np.ndarray) -> Estimate:
        """As if one more row had divided them, lest a few that all fall one way look certain."""
        differences = a - b
        found = self.utility(differences)
        unseen = ((float(np.abs(differences).max()) or 1.0) / found.clusters) ** 2
        if self._repeats_rows:
            return replace(found, from_rows=found.from_rows + unseen)
        return replace(found, from_episodes=found.from_episodes + unseen)

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """How far each row or group moves the mean."""
        return np.bincount(self.clusters, self._effects(values))

    def by_episode(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.episodes, self._effects(values))

    def of_one_fit(self, values: np.ndarray, classes: int) -> Estimate:
        """For one model, and not the mean of the episodes' models."""
        found = replace(self.utility(values), from_fits=self._between_fits(values))
        # Asking a row again evens out the fits' mistakes, which one fit cannot.
        from_rows = max(found.from_rows, self._asking_once(values) - found.from_episodes)
        found = replace(found, from_rows=from_rows)
        # Each row is also learned from. In a small class, that ties the others' results to it.
        tied = max(classes / found.clusters - 1 / ENOUGH_A_CLASS, 0.0)
        return replace(found, from_rows=from_rows + tied * found.variance)

    def _asking_once(self, values: np.ndarray) -> float:
        """The variance of the mean, if each row were asked once.

        A few mistakes cannot show how far a group's rows err together. So the fewer there are,
        the nearer this is to the variance where they always do.
        """
        effects, sizes = self._effects(values), np.bincount(self._cells)
        times, squares = len(sizes) / (self.clusters.max() + 1), effects**2
        if not (as_seen := np.sum(np.bincount(self._cells, effects) ** 2)):
            return 0.0
        together = sizes @ np.bincount(self._cells, squares)
        mistakes = squares.sum() ** 2 / (squares @ squares) / times
        doubt = ENOUGH_MISTAKES / (ENOUGH_MISTAKES + mistakes)
        return float(times * as_seen * (together / as_seen) ** doubt)

    def _between_fits(self, values: np.ndarray) -> float:
        """The variance of the episodes' models: how far they differ, beyond their queries' luck.

        Each result is set against the same row's in other episodes, which removes most of that.
        """
        sums, counts = np.bincount(self._cells, values), np.bincount(self._cells)
        firsts = np.unique(self._cells, return_index=True)[1]
        rows, episodes = self.clusters[firsts], self.episodes[firsts]
        other_sums, others = (np.bincount(rows, own)[rows] - own for own in (sums, counts))
        gaps = sums - counts * (other_sums + values.mean()) / (others + 1)
        gaps -= counts * gaps.sum() / counts.sum()
        # What the gaps of different rows in one episode have in common.
        common, pairs = (
            np.sum(np.bincount(episodes, own) ** 2) - np.sum(own**2) for own in (gaps, counts)
        )
        fits = int(episodes.max()) + 1
        return max(float(common / pairs), 0.0) * fits / (fits - 1) if pairs and fits > 1 else 0.0

    def _effects(self, values: np.ndarray) -> np.ndarray:
        shares = np.bincount(self.tasks, self.weights)
        shifted = values - values[0]  # so that a constant has no variance from rounding
        means = np.bincount(self.tasks, self.weights * shifted) / shares
        return self.weights * (shifted - means[self.tasks])

    @cached_property
    def _cells(self) -> np.ndarray:
        pairs = self.clusters.astype(np.int64) * (self.episodes.max() + 1) + self.episodes
        return np.unique(pairs, return_inverse=True)[1]

    @cached_property
    def _repeats_rows(self) -> bool:
        repeats = self._cells.max() + 1 >= LEAST_REPEATS * (self.clusters.max() + 1)
        return self.same_rows or bool(repeats)


class Growth(NamedTuple):
    of: Literal["episodes", "rows"]
    factor: float


def growth_to_decide(found: Estimate, margin: float, error_rate: float) -> Growth | None:
    """What would keep an interval clear of a point at `margin` from it, if that is the truth.

    More rows shrink both variances, given as many more queries. None if neither would do.
    """
    factors = np.geomspace(1.1, MOST_GROWTH, 200)
    z, luck = -ndtri(error_rate / 2) * found.widening(error_rate), ndtri(POWER)
    plans: list[tuple[Literal["episodes", "rows"], float]] = [("episodes", found.from_episodes)]
    plans += [("rows", found.from_rows + found.from_episodes)] * bool(found.from_rows)
    for what, shrinking in plans:
        left = found.variance - shrinking + shrinking / factors
        # What is added also moves the estimate.
        moves = np.sqrt(shrinking * (factors - 1)) / factors
        if (enough := z * np.sqrt(left) + luck * moves < margin).any():
            return Growth(what, float(factors[enough.argmax()]))
    return None
