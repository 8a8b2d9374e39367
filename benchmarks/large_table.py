"""Loads, splits and samples tables of two sizes, each in a fresh process, to show linear growth."""

import argparse
import random
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from carbonbench.data.examples import content_hash
from carbonbench.data.loading import load
from carbonbench.data.settings import Dataset
from carbonbench.data.split_settings import Split
from carbonbench.data.splits import Splitter
from carbonbench.episodes.sampler import Sampler
from carbonbench.episodes.settings import Sampling

# Linear growth gives 1, and quadratic growth 10.
MOST_GROWTH_A_ROW = 2


def write_table(path: Path, rows: int) -> None:
    rng = random.Random(0)
    words = [f"{stem}{number}" for stem in ("card", "café") for number in range(2500)]
    with path.open("w", encoding="utf-8") as file:
        file.write("text,label\n")
        for row in range(rows):
            file.write(f"{' '.join(rng.choices(words, k=8))},class{row % 100}\n")


def peak_mb() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(path: Path, warm_up: Path) -> dict[str, float]:
    Splitter(Split()).pools(load(Dataset(path=str(warm_up))).examples)
    memory, marks = peak_mb(), [time.process_time()]
    examples = load(Dataset(path=str(path))).examples
    content_hash(examples)
    marks.append(time.process_time())
    pools = Splitter(Split()).pools(examples)
    marks.append(time.process_time())
    sampler = Sampler(pools["test"], Sampling(), seed=0)
    for index in range(1000):
        sampler.draw(index)
    marks.append(time.process_time())
    stages = ("load s", "split s", "1,000 episodes s")
    seconds = {stage: marks[i + 1] - marks[i] for i, stage in enumerate(stages)}
    return {**seconds, "total s": marks[-1] - marks[0], "added MB": peak_mb() - memory}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    large = parser.parse_args().rows
    results = []
    with tempfile.TemporaryDirectory() as folder:
        table, warm_up = Path(folder, "table.csv"), Path(folder, "warm-up.csv")
        write_table(warm_up, 200)
        for rows in (large // 10, large):
            write_table(table, rows)
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                results.append(process.submit(measure, table, warm_up).result())
            figures = ", ".join(f"{name} {value:,.1f}" for name, value in results[-1].items())
            print(f"{rows:,} rows, {table.stat().st_size / 1e6:.0f} MB: {figures}")
    growth = {name: results[1][name] / results[0][name] / 10 for name in ("total s", "added MB")}
    print("Growth for each row:", ", ".join(f"{name} {g:.2f}" for name, g in growth.items()))
    sys.exit(max(growth.values()) > MOST_GROWTH_A_ROW)


if __name__ == "__main__":
    main()
