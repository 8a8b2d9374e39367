"""The configs that may be the best on new rows, and what taking one of them can lose.

Both claims hold if the truly best config is not underrated against any of the K - 1 others. So the
error rate is split over those alone, and not over all pairs (Gupta, 1965; Hsu, 1984).
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain

from carbonbench.analysis.deciding.evidence import RowEvidence
from carbonbench.analysis.reading.panels import Key
from carbonbench.stats.gaps import NOISE
from carbonbench.stats.new_rows import Estimate


class Gaps:
    """Between `count` configs."""

    def __init__(self, evidence: RowEvidence, count: int, error_rate: float) -> None:
        self._evidence, self._found = evidence, dict[tuple[Key, Key], Estimate]()
        # Of each two-sided interval, of which one side can harm the best.
        self.error_rate = error_rate * min(1.0, 2 / max(count - 1, 1))

    def between(self, a: Key, b: Key) -> Estimate:
        if (a, b) not in self._found:
            self._found[a, b] = gap = self._evidence.gap(a, b)
            self._found[b, a] = replace(gap, value=0.0 - gap.value)
        return self._found[a, b]

    def interval(self, a: Key, b: Key) -> tuple[float, float]:
        return self.between(a, b).of_gap(self.error_rate)

    def leader(self, keys: Sequence[Key]) -> Key | None:
        """The first that trails no other on the episodes that both ran, or else the first.

        A config that ran few episodes may owe its mean to easy ones.
        """
        ahead = (a for a in keys if all(self.between(a, b).value > -NOISE for b in keys if b != a))
        return next(chain(ahead, keys), None)

    def unbeaten(self, keys: Sequence[Key], rivals: Sequence[Key]) -> list[Key]:
        """Those that no rival surely beats. It is quickest with the best rivals first."""
        return [
            key
            for key in keys
            if not any(self.interval(rival, key)[0] > 0 for rival in rivals if rival != key)
        ]

    def most_lost(self, key: Key, best: Collection[Key]) -> float:
        return max([0.0, *(self.interval(other, key)[1] for other in best if other != key)])
