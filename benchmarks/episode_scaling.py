"""Splits, checks and samples a table at two sizes. Fails unless time and memory grow linearly."""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from carbonbench.data.examples import Example
from carbonbench.data.split_settings import Split
from carbonbench.data.splits import Splitter
from carbonbench.episodes.feasibility import Feasibility
from carbonbench.episodes.sampler import Sampler
from carbonbench.episodes.settings import Sampling

FACTOR, EPISODES = 10, 1000
# A quadratic step would give 100. Sorting, and caches that no longer fit, give a little over 10.
LIMIT = 2 * FACTOR


def measure(rows: int) -> dict[str, float]:
    # Loads the libraries, so that they count for neither size.
    Splitter(Split()).pools([Example("a", "b")])
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Two rows share each group, so that units have to be found.
    examples = [
        Example(f"message {n * 7919 % rows} of a long table", f"c{n // 2 % 100}", group=f"{n // 2}")
        for n in range(rows)
    ]
    clock = [time.process_time()]
    pools = Splitter(Split()).pools(examples)
    clock.append(time.process_time())
    Feasibility(pools, Sampling()).check("test", 1)
    sampler = Sampler(pools["test"], Sampling(), seed=0)
    clock.append(time.process_time())
    for index in range(EPISODES):
        sampler.draw(index)
    return {
        "split, s": clock[1] - clock[0],
        "check and index, s": clock[2] - clock[1],
        f"{EPISODES} episodes, s": time.process_time() - clock[2],
        "peak memory, MB": (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024,
    }


def main(rows: int = 1_000_000) -> None:
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        small, large = fresh.map(measure, (rows // FACTOR, rows))
    print(f"{'rows':20}{rows // FACTOR:>12,}{rows:>12,}{'ratio':>8}")
    for name in small:
        print(f"{name:20}{small[name]:12.2f}{large[name]:12.2f}{large[name] / small[name]:8.1f}")
    if any(large[name] > LIMIT * small[name] for name in small):
        sys.exit(f"{FACTOR} times the rows cost more than {LIMIT} times as much.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
