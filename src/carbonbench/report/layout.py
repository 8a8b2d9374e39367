"""How a table's columns are shown to a reader, on the page and in LaTeX alike."""

from collections.abc import Sequence

# Values whose interval has other names than `<value>_lo` and `<value>_hi`.
_ENDS = {
    **dict.fromkeys(("value", "gap", "change"), ("lo", "hi")),
    "gap_to_best_fixed": ("gap_lo", "gap_hi"),
}
Ends = tuple[str, str]


def layout_of(columns: Sequence[str]) -> dict[str, Ends | None]:
    """The columns to show, each with the two that share its cell as an interval.

    An interval with no value, such as a rank, gets a column that the file does not have.
    """
    ends = {c[:-3]: (c, f"{c[:-3]}_hi") for c in columns if c.endswith("_lo")}
    ends |= {value: pair for value, pair in _ENDS.items() if value in columns and value not in ends}
    ends = {value: pair for value, pair in ends.items() if set(pair) <= set(columns)}
    owners = {end: value for value, pair in ends.items() for end in pair}
    shown = (owners.get(column, column) for column in columns)
    return {c: ends.get(c) for c in shown if c != "knobs" and not c.endswith("_guarantee")}


def joined_cell(column: str, value: str, low: str, high: str) -> str:
    if not (low and high):
        return value
    if column == "rank" and not value:
        return low if low == high else f"{low}-{high}"
    return f"{value} [{low}, {high}]".strip()
