"""Laying texts end to end in rows of one width, with little padding and little masked attention."""

from collections.abc import Sequence
from math import ceil

# In a row of this many tokens, attention takes about as long as the linear layers.
BREAK_EVEN_WIDTH = 768
SLACK = (0, 1, 3)  # tokens by which a row may pass an even share


def cheapest_rows(lengths: Sequence[int], most_rows: int) -> list[list[int]]:
    """Each row's texts, as indices. The fullest row sets the width."""
    total, longest = sum(lengths), max(lengths)
    counts = range(1, min(most_rows, total // longest) + 1)
    widths = sorted({ceil(total / count) + slack for count in counts for slack in SLACK})

    def cost(rows: list[list[int]]) -> int:
        width = max(sum(lengths[at] for at in row) for row in rows)
        return len(rows) * width * (BREAK_EVEN_WIDTH + width)

    return min((_first_fit(lengths, width) for width in widths), key=cost)


def _first_fit(lengths: Sequence[int], width: int) -> list[list[int]]:
    """Longest first, each into the first row with room."""
    rows: list[list[int]] = []
    room: list[int] = []
    for at in sorted(range(len(lengths)), key=lambda at: -lengths[at]):
        place = next((row for row, free in enumerate(room) if free >= lengths[at]), len(rows))
        if place == len(rows):
            rows.append([])
            room.append(width)
        rows[place].append(at)
        room[place] -= lengths[at]
    return rows
