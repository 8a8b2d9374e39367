"""What is known about a quantity before it is sampled, and the intervals that follow from it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy.special import stdtrit

from carbonbench.stats.settings import Analysis, CostSettings, IntervalKind

# Strongest first.
GUARANTEES = ("finite_sample", "approximate", "exploratory")
# The most counts at which a race can end, among which a bound for one count splits its error rate.
MAX_ROUNDS = 16


def weakest(guarantees: Iterable[str]) -> str:
    return max(guarantees, key=GUARANTEES.index, default=GUARANTEES[0])


@dataclass(frozen=True)
class Rule:
    """How a quantity is bounded. Its values lie in [low, high]."""

    kind: IntervalKind | Literal["exact"] = "betting"
    low: float = 0.0
    high: float = 1.0
    variance_proxy: float = 0.0
    # Time and energy, whose noise is shared within a job.
    timed: bool = False
    resamples: int = 2000
    seed: int = 0
    # What is added to the lower and the upper bound, where a disturbance may have moved the mean.
    leeway: tuple[float, float] = (0.0, 0.0)
    # The values decided how many there are, so a bound must hold wherever they could have ended.
    raced: bool = False

    @property
    def guarantee(self) -> str:
        if self.kind == "bootstrap":
            return "exploratory"
        return "approximate" if self.timed or self.kind == "t" else "finite_sample"


def utility_rule(analysis: Analysis, raced: bool = False) -> Rule:
    if raced:
        return Rule("anytime", raced=True)
    proxy = analysis.variance_proxy or 0.0
    return Rule(analysis.interval, 0.0, 1.0, proxy, False, analysis.resamples, analysis.seed)


def cost_rule(
    values: np.ndarray,
    analysis: Analysis,
    cost: CostSettings,
    exact: bool,
    timed: bool,
    raced: bool = False,
) -> Rule:
    """The rule of an exact cost, a capped one or any other."""
    base = replace(utility_rule(analysis, raced), timed=timed, variance_proxy=0.0)
    if exact:
        return replace(base, kind="exact", low=float(values[0]), high=float(values[0]))
    # Net energy is signed, and then a cap does not bound it.
    signed = bool(values.min() < 0)
    base = replace(base, low=-math.inf if signed else 0.0, high=cost.cap or math.inf)
    if cost.variance_proxy and not raced:
        return replace(base, variance_proxy=cost.variance_proxy)
    if cost.cap and not signed:
        return replace(base, variance_proxy=cost.cap**2 / 4)
    return replace(base, kind="t")


def rule_of_sum(rules: Sequence[Rule], weights: Sequence[float]) -> Rule:
    """The rule of a weighted sum of quantities, however they depend on each other."""
    terms = list(zip(weights, rules, strict=True))
    kinds = {rule.kind for rule in rules if rule.kind != "exact"}
    if raced := any(rule.raced for rule in rules):
        bounded = all(math.isfinite(rule.high - rule.low) for rule in rules)
        kinds = {"anytime" if bounded else "t" for _ in kinds}
    low = math.fsum(w * (rule.low if w > 0 else rule.high) for w, rule in terms)
    high = math.fsum(w * (rule.high if w > 0 else rule.low) for w, rule in terms)
    moves = [sorted(w * end for end in rule.leeway) for w, rule in terms]
    return replace(
        rules[0],
        leeway=(sum(down for down, _ in moves), sum(up for _, up in moves)),
        kind="t" if "t" in kinds else kinds.pop() if kinds else "exact",
        # Weights that sum to 1 but for rounding must leave a utility within [0, 1].
        low=float(f"{low:.15g}"),
        high=float(f"{high:.15g}"),
        variance_proxy=sum(abs(w) * math.sqrt(rule.variance_proxy) for w, rule in terms) ** 2,
        timed=any(rule.timed for rule in rules),
        raced=raced,
    )


# Each radius is that of a two-sided interval, and takes one sample size or an array of them.


def hoeffding_radius(n: Any, span: float, error_rate: float) -> Any:
    return span * np.sqrt(math.log(2 / error_rate) / (2 * n))


def subgaussian_radius(n: Any, variance_proxy: float, error_rate: float) -> Any:
    return np.sqrt(2 * variance_proxy * math.log(2 / error_rate) / n)


def bernstein_radius(n: Any, sd: float, span: float, error_rate: float) -> Any:
    log = math.log(4 / error_rate)
    return sd * np.sqrt(2 * log / n) + 7 * span * log / (3 * (n - 1))


def t_radius(n: Any, sd: float, error_rate: float) -> Any:
    return -stdtrit(n - 1, error_rate / 2) * sd / np.sqrt(n)
