"""Examples from a user's own table."""

import re
from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple
from warnings import catch_warnings

from carbonbench.core.data_table import DataTable, as_list, is_number, text_of
from carbonbench.core.errors import UserError, listed
from carbonbench.core.inputs import Media, Modality
from carbonbench.data.examples import Data, Example
from carbonbench.data.own import columns, features
from carbonbench.data.own.grouping import ties_in
from carbonbench.data.own.media_cells import holds_media, sources_in
from carbonbench.data.own.unlabelled import labelled, marked
from carbonbench.data.parts import PART_COLUMNS, PARTS
from carbonbench.data.settings import AUTO, Dataset
from carbonbench.data.sources import Source
from carbonbench.families.registry import DEFAULT_FAMILY, FAMILIES


class Inputs(NamedTuple):
    modality: Modality
    values: Sequence[Any]
    sources: dict[str, Source]


def table_data(
    table: DataTable, dataset: Dataset, family: str | None, by_domain: bool, is_part: bool = False
) -> Data:
    """`is_part`: whether the table is one official part of the data."""
    context = _context_columns(table, dataset, by_domain)
    given = columns.named_inputs(table, dataset)
    # A pattern such as `*` stands for the columns that are left.
    by_pattern = any("*" in name for name in dataset.input)
    taken = {*context.values(), *([] if by_pattern else given)}
    try:
        labels = columns.label_columns(table, dataset, family, taken)
    except UserError as error:
        table.report(error)
        _inputs(table, given or columns.usual_inputs(table, family, taken, None), dataset)
        raise
    if len(labels) > 1:
        table, unlabelled = marked(table, labels)
    else:
        table, unlabelled = labelled(
            table, labels[0], family, context.get("part"), is_part, dataset.classes
        )
    if not table.rows:
        return Data([], unlabelled=unlabelled)
    if not family and labels[0] in table.declared_as("class") and not labels[1:]:
        family = DEFAULT_FAMILY
    is_guessed, family = (
        not family,
        family or columns.natural_family(table, labels, dataset.classes),
    )
    per_word = FAMILIES[family].per_word
    taken |= set(labels)
    given = [column for column in given if not by_pattern or column not in taken]
    given = given or columns.usual_inputs(table, family, taken, context.get("group"))
    if (passage := columns.passage_of(table, given)) is not None:
        context.setdefault("group", passage)
    if set(given) & set(labels):
        raise UserError("The input and the label are one column.", "Name two columns.", table.path)
    fields = {role: _context(table, role, column) for role, column in context.items()}
    if per_word:
        columns.only(table, "input", given)
    try:
        reader = columns.readers(table, labels, dataset.classes, is_guessed)[family]
        read = reader.read(given, dataset.classes)
    except UserError as error:
        if not per_word:
            table.report(error)
            _inputs(table, given, dataset)
        raise
    fields |= {"label": read.classes} if read.classes else {"target": read.targets}
    inputs = Inputs("text", read.texts, {}) if per_word else _inputs(table, given, dataset)
    warnings = [*read.warnings, *(read.doubts if is_guessed else ())]
    if inputs.modality == "features":
        warnings += [] if dataset.input else features.unused(table, {*taken, *given})
        answers, are_chosen = read.classes or read.targets, bool(dataset.input)
        kept, said = features.without_giveaways(table, given, inputs.values, answers, are_chosen)
        warnings += said
        if kept != given:
            given, inputs = kept, _inputs(table, kept, dataset)
    elif inputs.modality == "text" and not per_word and not dataset.input:
        warnings += _unused_texts(table, given, taken)
    others = (fields.get(f, repeat(blank)) for f, blank in Example._field_defaults.items())
    chosen = {"input": given, "label": labels, **{role: [c] for role, c in context.items()}}
    return Data(
        list(map(Example, inputs.values, *others)),
        inputs.modality,
        family,
        warnings=warnings,
        sources=inputs.sources,
        columns={role: [table.header[c] for c in found] for role, found in chosen.items()},
        ties=ties_in(table, {*taken, *given}) if dataset.group == AUTO else {},
        unlabelled=unlabelled,
        origins=[(table.path, line) for line in table.lines],
    )


def _unused_texts(table: DataTable, given: list[int], taken: set[int]) -> list[str]:
    names = listed(table.header[c] for c in columns.other_texts(table, {*taken, *given}))
    warning = (
        f"{table.path}: the text in {names} is no part of the input. If new rows will have it too, "
        "list it in `input`."
    )
    return [warning] if names else []


def _context_columns(table: DataTable, dataset: Dataset, by_domain: bool) -> dict[str, int]:
    roles = ("domain", "group", "part", "language", "topic", "time")
    found = {r: columns.named(table, r, name) for r in roles if (name := dataset.column(r))}
    if by_domain and dataset.domain == AUTO and (domains := table.called("domain")):
        found["domain"] = columns.only(table, "domain", domains)
    if dataset.languages and "language" not in found:
        usual = ("language", "lang")
        found["language"] = columns.only(table, "language", table.called(*usual), usual)
    for column in table.called(*PART_COLUMNS):
        # A `DatasetDict` may have splits that are no part, such as one without labels.
        names = {text_of(cell).casefold() for cell in table.cells(column)}
        if names - ({""} if column in table.declared else set()) <= PARTS.keys():
            found.setdefault("part", column)
    return found


def _context(table: DataTable, role: str, column: int) -> Sequence[Any]:
    if role == "time":
        return _times(table, column)
    if role != "part":
        return table.names(column, role, may_be_blank=role == "group")
    texts = table.texts(column, role, may_be_blank=column in table.declared)
    parts = [PARTS.get(text.casefold(), "") for text in texts]
    unknown = [row for row, part in enumerate(parts) if texts[row] and not part]
    cause = f"The part column '{table.header[column]}' holds an unknown name"
    table.object_to(unknown, cause, "Write train, validation or test.")
    return parts


def _inputs(table: DataTable, given: list[int], dataset: Dataset) -> Inputs:
    files = [column for column in given if holds_media(table, column)]
    if not files and (dataset.root or given[0] in table.called(*columns.FILES)):
        if not dataset.root:
            cause = f"The column '{table.header[given[0]]}' names no image or audio files."
            fix = "If the names lack their endings, give the files' folder as `root`."
            raise UserError(cause, fix, table.path)
        files = given[:1]
    if files:
        column = columns.only(table, "input", files)
        return _media(table, column, [other for other in given if other != column], dataset.root)
    if not set(given) & set(table.called(*columns.TEXTS)):
        first = as_list(table.first(given[0]))
        if len(given) == 1 and first and all(map(is_number, first)):
            return Inputs("features", features.vectors(table, given[0]), {})
        numeric = [column for column in given if table.is_numeric(column)]
        if 2 * len(numeric) > len(given):
            values = zip(*table.numbers(given, "input"), strict=True)
            return Inputs("features", list(values), {})
    return Inputs("text", _joined(table, given), {})


def _media(table: DataTable, column: int, texts: list[int], root: str | None) -> Inputs:
    kind, sources = sources_in(table, column, root)
    if texts and kind == "audio":
        raise UserError("Audio cannot go with text.", "Name one `input` column.", table.path)
    names = list(map(str, sources))
    values = map(Media, repeat(kind), names, _joined(table, texts) if texts else repeat(""))
    by_name = dict(zip(names, sources, strict=True))
    return Inputs("image_text" if texts else kind, list(values), by_name)


def _joined(table: DataTable, given: list[int]) -> list[str]:
    if len(given) == 1:
        return table.texts(given[0], "input")
    pieces = [table.texts(column, "input", may_be_blank=True) for column in given]
    texts = ["\n".join(filter(None, row)) for row in zip(*pieces, strict=True)]
    blank = [row for row, text in enumerate(texts) if not text]
    table.object_to(blank, "Every input column is blank", "Fill one in, or remove the row.")
    return texts


def _times(table: DataTable, column: int) -> list[float]:
    """Numbers as they are, and dates as seconds."""
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    texts = pd.Series(table.texts(column, "time"), dtype="str")
    if table.is_numeric(column) and not re.match(r"\d\d?\.\d\d?\.\d\d", texts[0]):
        return table.numbers([column], "time")[0]
    forms = {"ISO8601"}
    if not re.match(r"\d{4}-", texts[0]):
        with catch_warnings(action="ignore"):
            guesses = {guess_datetime_format(texts[0], dayfirst) for dayfirst in (True, False)}
        forms |= {form for form in guesses if form and not re.match("%Y.%d", form)}
    tries = [pd.to_datetime(texts, format=f, errors="coerce", utc=True) for f in sorted(forms)]
    best, *others = sorted(tries, key=lambda dates: dates.isna().sum())
    what, fix = f"The time column '{table.header[column]}'", "Write dates as 2024-12-31."
    table.refuse(texts.index[best.isna()].tolist(), f"{what} is not a date or a number", fix)
    for other in others:
        differ = texts.index[other != best].tolist() if other.notna().all() else []
        table.refuse(differ, f"{what} could have the day or the month first", fix)
    return (best - pd.Timestamp(0, tz="UTC")).dt.total_seconds().tolist()
