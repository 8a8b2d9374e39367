"""How many planted copies `group: auto` finds, what else it joins, and how its time grows."""

import argparse
import random
import sys
import time
import tracemalloc
from collections.abc import Callable

from carbonbench.core.text import comparable
from carbonbench.data.examples import Data, Example
from carbonbench.data.loading import load
from carbonbench.data.own.grouping import grouped
from carbonbench.data.settings import Dataset

# Linear growth gives 1, and quadratic growth 10.
MOST_GROWTH_A_ROW = 2
TABLES, ROWS, COPIES = 20, 470, 35


def greeted(text: str, rng: random.Random) -> str:
    before = rng.choice(["hi, ", "hello there, ", "good morning, ", ""])
    return before + text + rng.choice([" thanks", " thank you so much", " please help"])


def mistyped(text: str, rng: random.Random) -> str:
    at = rng.randrange(len(text) - 1)
    return text[:at] + text[at + 1] + text[at] + text[at + 2 :]


def shortened(text: str, rng: random.Random) -> str:
    words = text.split()
    words.pop(rng.randrange(len(words)))
    return " ".join(words) or text


EDITS: dict[str, Callable[[str, random.Random], str]] = {
    "Re:": lambda text, _: f"Re: {text}",
    "a greeting": greeted,
    "two letters swapped": mistyped,
    "a word dropped": shortened,
}


def groups_of(rows: list[Example]) -> list[str]:
    found = grouped(Data(rows), Dataset(path="table")).examples
    return [row.group or comparable(str(row.input)) for row in found]


def share_found(rows: list[Example], edit: str, count: int, rng: random.Random) -> float:
    copies = [row._replace(input=EDITS[edit](str(row.input), rng)) for row in rows[:count]]
    groups = groups_of(rows + copies)
    return sum(groups[at] == groups[len(rows) + at] for at in range(count)) / count


def small_tables(name: str, every: list[Example]) -> None:
    rng, shares = random.Random(0), dict.fromkeys(["joined in a clean table", *EDITS], 0.0)
    for _ in range(TABLES):
        classes = rng.sample(sorted({row.label for row in every}), 16)
        rows = rng.sample([row for row in every if row.label in classes], ROWS)
        shares["joined in a clean table"] += 1 - len(set(groups_of(rows))) / ROWS
        for edit in EDITS:
            shares[edit] += share_found(rows, edit, COPIES, rng)
    print(f"{name}:", ", ".join(f"{what} {total / TABLES:.1%}" for what, total in shares.items()))


def large_table(every: list[Example], count: int) -> float:
    """Two real texts a row, a fifth of the rows from one template, and a tenth of them copies."""
    rng, copies = random.Random(0), count // 10
    pairs = (rng.sample(every, 2) for _ in range(count * 7 // 10))
    rows = [one._replace(input=f"{one.input} {other.input}") for one, other in pairs]
    template = "This is an automatic message. Your order {} has left our warehouse. Do not reply."
    rows += [Example(template.format(number), "alert") for number in range(count // 5)]
    start = time.process_time()
    found = share_found(rows, "a greeting", copies, rng)
    seconds = time.process_time() - start
    tracemalloc.start()
    share_found(rows, "a greeting", copies, rng)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    print(f"{count:,} rows: {seconds:.1f} CPU-s, {peak:,.0f} MB, {found:.1%} of the copies found")
    return seconds / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    large, every = parser.parse_args().rows, []
    for name in ("banking77", "clinc150"):
        every += (rows := load(Dataset(path=name)).examples)
        small_tables(name, rows)
    small, big = (large_table(every, count) for count in (large // 10, large))
    print(f"Growth for each row: {big / small:.2f}")
    sys.exit(big / small > MOST_GROWTH_A_ROW)


if __name__ == "__main__":
    main()
