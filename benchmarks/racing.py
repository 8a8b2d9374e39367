"""Racing config/studies/baselines.yaml, beside the fixed count that gives the same best set.

    python benchmarks/racing.py [--methods NAME ...] [--tasks NAME ...] [--max N] [--full]

Times are the CPU time of the whole command, on one thread. The whole study (`--full`) takes many
hours. So by default it takes the task `banking` and the first config of each of six entries: the
four frozen ones, one that tunes and one that prompts.

Two fixed counts are found with hindsight, which favours them, by the default interval on the race's
own episodes. The first is the least that rules out every config that the race did, and is run.
The second also bounds the loss of taking the cheapest as tightly as the race did. It would take
hours, so its time is the first's plus the metered time of the further episodes.
It exits with 1 unless the first takes twice the race's time.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from many_episodes import measured
from ruamel.yaml import YAML

from carbonbench import Results
from carbonbench.stats.best import best_set
from carbonbench.stats.means import Mean
from carbonbench.stats.rules import Rule
from carbonbench.stats.sweeps import Sweep
from carbonbench.stats.units import episode_order

STUDY = Path(__file__).parents[1] / "config" / "studies" / "baselines.yaml"
ENTRIES = ["ngrams", "simpleshot", "linear_probe", "ridge", "lora", "icl"]
CONFIG = ["method", "config"]
SHOWN = ["task", *CONFIG, "episodes", "utility", "possibly_best", "max_loss"]
TOLERANCE, ERROR_RATE, COUNT_STEP, FLOOR = 0.01, 0.05, 20, 2


def part_of(study: dict, methods: list[str], tasks: list[str]) -> dict:
    entries = {name: dict(study["methods"][name] or {}) for name in methods}
    for entry in entries.values():
        entry["tasks"] = [task for task in entry.get("tasks", tasks) if task in tasks]
        entry |= {knob: values[0] for knob, values in entry.pop("grid", {}).items()}
    return study | {
        "tasks": {name: study["tasks"][name] for name in tasks},
        "methods": entries,
        "analysis": study["analysis"] | {"ablations": []},
    }


def run(folder: Path, study: dict, episodes: dict) -> tuple[float, Results]:
    """In a new folder, so that nothing is reused. No method keeps a cap of its own."""
    tasks = {name: task | {"episodes": episodes[name]} for name, task in study["tasks"].items()}
    methods = {
        name: {key: value for key, value in (entry or {}).items() if key != "episodes"}
        for name, entry in study["methods"].items()
    }
    study = study | {"name": "study", "tasks": tasks, "methods": methods}
    study |= {"protocol": study.get("protocol", {}) | {"threads": 1}, "hardware": {"device": "cpu"}}
    folder.mkdir()
    (folder / "study.yaml").write_text(json.dumps(study))
    usage = measured([sys.executable, "-m", "carbonbench.cli", "run", "study.yaml"], folder)
    return usage.seconds, Results(folder / "results" / "study")


def least_count(table: pd.DataFrame, points: pd.DataFrame, loss: float = 1.0) -> int:
    """Of one task's utilities, by episode and config. One that has stopped is in no one's way."""
    for count in range(COUNT_STEP, len(table), COUNT_STEP):
        going = table.iloc[episode_order(range(count))].dropna(axis="columns")
        raced = points.set_index(CONFIG).loc[going.columns]
        means = [Mean(np.ascontiguousarray(column), Rule()) for column in going.to_numpy().T]
        sweep = Sweep(means, [[] for _ in means], width=0)
        found = best_set(sweep, ERROR_RATE, order=raced.max_loss.isna().tolist())
        if raced.possibly_best.iloc[found.members].all() and found.loss <= loss:
            return count
    return len(table)


def further_seconds(points: pd.DataFrame, episodes: int) -> float:
    """At least: it leaves out the harness, and the configs that look their embeddings up."""
    return episodes * points[points.metered_episodes == points.episodes].cpu_seconds.sum()


def counts_of(results: Results, unranked: list[str]) -> tuple[dict[str, int], dict[str, int]]:
    """By task, the least that give the race's best set, and its bound on the loss too."""
    log, points, same_set, same_loss = results.episodes, results.table("points"), {}, {}
    for task, own in log[(log.split == "test") & ~log.method.isin(unranked)].groupby("task"):
        raced, table = points[points.task == task], own.pivot_table("utility", "episode", CONFIG)
        same_set[task] = least_count(table, raced)
        same_loss[task] = least_count(table, raced, max(raced.max_loss.max(), TOLERANCE))
    return same_set, same_loss


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--methods", nargs="+", default=ENTRIES)
    parser.add_argument("--tasks", nargs="+", default=["banking"])
    parser.add_argument("--max", type=int, default=2000)
    parser.add_argument("--full", action="store_true")
    arguments, study = parser.parse_args(), YAML(typ="safe").load(STUDY)
    if not arguments.full:
        study = part_of(study, arguments.methods, arguments.tasks)
    print(f"Methods: {', '.join(study['methods'])}. Tasks: {', '.join(study['tasks'])}.")
    unranked = [name for name, own in study["methods"].items() if (own or {}).get("role")]
    race = {"max": arguments.max, "tolerance": TOLERANCE}
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        racing, results = run(root / "race", study, dict.fromkeys(study["tasks"], race))
        print(f"The race: {racing:.0f} s.\n{results.table('points')[SHOWN]}", flush=True)
        same_set, same_loss = counts_of(results, unranked)
        fixed, results = run(root / "fixed", study, same_set)
        points = results.table("points")
    print(f"The same best set, at {same_set}: {fixed:.0f} s, {fixed / racing:.2f}x the race.")
    print(points[SHOWN])
    misses_floor = fixed < FLOOR * racing
    for task, own in points.groupby("task"):
        fixed += further_seconds(own, same_loss.get(task, 0) - same_set.get(task, 0))
    print(f"The same loss too, at {same_loss}: {fixed:.0f} s or more, {fixed / racing:.2f}x.")
    return int(misses_floor)


if __name__ == "__main__":
    sys.exit(main())
