"""Time and memory of every table for 50 configs, as the episodes grow.

    python benchmarks/stats_speed.py [--episodes 5000 10000 20000]

Each timing is the workflow's whole statistics job in a fresh process, on one thread: imports,
reading and checking the log, and writing the tables. The peer is scipy's bootstrap, asked only for
the 50 intervals of mean utility.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import bootstrap

from carbonbench.results.manifest import Manifest

CONFIGS, SHARD_SIZE, PEER_RESAMPLES = 50, 100, 1000
ANALYSIS = {
    "costs": {
        "joules": {"budgets": [1, 10, 100], "range": [0.1, 1000]},
        "tokens": {"budgets": [500, 2000], "range": [100, 10000], "cap": 20000},
    },
    "targets": [0.7, 0.8],
}
JOB = """
import resource, sys
from pathlib import Path
from carbonbench.report.stages import statistics
statistics(Path(sys.argv[1]))
status = Path("/proc/self/status")
# On Linux, ru_maxrss would include the memory of the process that started this one.
print(int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 if status.exists()
      else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def synthetic_log(methods: int, episodes: int, failure_rate: float) -> pd.DataFrame:
    """Utility rises with cost alike for all methods, so that many pairs are close."""
    rng = np.random.default_rng(0)
    difficulty, frames = rng.normal(0, 0.08, episodes), []
    for index, size in enumerate(rng.permutation(np.linspace(0, 1, CONFIGS))):
        mean = 0.65 + 0.2 * size + rng.normal(0, 0.005)
        joules = 0.2 * 1000**size * rng.lognormal(0, 0.2, episodes)
        columns = {
            "task": "synthetic",
            "method": f"method{index % methods}",
            "config": f"size={index // methods}",
            "knobs": json.dumps({"size": index // methods}),
            "episode": np.arange(episodes),
            "shard": np.arange(episodes) // SHARD_SIZE,
            "status": np.where(rng.random(episodes) < failure_rate, "timeout", "ok"),
            "utility": np.clip(mean + difficulty + rng.normal(0, 0.08, episodes), 0, 1),
            "joules": joules,
            "seconds": joules / 20 * rng.lognormal(0, 0.1, episodes),
            "tokens": rng.poisson(150 * 50**size, episodes),
            "params": 1000 * index,
        }
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)


def measure(log: pd.DataFrame) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        log.to_parquet(Path(folder, "episodes.parquet"))
        Manifest.model_validate({"name": "speed", "analysis": ANALYSIS}).write(Path(folder))
        environment = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        start = time.perf_counter()
        peak = subprocess.check_output([sys.executable, "-c", JOB, folder], env=environment)
        return time.perf_counter() - start, int(peak) / 1e6


def peer_seconds(log: pd.DataFrame) -> float:
    start = time.perf_counter()
    for utilities in log["utility"].to_numpy().reshape(CONFIGS, -1):
        options = {"n_resamples": PEER_RESAMPLES, "batch": 20, "method": "percentile", "rng": 0}
        bootstrap((utilities,), np.mean, **options)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--episodes", type=int, nargs="+", default=[5000, 10000, 20000])
    sizes = parser.parse_args().episodes
    largest = max(sizes)
    shapes = [(10, size, 0.0) for size in sizes]
    shapes += [(2, largest, 0.0), (50, largest, 0.0), (10, largest, 0.001)]
    peers = {size: peer_seconds(synthetic_log(10, size, 0.0)) for size in sizes}
    print("| Methods x configs | Episodes | Failures | Seconds | Peak MB | Time / scipy's |")
    print("| --- " * 6 + "|")
    for methods, episodes, failure_rate in shapes:
        seconds, megabytes = measure(synthetic_log(methods, episodes, failure_rate))
        print(
            f"| {methods} x {CONFIGS // methods} | {episodes:,} | {failure_rate:.1%} | "
            f"{seconds:.1f} | {megabytes:,.0f} | {seconds / peers[episodes]:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
