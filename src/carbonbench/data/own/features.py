"""A table's numeric features, and what a user should know of their columns."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace

from carbonbench.core.data_table import DataTable, as_list
from carbonbench.core.errors import listed
from carbonbench.data.examples import Data
from carbonbench.data.own.columns import one_to_one

_SAMPLE = 1000
# A feature that is this many times as large as a quarter of them all but hides those.
_WIDE = 5


def unused(table: DataTable, used: set[int]) -> list[str]:
    left = [name for column, name in enumerate(table.header) if name and column not in used]
    warning = (
        f"{table.path}: the numeric columns are the features, and these are not: {listed(left)}."
    )
    return [f"{warning} To choose others, list them in `input`."] if left else []


def without_giveaways(
    table: DataTable,
    columns: list[int],
    rows: Sequence[Sequence[float]],
    answers: Sequence[Hashable],
    are_chosen: bool,
) -> tuple[list[int], list[str]]:
    """The features to use, and a warning of any that have one value for each label."""
    # Where answers hardly recur, any column of distinct numbers would pair off with them.
    if len(columns) < 2 or not 1 < (count := len(set(answers))) <= len(answers) / 2:
        return columns, []
    few = (at for at, top in enumerate(zip(*rows[:_SAMPLE], strict=True)) if len({*top}) <= count)
    copies = [columns[at] for at in few if one_to_one([row[at] for row in rows], answers)]
    if not copies:
        return columns, []
    warning = (
        f"{table.path}: these features have one value for each label, so they give it away: "
        f"{listed(table.header[column] for column in copies)}."
    )
    if are_chosen or copies == columns:
        return columns, [f"{warning} List only the others in `input`."]
    return [c for c in columns if c not in copies], [f"{warning} They are left out."]


def with_scales(data: Data, path: str) -> Data:
    """Embeddings and pixels share a unit, and are best left alone. Most other tables do not."""
    names = data.columns.get("input", [])
    if data.modality != "features" or len(names) < 2:
        return data
    import numpy as np  # here, so that a job on text starts without it

    # In an order of their own, so that the file's makes no difference.
    rows = sorted(example.input for example in data.examples)[:: len(data.examples) // _SAMPLE + 1]
    sizes = np.abs(rows).max(axis=0)
    small = np.quantile(sizes[sizes > 0], 0.25, method="lower") if sizes.any() else 0
    if not (wide := [names[at] for at in np.flatnonzero(sizes > _WIDE * small)]):
        return data
    warning = (
        f"{path}: the default backbone is `standardised`, since under `identity` these features "
        f"would drown the others: {listed(wide)}."
    )
    return replace(data, mixed_scales=True, warnings=[*data.warnings, warning])


def vectors(table: DataTable, column: int) -> list[tuple[float, ...]]:
    found = []
    for cell in table.cells(column):
        try:
            found.append(tuple(float(value) + 0.0 for value in as_list(cell) or ()))
        except (ValueError, TypeError, OverflowError):
            found.append(())
    width = len(next(filter(None, found), ()))
    table.refuse(
        [i for i, v in enumerate(found) if not v or len(v) != width or not math.isfinite(sum(v))],
        f"The input column '{table.header[column]}' is not a list of {width or 'some'} numbers",
        "Give every row a whole list of finite numbers, all of one length.",
    )
    return found
