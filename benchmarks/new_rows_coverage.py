"""How often the intervals of `recommend` hold a config's score on new rows.

    python benchmarks/new_rows_coverage.py [--runs 200] [--only TEXT]

A run labels a fresh file from a known population, draws episodes with the real sampler, and scores
two configs: class means on one half of the features, and on the other. The truth is their score
on fresh rows. Exits with 1 if an interval holds its truth in under 85% of runs. Only that of the
episodes' own models is excused, where rows a class are so few that `recommend` warns of it.
"""

import argparse
import sys
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from carbonbench.core.types import Predictions, Support
from carbonbench.data.items import Item
from carbonbench.episodes.sampler import Sampler
from carbonbench.episodes.settings import Sampling
from carbonbench.families.query_values import query_values
from carbonbench.families.registry import FAMILIES
from carbonbench.stats.new_rows import LEAST_ROWS_A_CLASS, Design
from carbonbench.stats.rules import t_radius

WIDTH, FRESH, ERROR_RATE, LEAST = 16, 16_000, 0.05, 0.85
FAMILY, HALVES = FAMILIES["classification"], (slice(0, WIDTH), slice(WIDTH, None))
HOLD_OUTS, FEW_SHOT = Sampling(queries="natural"), Sampling(small_classes="skip")


@dataclass(frozen=True)
class Case:
    name: str
    rows: int = 400
    classes: int = 20
    spread: float = 0.95  # of the classes' means, where the noise has 1
    weaker: float = 0.93  # the second config's spread, as a share of the first's
    skew: float = 0.7  # a class's share falls as its rank to this power
    group: int = 1  # rows that share a class and most of their noise
    episodes: int = 20
    utility: str = "accuracy"
    sampling: Sampling = HOLD_OUTS


CASES = [
    Case("400 rows, 20 classes"),
    Case("Two equal configs", weaker=1),
    Case("100 rows, 10 classes", rows=100, classes=10),
    Case("400 rows, 77 classes", classes=77, spread=1.15, skew=0.3),
    Case("Nearly perfect", spread=1.35),
    Case("100 groups of 4 rows", classes=10, group=4),
    Case("Macro-F1, 10 classes", classes=10, spread=0.85, utility="macro_f1"),
    Case("5-way 5-shot, 100 episodes", spread=0.7, skew=0, episodes=100, sampling=FEW_SHOT),
    Case("200 rows, 77 classes", rows=200, classes=77, spread=1.15, skew=0.3),
]


class Population:
    def __init__(self, case: Case, rng: np.random.Generator) -> None:
        self.case, self.rng = case, rng
        means = np.random.default_rng(0).normal(0, case.spread, (case.classes, WIDTH))
        self.means = np.hstack([means, case.weaker * means])
        shares = np.arange(1, case.classes + 1) ** -float(case.skew)
        self.shares = shares / shares.sum()

    def rows(self, count: int, group: int = 1, among: Any = None) -> tuple[Any, Any]:
        rng, groups = self.rng, count // group
        if among is None:
            labels = rng.choice(self.case.classes, groups, p=self.shares).repeat(group)
        else:
            labels = rng.choice(among, count)
        noise = rng.standard_normal((groups, 2 * WIDTH), np.float32).repeat(group, axis=0)
        if group > 1:
            noise = 0.8**0.5 * noise + 0.2**0.5 * rng.standard_normal(noise.shape)
        return self.means[labels] + noise, labels


def predict(x: Any, y: Any, queries: Any, half: slice) -> Any:
    classes, labels = np.unique(y, return_inverse=True)
    members = np.eye(len(classes))[labels]
    means = members.T @ x[:, half] / members.sum(axis=0)[:, None]
    return classes[(queries[:, half] @ means.T - (means**2).sum(axis=1) / 2).argmax(axis=1)]


def score(case: Case, truth: Any, labels: Any) -> float:
    if case.utility == "accuracy":
        return float(np.mean(truth == labels))
    return FAMILY.utility(case.utility, Support([], [], []), truth.tolist(), Predictions(labels))


def shared_out(case: Case, truth: Any, labels: Any) -> Any:
    if case.utility == "accuracy":
        return (truth == labels).astype(float)
    given = Predictions(labels.tolist())
    return np.array(query_values(FAMILY, case.utility, Support([], [], []), truth.tolist(), given))


def one_run(world: Population, seed: int) -> dict[str, float]:
    case = world.case
    x, y = world.rows(case.rows, case.group)
    pool = [Item(str(r), (r,), str(y[r]), "", r // case.group) for r in range(case.rows)]
    sampler, asked, values, on_new = Sampler(pool, case.sampling, seed), [], [], []
    for episode in map(sampler.draw, range(case.episodes)):
        shown, own = ([int(e.id) for e in side] for side in (episode.support, episode.queries))
        among = None if case.sampling.natural else np.unique(y[shown])
        new_x, new_y = world.rows(FRESH // case.episodes, among=among)
        both = np.vstack([x[own], new_x])
        labels = [predict(x[shown], y[shown], both, half) for half in HALVES]
        asked.append(own)
        values.append([shared_out(case, y[own], found[: len(own)]) for found in labels])
        on_new.append([score(case, new_y, found[len(own) :]) for found in labels])
    sizes, (a, b) = np.array(list(map(len, asked))), np.hstack(values)
    design = Design(
        np.unique(np.concatenate(asked) // case.group, return_inverse=True)[1],
        np.arange(case.episodes).repeat(sizes),
        np.zeros(sizes.sum(), int),
        (1 / sizes / case.episodes).repeat(sizes),
    )
    level, truth = design.utility(a), np.mean(on_new, axis=0)
    lone = len(sampler.hold_outs.kept_back) * case.group if sampler.hold_outs else 0
    low, high = level.of_utility(ERROR_RATE, lone / case.rows)
    least, most = design.gap(a, b).of_gap(ERROR_RATE)
    by_episode = t_radius(case.episodes, np.std([v[0].mean() for v in values], ddof=1), ERROR_RATE)
    found = {
        "Score": truth[0],
        "Half-width": (high - low) / 2,
        "By episode": abs(level.value - truth[0]) <= by_episode,
        "Episodes' models": low <= truth[0] <= high,
        "Their gap": least <= truth[0] - truth[1] <= most,
        "Called sure": least > 0 or most < 0,
    }
    if case.sampling.natural:
        new_x, new_y = world.rows(FRESH)
        final = [score(case, new_y, predict(x, y, new_x, half)) for half in HALVES]
        found |= {"Exported model": low <= final[0] <= high, "Its gain": final[0] - level.value}
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--only", default="", help="the cases whose names hold this")
    options, broken = parser.parse_args(), False
    columns = {"Score": ".3f", "Half-width": ".3f", "By episode": ".0%", "Episodes' models": ".0%"}
    columns |= {"Their gap": ".0%", "Exported model": ".0%", "Its gain": "+.3f"}
    columns |= {"Called sure": ".0%"}
    print(f"| Case | {' | '.join(columns)} |\n|{' --- |' * (len(columns) + 1)}")
    for number, case in enumerate(CASES):
        if options.only not in case.name:
            continue
        world, found = Population(case, np.random.default_rng(number + 1)), defaultdict(list)
        for seed in range(options.runs):
            for name, value in one_run(world, seed).items():
                found[name].append(value)
        means = {name: float(np.mean(values)) for name, values in found.items()}
        cells = (format(means[c], form) if c in means else "" for c, form in columns.items())
        print(f"| {case.name} | {' | '.join(cells)} |", flush=True)
        judged = ["Their gap", "Exported model"]
        judged += ["Episodes' models"] * (case.rows >= LEAST_ROWS_A_CLASS * case.classes)
        broken |= any(means[name] < LEAST for name in judged if name in means)
    return broken


if __name__ == "__main__":
    sys.exit(main())
