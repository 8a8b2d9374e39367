"""A user's file that describes each class."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from carbonbench.core.config_file import ConfigFile
from carbonbench.core.data_table import LIMIT_MB, text_of
from carbonbench.core.errors import UserError, listed
from carbonbench.core.text import comparable, read_text
from carbonbench.data.examples import Data
from carbonbench.data.own.formats import read_table
from carbonbench.families.reading import CLASS_COLUMNS

_CLASSES = (*CLASS_COLUMNS, "class_name", "name", "type")
_DESCRIPTIONS = ("description", "definition", "text")


def described(data: Data, path: Path) -> Data:
    given = {comparable(name): " ".join(text.split()) for name, text in _read(path) if text}
    classes = data.classes()
    found = {name: given[comparable(name)] for name in classes if comparable(name) in given}
    if not given:
        raise UserError("Every description is blank.", "Fill them in.", path)
    if not found:
        cause = f"It describes {listed(given, 3)}, but none of the data's classes"
        raise UserError(f"{cause} ({listed(classes, 3)}).", "Spell the classes alike.", path)
    descriptions = {**data.descriptions, **found}
    lacking = [name for name in classes if name not in descriptions]
    warnings = [f"{path} does not describe {listed(lacking)}."] if lacking else []
    return replace(data, descriptions=descriptions, warnings=[*data.warnings, *warnings])


def _read(path: Path) -> list[tuple[str, str]]:
    """A map from class to description, or a table of the two."""
    document, is_yaml = None, path.suffix.lower() in (".yaml", ".yml")
    if is_yaml:
        document = ConfigFile.read(path).data
    elif path.suffix.lower() == ".json":
        with suppress(ValueError, RecursionError):
            document = json.loads(read_text(path, LIMIT_MB))
    if isinstance(document, dict):
        if not (nested := [k for k, text in document.items() if isinstance(text, list | dict)]):
            return [(text_of(name), text_of(text)) for name, text in document.items()]
        if is_yaml:
            cause = f"The description of '{nested[0]}' is not one text."
            raise UserError(cause, "Write a line `class: description` for each class.", path)
    table = read_table(path, (*_CLASSES, *_DESCRIPTIONS))
    texts = [c for name in _DESCRIPTIONS for c in table.called(name)]
    names = [c for name in _CLASSES for c in table.called(name)]
    if len(table.header) == 2 and len(texts) == 1:
        names = [1 - texts[0]]
    if not names or not texts:
        cause = f"The header lacks `class` or `description`; it has: {listed(table.header)}."
        raise UserError(cause, "Give the table those two columns.", path)
    classes = table.names(names[0], "class")
    pairs = list(zip(classes, table.texts(texts[0], "description", True), strict=True))
    first: dict[str, str] = {}
    twice = [row for row, (name, text) in enumerate(pairs) if first.setdefault(name, text) != text]
    table.refuse(twice, "A class is described a second time", "Keep one description a class.")
    return pairs
