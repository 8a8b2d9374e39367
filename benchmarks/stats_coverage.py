"""How often intervals hold the truth, and how often verdicts are false, on hard cases.

    python benchmarks/stats_coverage.py [--runs 1000] [--intervals betting bootstrap ...]
                                        [--cases WORD ...]

Each case is a large pool of episodes whose means and quantiles are therefore known exactly. A run
draws episodes from it. The first table is of scores and gaps, and the second of the set that holds
the best config, after a fixed count or a race. `--cases` keeps those whose names hold a word.
Exits with 1 if a finite-sample result breaks its promise.
"""

import argparse
import math
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import combinations

import numpy as np

from carbonbench.stats.best import best_set
from carbonbench.stats.frontier import standings
from carbonbench.stats.gaps import Pair
from carbonbench.stats.means import Mean
from carbonbench.stats.racing import Entrant, RaceRule, round_ends
from carbonbench.stats.ranks import holm, holm_p_values
from carbonbench.stats.rules import Rule, cost_rule, utility_rule
from carbonbench.stats.scores import UTILITY, Score
from carbonbench.stats.settings import Analysis, CostSettings
from carbonbench.stats.sweeps import Sweep
from carbonbench.stats.units import episode_order

POOL, BUDGET, SHARD_SIZE, QUANTILE, ERROR_RATE = 50_000, 10.0, 20, 0.1, 0.05
SCORES = (
    Score("acc_at_budget", (BUDGET,)),
    Score("auf_log", (1.0, 100.0)),
    Score("auf", (1.0, 100.0)),
    Score("hypervolume", (100.0,)),
    Score("cost_at_utility", (0.7,)),
    Score("quantile_at_budget", (BUDGET,)),
)
COLUMNS = ("Utility", "Cost", "Scores", "Gaps", "False wins", "Power")
# Rates of studies with a false claim, and then what the claims are worth.
ERRORS = ("Best missed", "Loss understated", "False wins", "p <= 0.05")
CONTEST_COLUMNS = (*ERRORS, "Set size", "Episodes")


@dataclass
class Case:
    """`methods` holds each config's (utilities, costs) over the pool."""

    episodes: int
    methods: list[list[tuple[np.ndarray, np.ndarray]]]
    cost: CostSettings = field(default_factory=lambda: CostSettings(exact=True))
    job_noise: float = 0.0
    grouped: bool = False
    caps: dict[tuple[int, int], int] = field(default_factory=dict)  # by method and config
    metered: int = POOL

    @cached_property
    def truth(self) -> list[dict[Score, float]]:
        rule, found = Rule(), []
        for configs in self.methods:
            means = [Mean(u, rule) for u, _ in configs], [[Mean(c, rule)] for _, c in configs]
            sweeps = sweeps_of(*means)
            found.append({score: sweeps[score].value(score) for score in SCORES})
        return found


def sweeps_of(utilities, costs):
    plain, robust = Sweep(utilities, costs), Sweep(utilities, costs, quantile=QUANTILE)
    return {score: robust if score.metric == "quantile_at_budget" else plain for score in SCORES}


def uniform_around(rng, mean, sd):
    noise = rng.uniform(-1, 1, POOL // 2)
    return mean + rng.permutation(np.concatenate([noise, -noise])) * sd * math.sqrt(3)


def fixed(cost):
    return np.full(POOL, cost)


def cases() -> dict[str, Case]:
    rng = np.random.default_rng(0)
    around = partial(uniform_around, rng)

    def tied_with(utilities):
        return [[(utilities, fixed(5.0))], [(around(utilities.mean(), 0.01), fixed(5.0))]]

    # The pool's first half is one domain, in which the first method does far better.
    by_domain = np.sort(np.where(np.arange(POOL) % 2, around(0.9, 0.05), around(0.3, 0.05)))[::-1]
    just_over = BUDGET + 2 / math.sqrt(100) / 8
    base = around(0.6, 0.1)
    hard = uniform_around(np.random.default_rng(2), 0.5, 0.2)
    return {
        "Skewed utilities": Case(30, tied_with(1 - rng.beta(0.15, 1.5, POOL))),
        "Rare failures": Case(50, tied_with(around(0.92, 0.02) * (rng.random(POOL) > 0.02))),
        "20 tied knobs against 1": Case(
            100,
            [[(around(0.7, 0.15), fixed(5.0)) for _ in range(count)] for count in (20, 1)],
        ),
        "Costs just over the budget": Case(
            100,
            [
                [
                    (around(0.6, 0.1), around(5, 1)),
                    *((around(0.8, 0.1), around(just_over, 2)) for _ in range(5)),
                ],
                [(around(0.6, 0.1), around(5, 1))],
            ],
            CostSettings(cap=20),
        ),
        "Log grouped by domain": Case(100, tied_with(by_domain), grouped=True),
        "Noise shared within jobs": Case(
            200,
            [[(around(0.8, 0.1), around(BUDGET + 0.01, 0.5))] for _ in range(2)],
            CostSettings(timed=True),
            job_noise=1.0,
        ),
        "Two tied groups of 3 methods": Case(
            100, [[(around(mean, 0.1), fixed(5.0))] for mean in [0.8] * 3 + [0.6] * 3]
        ),
        "Gap 0.1, sd 0.1": Case(
            200,
            [[(base + around(0.1, 0.1), around(5, 1))], [(base, around(5, 1))]],
            CostSettings(cap=20),
        ),
        "Unequal counts, tied on hard and easy episodes": Case(
            300,
            [
                [(hard + around(0, 0.02), around(5, 1)), (hard + around(0.1, 0.02), around(11, 1))],
                [(hard + around(0, 0.02), around(5, 1))],
            ],
            CostSettings(cap=20),
            caps={(0, 0): 40, (0, 1): 100},
            metered=30,
        ),
        "Unequal counts, rare failures": Case(
            300, tied_with(around(0.92, 0.02) * (rng.random(POOL) > 0.02)), caps={(0, 0): 50}
        ),
    }


def one_run(case: Case, analysis: Analysis, rng: np.random.Generator, scores) -> dict[tuple, bool]:
    """Each event of one study, by its column and, where there are several, its score."""
    drawn = rng.integers(POOL, size=case.episodes)
    # A confidence sequence takes episodes as they came, and makes no promise for a sorted log.
    anytime = analysis.interval == "anytime"
    drawn = np.sort(drawn) if case.grouped and not anytime else drawn
    order = episode_order(range(case.episodes), anytime)
    shards = (np.arange(case.episodes) // SHARD_SIZE)[order]
    exact, timed = bool(case.cost.exact), bool(case.cost.timed)

    def utility_mean(utilities, count):
        units = np.flatnonzero(order < count)
        return Mean(utilities[drawn[order]][units], utility_rule(analysis), units=units)

    def cost_mean(costs, count):
        values = costs[drawn[order]] + rng.normal(0, case.job_noise, shards.max() + 1)[shards]
        rule = cost_rule(values, analysis, case.cost, exact, timed)
        units = np.flatnonzero(order < min(count, case.metered))
        return Mean(values[units], rule, shards[units], units=units)

    sweeps = [
        sweeps_of(
            [utility_mean(u, case.caps.get((m, c), POOL)) for c, (u, _) in enumerate(configs)],
            [[cost_mean(x, case.caps.get((m, c), POOL))] for c, (_, x) in enumerate(configs)],
        )
        for m, configs in enumerate(case.methods)
    ]
    first, (utilities, costs) = sweeps[0][SCORES[0]], case.methods[0][0]
    events = {("Utility",): holds(first.means[0].interval(ERROR_RATE), utilities.mean())}
    if not exact:
        events["Cost",] = holds(first.cost_means[0][0].interval(ERROR_RATE), costs.mean())
    for score in scores:
        truth = [known[score] for known in case.truth]
        indices = list(combinations(range(len(sweeps)), 2))
        pairs = [Pair(sweeps[a][score], sweeps[b][score]) for a, b in indices]
        gaps = [truth[a] - truth[b] for a, b in indices]
        gaps = [0.0 if math.isnan(gap) or abs(gap) < 1e-9 else gap for gap in gaps]
        right = [np.sign(-gap if score.lower_wins else gap) for gap in gaps]
        verdicts = np.array(holm([partial(pair.verdict, score) for pair in pairs], ERROR_RATE))
        events["Scores", score] = holds(sweeps[0][score].interval(score, ERROR_RATE), truth[0])
        events["Gaps", score] = holds(pairs[0].interval(score, ERROR_RATE), gaps[0])
        events["False wins", score] = bool(((verdicts != 0) & (verdicts != right)).any())
        if score is SCORES[0] and any(right):
            events["Power",] = bool((verdicts == right)[np.nonzero(right)].all())
    events["False wins", "dominance"] = falsely_dominated(case, [own[SCORES[0]] for own in sweeps])
    # What the hashed order and the shard means are there to prevent.
    if case.grouped and not anytime:
        in_file_order = Mean(utilities[drawn], utility_rule(analysis))
        events["in file order",] = holds(in_file_order.interval(ERROR_RATE), utilities.mean())
    if timed:
        by_episode = Mean(first.cost_means[0][0].values, first.cost_means[0][0].rule)
        events["without shard means",] = holds(by_episode.interval(ERROR_RATE), costs.mean())
    return events


def falsely_dominated(case: Case, sweeps: list[Sweep]) -> bool:
    every = Sweep([m for s in sweeps for m in s.means], [c for s in sweeps for c in s.cost_means])
    configs = [config for own in case.methods for config in own]
    for (utilities, costs), standing in zip(configs, standings(every, ERROR_RATE), strict=True):
        if standing.certified and standing.dominated_by is not None:
            better, cheaper = configs[standing.dominated_by]
            leads = np.array([better.mean() - utilities.mean(), costs.mean() - cheaper.mean()])
            if leads.min() < -1e-9 or leads.max() < 1e-9:
                return True
    return False


def holds(interval: tuple[float, float], truth: float) -> bool:
    return interval[0] - 1e-9 <= truth <= interval[1] + 1e-9


def analysis_of(interval: str) -> Analysis:
    proxy = {"variance_proxy": 0.25} if interval == "subgaussian" else {}
    return Analysis(interval=interval, **proxy)


def simulate(case: Case, interval: str, runs: int, scores=SCORES) -> dict[str, float]:
    """The rate of each column. Of several scores, it is the worst one's."""
    analysis, rng = analysis_of(interval), np.random.default_rng(1)
    counts: dict[tuple, int] = defaultdict(int)
    for _ in range(runs):
        for event, happened in one_run(case, analysis, rng, scores).items():
            counts[event] += happened
    rates: dict[str, list[float]] = defaultdict(list)
    for (column, *_), count in counts.items():
        rates[column].append(count / runs)
    return {name: (max if name == "False wins" else min)(found) for name, found in rates.items()}


def guarantee(case: Case, interval: str) -> str:
    return Rule(interval, timed=bool(case.cost.timed)).guarantee


def keeps_promise(rates: dict[str, float]) -> bool:
    covered = all(rates.get(column, 1) >= 1 - ERROR_RATE for column in COLUMNS[:4])
    return covered and rates["False wins"] <= ERROR_RATE


@dataclass
class Contest:
    """Configs, each with its (utilities, costs) over the pool. The best is the first of equals.

    With a `tolerance` they race, up to their `counts`.
    """

    counts: list[int]
    configs: list[tuple[np.ndarray, np.ndarray]]
    tolerance: float | None = None
    budget: float = math.inf
    metered: int = 30

    @cached_property
    def truth(self) -> np.ndarray:
        return np.array([utilities.mean() for utilities, _ in self.configs]).round(9)

    @cached_property
    def best(self) -> int:
        fits = [costs.mean() <= self.budget for _, costs in self.configs]
        return int(np.where(fits, self.truth, -1).argmax())


def contests() -> dict[str, Contest]:
    rng = np.random.default_rng(0)
    around = partial(uniform_around, rng)
    hard = around(0, 0.05)

    def alike(*means, sd=0.15):
        return [(around(mean, sd) + hard, fixed(5.0)) for mean in means]

    def flaky(mean, share):
        """Ahead on nearly every episode, and 0 on the others."""
        utilities = around(0.9, 0.02) * (rng.permutation(POOL) >= share * POOL)
        return utilities * mean / utilities.mean(), fixed(5.0)

    near_ties = alike(0.6, *[0.599] * 7)
    rare = [(around(0.9, 0.02), fixed(5.0)), *(flaky(0.898, 0.02) for _ in range(3))]
    ladder = [(0.6, 9.9, 2), (0.599, 5, 1), (0.4, 1, 0.2), *[(0.8, 10.05, 2)] * 3]
    over = [(around(mean, 0.05) + hard, around(cost, sd)) for mean, cost, sd in ladder]
    return {
        "Near-ties": Contest([200] * 8, near_ties),
        "Near-ties, unequal counts": Contest([40, 400, 400, 100, 100, 40, 20, 400], near_ties),
        "Rivals with rare failures": Contest([60] * 4, rare),
        "Better configs just over the budget": Contest([200] * 6, over, budget=BUDGET),
        "One clear best of 15": Contest([60] * 15, alike(0.65, *[0.4] * 14, sd=0.06)),
        "Race of two equals, no tolerance": Contest([3000] * 2, alike(0.6, 0.6), 0.0),
        "Race of near-ties": Contest([3000] * 5, alike(0.6, 0.599, 0.599, 0.58, 0.4), 0.03),
        "Race with rare failures": Contest([3000] * 4, rare, 0.02),
        "Race with a cap and a budget": Contest([3000, 100, *[3000] * 4], over, 0.02, BUDGET),
    }


def one_contest(case: Contest, analysis: Analysis, rng: np.random.Generator) -> dict[str, float]:
    """A race is held with `analysis.interval`, and with the anytime bounds only under betting."""
    drawn = rng.integers(POOL, size=max(case.counts))
    raced = case.tolerance is not None and analysis.interval == "betting"
    rule, counts = utility_rule(analysis, raced), case.counts

    def observe(counts):
        return [
            Entrant(Mean(u[drawn[:n]], rule), {"cost": costs[drawn[: min(n, case.metered)]]})
            for (u, costs), n in zip(case.configs, counts, strict=True)
        ]

    def cost_mean(values):
        exact = not np.ptp(values)
        return Mean(values, cost_rule(values, analysis, CostSettings(cap=20), exact, False, raced))

    if case.tolerance is not None:
        counts = RaceRule(round_ends(len(drawn)), case.tolerance, ERROR_RATE).run(counts, observe)
    entrants = observe(counts)
    means = [entrant.utility for entrant in entrants]
    sweep = Sweep(means, [[cost_mean(entrant.costs["cost"])] for entrant in entrants])
    found = best_set(sweep, ERROR_RATE, (case.budget,) if case.budget < math.inf else None)
    lost = 0 if found.cheapest is None else case.truth[case.best] - case.truth[found.cheapest]
    # The best against each other one, as under `compare_to`.
    own, *others = (Sweep([mean], [[]], width=0) for mean in means)
    pairs = [Pair(own, other) for other in others]
    verdicts = np.array(holm([partial(pair.verdict, UTILITY) for pair in pairs], ERROR_RATE))
    margins = [partial(pair.margin, UTILITY) for pair in pairs]
    p_values = np.array(holm_p_values(margins, verdicts.tolist(), ERROR_RATE))
    right = np.sign(case.truth[0] - case.truth[1:])
    events = {
        "Best missed": case.best not in found.members,
        "Loss understated": lost > found.loss + 1e-9,
        "False wins": ((verdicts != 0) & (verdicts != right)).any(),
        "Set size": len(found.members),
        "Episodes": np.mean(counts),
    }
    if not right.all():
        events["p <= 0.05"] = (p_values[right == 0] <= 0.05).any()
        events["p <= 0.2"] = (p_values[right == 0] <= 0.2).any()
    return events


def simulate_contest(case: Contest, interval: str, runs: int) -> dict[str, float]:
    analysis, rng = analysis_of(interval), np.random.default_rng(1)
    studies = [one_contest(case, analysis, rng) for _ in range(runs)]
    return {name: float(np.mean([study[name] for study in studies])) for name in studies[0]}


def contest_table(chosen: dict[str, Contest], runs: int) -> list[str]:
    """Beside the default interval stands Student's t, to show that the cases can break one."""
    print(f"\n| Case (most episodes) | Interval | {' | '.join(CONTEST_COLUMNS)} |")
    print("| --- " * (2 + len(CONTEST_COLUMNS)) + "|")
    notes = []
    for name, case in chosen.items():
        for interval in ("betting", "t"):
            rates = simulate_contest(case, interval, runs)
            cells = [f"{rates[column]:.1%}" if column in rates else "" for column in ERRORS]
            cells += [f"{rates['Set size']:.1f}", f"{rates['Episodes']:.0f}"]
            print(f"| {name} ({max(case.counts)}) | {interval} | {' | '.join(cells)} |", flush=True)
            if "p <= 0.2" in rates:
                notes.append(f"{name}, {interval}, p <= 0.2: {rates['p <= 0.2']:.1%}")
            erring = max(rates.get(column, 0) for column in ERRORS) > ERROR_RATE
            if interval == "betting" and (erring or rates.get("p <= 0.2", 0) > 0.2):
                notes.append(f"MISSED: {name}")
    return notes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--intervals", nargs="+", default=["betting", "bootstrap"])
    parser.add_argument("--cases", nargs="+", default=[""], metavar="WORD")
    arguments, notes = parser.parse_args(), []

    def chosen(every):
        words = [word.lower() for word in arguments.cases]
        return {name: case for name, case in every.items() if any(w in name.lower() for w in words)}

    print(f"| Case (episodes) | Interval | Guarantee | {' | '.join(COLUMNS)} |")
    print("| --- " * (3 + len(COLUMNS)) + "|")
    for name, case in chosen(cases()).items():
        for interval in arguments.intervals:
            rates, label = simulate(case, interval, arguments.runs), guarantee(case, interval)
            cells = [f"{rates[column]:.1%}" if column in rates else "" for column in COLUMNS]
            cells = [f"{name} ({case.episodes})", interval, label, *cells]
            print(f"| {' | '.join(cells)} |", flush=True)
            notes += [f"{name}, {interval} {k}: {rates[k]:.1%}" for k in rates if k not in COLUMNS]
            weak = interval == "betting" and name.startswith("Gap") and rates["Power"] < 0.9
            if weak or (label == "finite_sample" and not keeps_promise(rates)):
                notes.append(f"MISSED: {name}, {interval}")
    notes += contest_table(chosen(contests()), arguments.runs)
    print("", *notes, sep="\n")
    return any(note.startswith("MISSED") for note in notes)


if __name__ == "__main__":
    sys.exit(main())
