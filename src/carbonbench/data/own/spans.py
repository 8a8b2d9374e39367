"""Entities that are given by their characters' offsets, as doccano and Label Studio write them."""

import json
from contextlib import suppress
from typing import Any

from carbonbench.data.own.sheet import Sheet, text_of
from carbonbench.data.tags import Tagged

Span = tuple[int, int, str, str]  # start, end, type and, where it is given, the text


def holds_spans(sheet: Sheet, column: int) -> bool:
    cells = (row[column] for row in sheet.rows)
    return bool(_spans(next((cell for cell in cells if cell not in (None, "", [], "[]")), None)))


def from_offsets(sheet: Sheet, text: int, column: int) -> list[Tagged]:
    """Words end at spaces, and where an entity starts or ends."""
    sheet.texts(text, "input")
    # Offsets count in the text as it was written, before any tidying.
    found = [_tagged(str(row[text]), _spans(row[column])) for row in sheet.rows]
    sheet.refuse(
        [row for row, tagged in enumerate(found) if tagged is None],
        f"The entities in '{sheet.header[column]}' overlap, or do not fit their text,",
        "Give each character one entity at most, as [start, end, type]."
        + " Or export as JSON, which keeps the spaces that offsets count." * bool(sheet.delimiter),
    )
    return list(filter(None, found))


def _spans(cell: Any) -> list[Span] | None:
    with suppress(ValueError, TypeError, RecursionError):
        entities = json.loads(cell) if isinstance(cell, str) else cell
        return sorted(set(map(_span, entities))) if isinstance(entities, list) else None
    return None


def _span(entity: Any) -> Span:
    match entity:
        case (
            [int(start), int(end), str(kind)]
            | {"start_offset": int(start), "end_offset": int(end), "label": str(kind)}
            | {"start": int(start), "end": int(end), "labels": [str(kind)]}
        ):
            return start, end, kind, text_of(entity.get("text")) if isinstance(entity, dict) else ""
    raise ValueError(entity)


def _tagged(text: str, spans: list[Span] | None) -> Tagged | None:
    if spans is None:
        return None
    pieces, at = [], 0
    for start, end, kind, said in spans:
        if not at <= start < end <= len(text) or said.split() not in (
            [],
            text_of(text[start:end]).split(),
        ):
            return None
        pieces += [(text[at:start], ""), (text[start:end], kind)]
        at = end
    pieces.append((text[at:], ""))
    return Tagged.from_spans((text_of(piece).split(), kind) for piece, kind in pieces)
