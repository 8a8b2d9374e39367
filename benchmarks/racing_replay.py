"""An estimate of what racing.py --full would find, which takes seconds in place of many hours.

    python benchmarks/racing_replay.py results/baselines

Each draw resamples the episodes that every config of a finished study ran, and races those. A
config's time is its mean CPU time in metered episodes, and nothing where it can look its embeddings
up. The harness is left out on both sides. Resampling takes the noise in the study's means for real
gaps, so near-ties are decided sooner than they would be.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from racing import CONFIG, ERROR_RATE, TOLERANCE, least_count

from carbonbench import Results
from carbonbench.stats.best import best_set
from carbonbench.stats.means import Mean
from carbonbench.stats.racing import Entrant, RaceRule, round_ends
from carbonbench.stats.rules import Rule
from carbonbench.stats.sweeps import Sweep


def seconds(points: pd.DataFrame, counts: np.ndarray | int) -> float:
    frozen = points.metered_episodes < points.episodes
    metered = np.where(frozen, np.minimum(counts, points.metered_episodes), counts)
    return float(metered @ points.cpu_seconds)


def replay(log: pd.DataFrame, points: pd.DataFrame, most: int, seed: int) -> tuple[float, float]:
    """The time of one task's race, and that of the least fixed count with its best set."""
    configs = pd.MultiIndex.from_frame(points[CONFIG])
    utility, flops = (
        log.pivot_table(column, "episode", CONFIG)[configs].dropna().to_numpy()
        for column in ("utility", "flops")
    )
    drawn = np.random.default_rng(seed).integers(len(flops), size=most)

    def observe(counts: list[int]) -> list[Entrant]:
        return [
            Entrant(Mean(utility[drawn[:n], k], Rule("anytime")), {"flops": flops[drawn[:n], k]})
            for k, n in enumerate(counts)
        ]

    counts = RaceRule(round_ends(most), TOLERANCE, ERROR_RATE).run([most] * len(points), observe)
    means = [entrant.utility for entrant in observe(counts)]
    members = best_set(Sweep(means, [[] for _ in means], width=0), ERROR_RATE).members
    raced = points.assign(possibly_best=np.isin(range(len(points)), members), max_loss=np.nan)
    fixed = least_count(pd.DataFrame(utility[drawn], columns=configs), raced)
    return seconds(points, np.array(counts)), seconds(points, fixed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", type=Path)
    parser.add_argument("--max", type=int, default=2000)
    parser.add_argument("--draws", type=int, default=5)
    arguments = parser.parse_args()
    results = Results(arguments.results)
    log, points = results.episodes.query("split == 'test'"), results.table("points")
    tasks = dict(list(points[points.possibly_best.notna()].groupby("task")))
    for seed in range(arguments.draws):
        race, fixed = np.sum(
            [
                replay(log[log.task == task], own, arguments.max, seed)
                for task, own in tasks.items()
            ],
            axis=0,
        )
        print(f"The race: {race:,.0f} s. The fixed count: {fixed:,.0f} s, {fixed / race:.2f}x.")


if __name__ == "__main__":
    main()
