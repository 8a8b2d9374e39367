"""A table's rows, as its builder gives them."""

from collections.abc import Iterable
from operator import itemgetter
from typing import Any

from carbonbench.stats.means import Mean
from carbonbench.stats.settings import Analysis

# By column. A study's costs name some of them, so their types are in the table's declaration.
Row = dict[str, Any]
Tables = dict[str, list[Row]]


def mean_columns(name: str, mean: Mean | None, analysis: Analysis) -> Row:
    values = (mean.value, *mean.interval(analysis.error_rate)) if mean else (None, None, None)
    return dict(zip((name, f"{name}_lo", f"{name}_hi"), values, strict=True))


def grouped(rows: Iterable[Row], *columns: str) -> dict[Any, list[Row]]:
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        groups.setdefault(itemgetter(*columns)(row), []).append(row)
    return groups
