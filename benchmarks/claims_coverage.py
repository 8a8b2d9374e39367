"""How often what `recommend` claims of a model holds for that model, on new rows of real text.

    python benchmarks/claims_coverage.py [--tables 200] [--first-seed 0] [--only TEXT]

Each table is read from a CSV, and divided into hold-outs as by `init --deploy`. The config with the
highest estimate is then fitted on all rows, and scored on the source's other rows. Exits with 1
if a case's interval holds that score in under 90% of tables, or its estimate is over 0.02 too high,
or if on clean tables it is over a third wider than the plain interval.
"""

import argparse
import csv
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import drawn_tables as tables
import numpy as np
from threadpoolctl import threadpool_limits

from carbonbench import Method, Predictions, Queries, Support
from carbonbench.analysis.deciding.classes import LEAST_RECALL, weak_classes
from carbonbench.analysis.deciding.evidence import AskedEpisode, RowEvidence, TaskAnswers
from carbonbench.data.loading import load
from carbonbench.data.settings import Dataset
from carbonbench.data.split_settings import Split
from carbonbench.data.splits import Splitter
from carbonbench.episodes.feasibility import Feasibility
from carbonbench.episodes.sampler import Sampler
from carbonbench.episodes.settings import Sampling
from carbonbench.families.registry import FAMILIES
from carbonbench.metering.ledger import Ledger
from carbonbench.methods.base import Context
from carbonbench.methods.linear_probe import LinearProbe
from carbonbench.methods.simpleshot import SimpleShot
from carbonbench.results.manifest import TaskInfo

EPISODES, ERROR_RATE, LEAST_COVERAGE, MOST_BIAS = 20, 0.05, 0.9, 0.02
MOST_WIDENING = 4 / 3
FAMILY = FAMILIES["classification"]


class Embedded(NamedTuple):
    """MiniLM, or some of its dimensions, from the cache."""

    dimensions: Any = slice(None)

    def embed(self, texts: list[str], unit: bool = True) -> np.ndarray:
        vectors = tables.source().vectors(texts)[:, self.dimensions]
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def built(cls: type[Method], backbone: Any, **knobs: Any) -> Method:
    method = cls()
    method.knobs, method.backbone = cls.Knobs(**knobs), backbone
    method.context = Context(FAMILY, "cpu", Ledger())
    return method


def starters() -> list[Method]:
    """The starter study's configs on MiniLM."""
    probes = [built(LinearProbe, Embedded(), C=100, class_weight=w) for w in ("none", "balanced")]
    return [built(SimpleShot, Embedded()), *probes]


def equals() -> list[Method]:
    """Thirty encoders that are about as good, but err on other rows: the most room for luck."""
    rng = np.random.default_rng(0)
    return [built(SimpleShot, Embedded(rng.choice(384, 32, replace=False))) for _ in range(30)]


@dataclass(frozen=True)
class Case:
    name: str
    draw: tables.Drawing
    methods: list[Method] = field(default_factory=starters)
    metrics: tuple[str, ...] = ("accuracy",)
    shots: Any = "all"


CASES = [
    Case("Clean", tables.at_random(200, 10)),
    Case("3 rows a class", tables.at_random(60, 20)),
    Case("30 configs", tables.at_random(150, 10), equals()),
    Case("Near-duplicates", tables.repeated(200, 10)),
    Case("Groups", tables.in_threads(200, 10)),
    Case("One dominant class", tables.dominated(240, 6), metrics=("accuracy", "macro_f1")),
    Case("Exactly 3 rows a class", tables.evenly(3, 20)),
    Case("Capped at a quarter", tables.dominated(480, 6), shots={"max": 90}),
]


class Outcome(NamedTuple):
    estimate: float
    low: float
    high: float
    plain: tuple[float, float, float]  # the same, with no allowance
    truth: float
    lost: int  # classes of which it gets under half of the new rows right
    named: int  # those of them that the answer names


def predicted(method: Method, support: Support, texts: list[str]) -> Predictions:
    return method.evaluate(Queries(texts), method.adapt(support, 0), 0)


def outcomes(case: Case, seed: int, path: Path) -> Iterator[Outcome]:
    """Of one table, for each metric."""
    table = case.draw(np.random.default_rng(seed))
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([table.columns, *zip(*table.columns.values(), strict=True)])
    data = load(Dataset(path=str(path)))
    pools, sampling = Splitter(Split(dev=0)).pools(data.examples), Sampling(shots=case.shots)
    feasibility = Feasibility(pools, sampling, seed)
    feasibility.check("test", EPISODES)
    episodes = list(map(Sampler(pools["test"], sampling, seed).draw, range(EPISODES)))
    trials = [AskedEpisode.of(own, str(own.index), "", own.as_seen()[0].labels) for own in episodes]
    methods = {(str(at), ""): method for at, method in enumerate(case.methods)}
    given = {
        (key, at): predicted(method, support, queries.inputs)
        for at, (support, queries) in enumerate(own.as_seen() for own in episodes)
        for key, method in methods.items()
    }
    known, rows = data.classes(), pools["test"]
    whole = Support([row.input for row in rows], [known.index(row.label) for row in rows], known)
    names = known + sorted(set(table.new_labels) - set(known))
    truth = np.array([names.index(label) for label in table.new_labels])
    facts = {"hold_outs": True, "untested": feasibility.untested, "distinct_rows": len(rows)}
    for metric in case.metrics:
        answers = TaskAnswers(TaskInfo(family="classification", utility=metric, **facts), trials)
        for (key, at), predictions in given.items():
            answers.add(key, at, predictions)
        evidence = RowEvidence([answers])
        claims = evidence.claims(methods, ERROR_RATE)
        best = max(claims, key=lambda key: claims[key].value)
        plain = evidence.design.utility(evidence.values(best))
        on_new = predicted(methods[best], whole, table.new_texts)
        recalls = np.bincount(truth, truth == on_new.labels) / np.bincount(truth)
        lost = {name for name, own in zip(known, recalls, strict=False) if own < LEAST_RECALL}
        yield Outcome(
            claims[best].value,
            claims[best].low,
            claims[best].high,
            (plain.value, *plain.of_utility(ERROR_RATE)),
            FAMILY.utility(metric, whole, truth.tolist(), on_new),
            len(lost),
            len(lost & {own.name for own in weak_classes(answers, best, ERROR_RATE)}),
        )


def judged(claims: Any, truth: np.ndarray) -> tuple[float, float, float]:
    """Coverage, bias and width, from each table's estimate and the ends of its interval."""
    estimate, low, high = np.array(claims).T
    return np.mean((low <= truth) & (truth <= high)), np.mean(estimate - truth), np.mean(high - low)


def report(name: str, found: tuple[Outcome, ...]) -> bool:
    """Prints a row. Returns whether the claims held."""
    truth = np.array([own.truth for own in found])
    claimed, plain = judged([o[:3] for o in found], truth), judged([o.plain for o in found], truth)
    cells = [name, f"{truth.mean():.3f}"]
    cells += ["{:.1%} | {:+.3f} | {:.3f}".format(*own) for own in (claimed, plain)]
    cells += [f"{sum(own.named for own in found):,} of {sum(own.lost for own in found):,}"]
    print(f"| {' | '.join(cells)} |", flush=True)
    is_narrow = name != "Clean" or claimed[2] <= MOST_WIDENING * plain[2]
    return claimed[0] >= LEAST_COVERAGE and claimed[1] <= MOST_BIAS and is_narrow


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", default="", help="the cases whose names hold this")
    options, held = parser.parse_args(), []
    seeds = range(options.first_seed, options.first_seed + options.tables)
    columns = ["Case", "On new rows", "Covered", "Bias", "Width"]
    columns += ["Plain: covered", "Bias", "Width", "Lost classes named"]
    print(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    with TemporaryDirectory() as folder, threadpool_limits(1):
        for case in (case for case in CASES if options.only in case.name):
            found = [list(outcomes(case, seed, Path(folder, "table.csv"))) for seed in seeds]
            for metric, own in zip(case.metrics, zip(*found, strict=True), strict=True):
                held.append(report(case.name + ", by macro-F1" * (metric == "macro_f1"), own))
    return not all(held)


if __name__ == "__main__":
    sys.exit(main())
