"""Rows that are linked, directly or through other rows."""

from collections.abc import Hashable, Iterable, Sequence


def linked(*columns: Sequence[Hashable]) -> list[int]:
    """A number for each row, shared with those that have its value in any column, unless blank."""
    rows, firsts = [], []
    for column in columns:
        first_with: dict[Hashable, int] = {}
        for row, value in enumerate(column):
            if value != "" and (first := first_with.setdefault(value, row)) != row:
                rows.append(row)
                firsts.append(first)
    return connected(len(columns[0]), rows, firsts)


def connected(count: int, ones: Iterable[int], others: Iterable[int]) -> list[int]:
    """Each node's connected part, given the edges' ends. Parts are numbered as they first occur."""
    # SciPy has this, but its import would cost every data job more than most tables do.
    parents = list(range(count))

    def root(node: int) -> int:
        while parents[node] != node:
            parents[node] = node = parents[parents[node]]
        return node

    for one, other in zip(ones, others, strict=True):
        parents[root(one)] = root(other)
    numbers: dict[int, int] = {}
    return [numbers.setdefault(root(node), len(numbers)) for node in range(count)]
