"""Racing config/studies/baselines.yaml, beside the fixed count that gives the same best set.

    python benchmarks/racing.py [--methods NAME ...] [--tasks NAME ...] [--max N] [--full]

Times are the CPU time of the whole command, on one thread. The whole study (`--full`) takes many
hours, so the default is a reduced form: three frozen configs on the task `banking`.
It has no dear config to drop, so it shows what the rounds cost. `--methods` can add `icl`.

The fixed count is found with hindsight, which favours it. For each task it is the least at which
the default interval rules out every config that the race did.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from many_episodes import measured
from ruamel.yaml import YAML

from carbonbench import Results
from carbonbench.stats.best import best_set
from carbonbench.stats.means import Mean
from carbonbench.stats.rules import Rule
from carbonbench.stats.sweeps import Sweep
from carbonbench.stats.units import episode_order

STUDY = Path(__file__).parents[1] / "config" / "studies" / "baselines.yaml"
FROZEN = ["ngrams", "simpleshot", "linear_probe"]
TOLERANCE, ERROR_RATE, COUNT_STEP, FLOOR = 0.01, 0.05, 20, 2


def part_of(study: dict, methods: list[str], tasks: list[str]) -> dict:
    entries = {name: dict(study["methods"][name] or {}) for name in methods}
    for entry in entries.values():
        entry["tasks"] = [task for task in entry.get("tasks", tasks) if task in tasks]
    ablations = [own for own in study["analysis"]["ablations"] if own["method"] in methods]
    return study | {
        "tasks": {name: study["tasks"][name] for name in tasks},
        "methods": entries,
        "analysis": study["analysis"] | {"ablations": ablations},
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


def least_count(utilities, allowed: set) -> int | None:
    """`utilities` has a row an episode, and a column a ranked config."""
    for count in [*range(COUNT_STEP, len(utilities), COUNT_STEP), len(utilities)]:
        ordered = utilities.to_numpy()[episode_order(range(count))]
        means = [Mean(np.ascontiguousarray(column), Rule()) for column in ordered.T]
        found = best_set(Sweep(means, [[] for _ in means], width=0), ERROR_RATE)
        if set(utilities.columns[found.members]) <= allowed:
            return count
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--methods", nargs="+", default=FROZEN)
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
        points = results.table("points")
        print(points[["task", "method", "config", "episodes", "utility", "possibly_best"]])
        print(f"The race: {racing:.0f} s, {points.episodes.sum():,} config-episodes.", flush=True)
        longest = {
            task: int(count) for task, count in points.groupby("task").episodes.max().items()
        }
        fixed, results = run(root / "longest", study, longest)
        print(f"Every config as far as the race went, {longest}: {fixed:.0f} s.", flush=True)
        log, counts = results.episodes, {}
        log = log[(log.split == "test") & ~log.method.isin(unranked)]
        for task, own in points[points.possibly_best.eq(True)].groupby("task"):
            table = log[log.task == task].pivot_table("utility", "episode", ["method", "config"])
            least = least_count(table, set(zip(own.method, own.config, strict=True)))
            counts[task] = least or longest[task]
            if not least:
                print(f"On {task} that still rules out less, so the saving is understated.")
        if counts != longest:
            fixed, _ = run(root / "least", study, counts)
    print(f"The least fixed counts with that best set, {counts}: {fixed:.0f} s.")
    print(f"That is {fixed / racing:.2f}x the race's CPU time (at least {FLOOR}x).")
    return int(fixed < FLOOR * racing)


if __name__ == "__main__":
    sys.exit(main())
