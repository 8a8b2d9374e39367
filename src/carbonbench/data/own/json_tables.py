"""JSON and JSON Lines, in the shapes that people and their tools write tables in."""

import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from carbonbench.core.data_table import LIMIT_MB, DataTable
from carbonbench.core.errors import UserError, listed
from carbonbench.core.text import read_text
from carbonbench.data import squad
from carbonbench.data.own.tool_formats import is_label_studio, read_label_studio
from carbonbench.data.parts import PARTS

_FIX = 'Write a list of objects, or one object a line, such as {"text": "...", "label": "..."}.'


def read_json(path: Path) -> DataTable:
    text = read_text(path, LIMIT_MB)
    if not text.strip():
        raise UserError("The file is empty.", _FIX, path)
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise _invalid(error, f"{path}:{error.lineno}") from None
        return _table(path, _lines(path, text), "line")
    except (RecursionError, ValueError) as error:
        raise _invalid(error, path) from None
    try:
        if is_label_studio(document):
            return read_label_studio(document, path)
        return _table(path, enumerate(_records(path, document), 1), "row")
    except (KeyError, TypeError, ValueError, IndexError, AttributeError):
        raise UserError("The JSON is not shaped like a table.", _FIX, path) from None


def _invalid(error: Exception, place: object) -> UserError:
    return UserError(f"This is not valid JSON: {getattr(error, 'msg', error)}.", _FIX, place)


def _lines(path: Path, text: str) -> Iterable[tuple[int, Any]]:
    # Not `splitlines`, which also breaks at characters that a JSON string may hold.
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        try:
            if line.strip():
                yield number, json.loads(line)
        except (RecursionError, ValueError) as error:
            raise _invalid(error, f"{path}:{number}") from None


def _records(path: Path, document: Any) -> list[Any]:
    if isinstance(document, list):
        return document
    if {"image_names", "image_labels", "label_names"} <= document.keys():
        # The file lists of "A Closer Look at Few-shot Classification" and the work after it.
        pairs = zip(document["image_names"], document["image_labels"], strict=True)
        return [{"image": file, "label": document["label_names"][label]} for file, label in pairs]
    if {"columns", "data"} <= document.keys():
        return [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
    tables = {k: v for k, v in document.items() if isinstance(v, list) and v and type(v[0]) is dict}
    if "data" in tables and "paragraphs" in tables["data"][0]:
        return list(squad.questions(document))
    if tables and all(key.casefold() in PARTS for key in tables):
        return [{"split": key, **record} for key, table in tables.items() for record in table]
    if len(tables) > 1:
        cause = f"Several lists could hold the data: {listed(tables)}."
        raise UserError(cause, "Keep one, or call them train, validation and test.", path)
    if tables:
        return next(iter(tables.values()))
    if all(isinstance(column, list) for column in document.values()):
        rows = zip(*document.values(), strict=True)
        return [dict(zip(document, row, strict=True)) for row in rows]
    if not all(isinstance(inner, dict) for inner in document.values()):
        return [document]
    # As pandas writes by default: columns, each a map from row numbers. Else records by id.
    if all(key.isdigit() for inner in document.values() for key in inner):
        keys = dict.fromkeys(key for column in document.values() for key in column)
        return [{name: column.get(key) for name, column in document.items()} for key in keys]
    return list(document.values())


def _table(path: Path, records: Iterable[tuple[int, Any]], unit: str) -> DataTable:
    kept = {}
    for number, record in records:
        if not isinstance(record, dict):
            place = f"{path}:{number}" if unit == "line" else f"{path}, row {number}"
            raise UserError(f"The {unit} is not a JSON object.", _FIX, place)
        if any(value not in (None, "") for value in record.values()):
            kept[number] = record
    header = list(dict.fromkeys(key for record in kept.values() for key in record))
    rows = [tuple(map(record.get, header)) for record in kept.values()]
    return DataTable(path, [str(name).strip() for name in header], rows, list(kept), unit)
