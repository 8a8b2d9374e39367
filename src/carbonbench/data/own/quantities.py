"""A table's numbers, lists and dates, whether its format has such types or spells them as text."""

import ast
import math
import re
import warnings
from contextlib import suppress
from typing import Any

from carbonbench.data.own.sheet import Sheet, text_of

_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,'\u2019\s]*(e[-+]?\d+)?\s?%?", re.IGNORECASE)
_PLAIN = "Write each as a bare number with a decimal point, and no unit or thousands separator."


def is_number(cell: Any) -> bool:
    return bool(_NUMBER.fullmatch(text_of(cell)))


def is_numeric(sheet: Sheet, column: int) -> bool:
    """By most of the first cells, so that a stray word is named as a mistake, not ignored."""
    sample = [row[column] for row in sheet.rows[:200] if text_of(row[column])]
    return 2 * sum(map(is_number, sample)) > len(sample)


def as_list(cell: Any) -> list[Any] | None:
    """A list, also as JSON, Python or NumPy print one into a CSV file."""
    if isinstance(cell, str) and cell.startswith("[") and cell.endswith("]"):
        if all(map(is_number, words := cell[1:-1].replace(",", " ").split())):
            return words
        # NumPy leaves the commas out, and Python would join such strings into one.
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            cell = ast.literal_eval(re.sub(r"""(?<=\S['"])\s+(?=['"]\S)""", ", ", cell))
    return cell if isinstance(cell, list) else None


def numbers(sheet: Sheet, columns: list[int], role: str) -> list[list[float]]:
    """Each column as finite floats. The whole file shows whether its decimal mark is a comma."""
    # Where semicolons part the cells, 1.250 may be 1250.
    if sheet.delimiter != ";":
        with suppress(ValueError, TypeError, OverflowError):
            found = [[float(cell) + 0.0 for cell in sheet.cells(column)] for column in columns]
            if all(math.isfinite(sum(values)) for values in found):
                return found
    return _written_numbers(sheet, columns, role)


def _written_numbers(sheet: Sheet, columns: list[int], role: str) -> list[list[float]]:
    import numpy as np
    import pandas as pd

    from carbonbench.core.numbers import Written

    written = [Written(pd.Series(sheet.texts(column, role), dtype="str")) for column in columns]
    in_file = set().union(*(cells.marks for cells in written))
    found = []
    for column, cells in zip(columns, written, strict=True):

        def refuse(mask: Any, fault: str, column: int = column) -> None:
            if rows := np.flatnonzero(mask).tolist():
                value = text_of(sheet.rows[rows[0]][column])
                cause = f"The {role} column '{sheet.header[column]}' holds {value!r:.40}, {fault},"
                sheet.refuse(rows, cause, _PLAIN)

        refuse(~(cells.point | cells.comma), "which is not a number")
        marks = cells.marks or in_file
        if len(marks) != 1:
            unsure = "[.,]" if sheet.delimiter == ";" and not marks else ","
            refuse(cells.text.str.contains(unsure), "whose mark could be for decimals or thousands")
        values = cells.values(marks)
        refuse(~np.isfinite(values), "which is not finite")
        found.append((values + 0.0).tolist())
    return found


def vectors(sheet: Sheet, column: int) -> list[tuple[float, ...]]:
    found = []
    for cell in sheet.cells(column):
        try:
            found.append(tuple(float(value) + 0.0 for value in as_list(cell) or ()))
        except (ValueError, TypeError, OverflowError):
            found.append(())
    width = len(next(filter(None, found), ()))
    sheet.refuse(
        [i for i, v in enumerate(found) if not v or len(v) != width or not math.isfinite(sum(v))],
        f"The input column '{sheet.header[column]}' is not a list of {width or 'some'} numbers",
        "Give every row a whole list of finite numbers, all of one length.",
    )
    return found


def times(sheet: Sheet, column: int) -> list[float]:
    """Numbers as they are, and dates as seconds."""
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    texts = pd.Series(sheet.texts(column, "time"), dtype="str")
    if is_numeric(sheet, column) and not re.match(r"\d\d?\.\d\d?\.\d\d", texts[0]):
        return numbers(sheet, [column], "time")[0]
    forms = {"ISO8601"}
    if not re.match(r"\d{4}-", texts[0]):
        with warnings.catch_warnings(action="ignore"):
            guesses = {guess_datetime_format(texts[0], dayfirst) for dayfirst in (True, False)}
        forms |= {form for form in guesses if form and not re.match("%Y.%d", form)}
    tries = [pd.to_datetime(texts, format=f, errors="coerce", utc=True) for f in sorted(forms)]
    best, *others = sorted(tries, key=lambda dates: dates.isna().sum())
    what, fix = f"The time column '{sheet.header[column]}'", "Write dates as 2024-12-31."
    sheet.refuse(texts.index[best.isna()].tolist(), f"{what} is not a date or a number", fix)
    for other in others:
        differ = texts.index[other != best].tolist() if other.notna().all() else []
        sheet.refuse(differ, f"{what} could have the day or the month first", fix)
    return (best - pd.Timestamp(0, tz="UTC")).dt.total_seconds().tolist()
