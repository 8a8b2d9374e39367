"""What a user should know of the columns that serve as numeric features."""

from collections.abc import Hashable, Sequence
from statistics import median

from carbonbench.core.errors import listed
from carbonbench.data.own.columns import one_to_one
from carbonbench.data.own.sheet import Sheet

_SAMPLE = 1000
# A feature whose range is this many times the median one's all but sets a row's direction.
_WIDE = 30


def unused(sheet: Sheet, used: set[int]) -> list[str]:
    left = [name for column, name in enumerate(sheet.header) if name and column not in used]
    warning = (
        f"{sheet.path}: the numeric columns are the features, and these are not: {listed(left)}."
    )
    return [f"{warning} To choose others, list them in `input`."] if left else []


def copies_of_label(rows: Sequence[Sequence[float]], answers: Sequence[Hashable]) -> list[int]:
    """The features that have one value for each label, by their place in a row."""
    # Where answers hardly recur, any column of distinct numbers would pair off with them.
    if not 1 < (count := len(set(answers))) <= len(answers) / 2:
        return []
    few = (at for at, top in enumerate(zip(*rows[:_SAMPLE], strict=True)) if len({*top}) <= count)
    return [at for at in few if one_to_one([row[at] for row in rows], answers)]


def giveaways(sheet: Sheet, columns: list[int], are_used: bool) -> list[str]:
    names = listed(sheet.header[column] for column in columns)
    warning = f"{sheet.path}: these features have one value for each label, so they give it away: "
    outcome = "List only the others in `input`." if are_used else "They are left out."
    return [f"{warning}{names}. {outcome}"] if columns else []


def doubts(sheet: Sheet, columns: list[int], rows: Sequence[Sequence[float]]) -> list[str]:
    if len(columns) < 2:
        return []
    warnings, names = [], (sheet.header[column] for column in columns)
    sample = dict(zip(names, zip(*rows[:: len(rows) // _SAMPLE + 1], strict=True), strict=True))
    ranges = {name: max(values) - min(values) for name, values in sample.items()}
    usual = median([*filter(None, ranges.values())] or [0])
    if wide := [name for name, size in ranges.items() if size > _WIDE * usual]:
        warnings.append(
            f"{sheet.path}: these features vary over {_WIDE} times as much as most, and will drown "
            f"them: {listed(wide)}. Standardise the columns, unless they share one unit."
        )
    return warnings
