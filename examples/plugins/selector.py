"""A selector of retrieved items. Name it as `selector: "selector.py:Unlike"`."""

from carbonbench import Selector


class Unlike(Selector):
    """The candidate that is least like the support and those chosen."""

    def __init__(self, candidates):  # .vectors, .support, .similarity, .groups, .rho
        super().__init__(candidates)
        self.nearest = (candidates.vectors @ candidates.support.T).max(axis=1)
        candidates.declare(flops=2 * candidates.vectors.size * len(candidates.support))

    def gains(self):  # one number a candidate; the highest that the quotas allow is next
        return -self.nearest

    def add(self, index):  # optional
        vectors = self.candidates.vectors
        self.nearest = self.nearest.clip(min=vectors @ vectors[index])
        self.candidates.declare(flops=2 * vectors.size)
