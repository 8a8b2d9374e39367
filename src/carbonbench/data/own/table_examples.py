"""Examples from a user's own table."""

from collections import Counter
from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple

from carbonbench.core.errors import UserError, listed
from carbonbench.core.inputs import Media, Modality
from carbonbench.data.examples import Data, Example
from carbonbench.data.own import columns, features, quantities, targets
from carbonbench.data.own.grouping import ties_in
from carbonbench.data.own.label_cells import labelled
from carbonbench.data.own.media_cells import holds_media, sources_in
from carbonbench.data.own.sheet import Sheet, text_of
from carbonbench.data.parts import PARTS
from carbonbench.data.settings import AUTO, Dataset
from carbonbench.data.sources import Source

_TOTALS = ("total", "totals", "grand total", "sum", "average", "mean")


class Inputs(NamedTuple):
    modality: Modality
    values: Sequence[Any]
    sources: dict[str, Source]


def table_data(
    sheet: Sheet, dataset: Dataset, family: str | None, by_domain: bool, is_part: bool = False
) -> Data:
    """`is_part`: whether the table is one official part of the data."""
    context = _context_columns(sheet, dataset, by_domain)
    given = columns.named_inputs(sheet, dataset)
    # A pattern such as `*` stands for the columns that are left.
    by_pattern = any("*" in name for name in dataset.input)
    taken = {*context.values(), *([] if by_pattern else given)}
    try:
        labels = columns.label_columns(sheet, dataset, family, taken)
    except UserError as error:
        sheet.report(error)
        _inputs(sheet, given or columns.usual_inputs(sheet, family, taken, None), dataset)
        raise
    unlabelled = Counter[str]()
    if len(labels) == 1:
        sheet, unlabelled = labelled(
            sheet, labels[0], context.get("part"), is_part, dataset.classes
        )
    if not sheet.rows:
        return Data([], unlabelled=unlabelled)
    is_guessed = not family
    family = family or ("classification" if labels[1:] else targets.natural_family(sheet, *labels))
    taken |= set(labels)
    given = [column for column in given if not by_pattern or column not in taken]
    given = given or columns.usual_inputs(sheet, family, taken, context.get("group"))
    if (passage := columns.passage_of(sheet, given)) is not None:
        context.setdefault("group", passage)
    if family == "regression":
        _refuse_a_total(sheet)
    if set(given) & set(labels):
        raise UserError("The input and the label are one column.", "Name two columns.", sheet.path)
    fields: dict[str, list[Any]] = {
        role: _context(sheet, role, column) for role, column in context.items()
    }
    if family == "tagging":
        tagged = targets.tagged(sheet, columns.only(sheet, "input", given), labels[0])
        inputs = Inputs("text", [sentence.text for sentence in tagged], {})
        fields["target"] = [sentence.tags for sentence in tagged]
    else:
        try:
            fields |= _targets(sheet, labels, family, dataset)
        except UserError as error:
            sheet.report(error)
            _inputs(sheet, given, dataset)
            raise
        inputs = _inputs(sheet, given, dataset)
    warnings = targets.doubts(sheet, labels[0], fields.get("label", [])) if is_guessed else []
    if inputs.modality == "features":
        warnings += [] if dataset.input else features.unused(sheet, {*taken, *given})
        answers = fields.get("label") or fields["target"]
        copies = features.copies_of_label(inputs.values, answers) if given[1:] else []
        are_used = bool(dataset.input) or len(copies) == len(given)
        warnings += features.giveaways(sheet, [given[at] for at in copies], are_used)
        if copies and not are_used:
            given = [column for at, column in enumerate(given) if at not in copies]
            inputs = _inputs(sheet, given, dataset)
    elif inputs.modality == "text" and family != "tagging" and not dataset.input:
        warnings += _unused_texts(sheet, given, taken)
    others = (fields.get(f, repeat(blank)) for f, blank in Example._field_defaults.items())
    chosen = {"input": given, "label": labels, **{role: [c] for role, c in context.items()}}
    return Data(
        list(map(Example, inputs.values, *others)),
        inputs.modality,
        family,
        warnings=warnings,
        sources=inputs.sources,
        columns={role: [sheet.header[c] for c in found] for role, found in chosen.items()},
        ties=ties_in(sheet, {*taken, *given}) if dataset.group == AUTO else {},
        unlabelled=unlabelled,
    )


def _unused_texts(sheet: Sheet, given: list[int], taken: set[int]) -> list[str]:
    names = listed(sheet.header[c] for c in columns.other_texts(sheet, {*taken, *given}))
    warning = (
        f"{sheet.path}: the text in {names} is no part of the input. If new rows will have it too, "
        "list it in `input`."
    )
    return [warning] if names else []


def _context_columns(sheet: Sheet, dataset: Dataset, by_domain: bool) -> dict[str, int]:
    roles = ("domain", "group", "part", "language", "topic", "time")
    found = {r: columns.named(sheet, r, name) for r in roles if (name := dataset.column(r))}
    if by_domain and dataset.domain == AUTO and (domains := sheet.called("domain")):
        found["domain"] = columns.only(sheet, "domain", domains)
    if dataset.languages and "language" not in found:
        usual = ("language", "lang")
        found["language"] = columns.only(sheet, "language", sheet.called(*usual), usual)
    for column in sheet.called(*columns.PART_COLUMNS):
        if all(text_of(cell).casefold() in PARTS for cell in sheet.cells(column)):
            found.setdefault("part", column)
    return found


def _context(sheet: Sheet, role: str, column: int) -> list[Any]:
    if role == "time":
        return quantities.times(sheet, column)
    if role != "part":
        return sheet.names(column, role, may_be_blank=role == "group")
    parts = [PARTS.get(text.casefold()) for text in sheet.texts(column, role)]
    unknown = [row for row, part in enumerate(parts) if not part]
    cause = f"The part column '{sheet.header[column]}' holds an unknown name"
    sheet.object_to(unknown, cause, "Write train, validation or test.")
    return parts


def _targets(
    sheet: Sheet, labels: list[int], family: str, dataset: Dataset
) -> dict[str, list[Any]]:
    if family == "classification":
        return {"label": targets.classes(sheet, labels, bool(dataset.classes))}
    column = columns.only(sheet, "label", labels)
    if family == "generation":
        return {"target": targets.answers(sheet, column)}
    return {"target": quantities.numbers(sheet, [column], "label")[0]}


def _refuse_a_total(sheet: Sheet) -> None:
    """A spreadsheet's last row would pass for an example, and stretch the range."""
    if any(text_of(cell).casefold().rstrip(":") in _TOTALS for cell in sheet.rows[-1]):
        fix = "Remove it or, if it is an example, move it up."
        sheet.object_to([len(sheet.rows) - 1], "The last row looks like a total", fix)


def _inputs(sheet: Sheet, given: list[int], dataset: Dataset) -> Inputs:
    files = [column for column in given if holds_media(sheet, column)]
    if not files and (dataset.root or given[0] in sheet.called(*columns.FILES)):
        if not dataset.root:
            cause = f"The column '{sheet.header[given[0]]}' names no image or audio files."
            fix = "If the names lack their endings, give the files' folder as `root`."
            raise UserError(cause, fix, sheet.path)
        files = given[:1]
    if files:
        column = columns.only(sheet, "input", files)
        return _media(sheet, column, [other for other in given if other != column], dataset.root)
    if not set(given) & set(sheet.called(*columns.TEXTS)):
        first = quantities.as_list(sheet.first(given[0]))
        if len(given) == 1 and first and all(map(quantities.is_number, first)):
            return Inputs("features", quantities.vectors(sheet, given[0]), {})
        numeric = [column for column in given if quantities.is_numeric(sheet, column)]
        if 2 * len(numeric) > len(given):
            values = zip(*quantities.numbers(sheet, given, "input"), strict=True)
            return Inputs("features", list(values), {})
    return Inputs("text", _joined(sheet, given), {})


def _media(sheet: Sheet, column: int, texts: list[int], root: str | None) -> Inputs:
    kind: Any
    kind, sources = sources_in(sheet, column, root)
    if texts and kind == "audio":
        raise UserError("Audio cannot go with text.", "Name one `input` column.", sheet.path)
    names = list(map(str, sources))
    values = map(Media, repeat(kind), names, _joined(sheet, texts) if texts else repeat(""))
    by_name = dict(zip(names, sources, strict=True))
    return Inputs("image_text" if texts else kind, list(values), by_name)


def _joined(sheet: Sheet, given: list[int]) -> list[str]:
    if len(given) == 1:
        return sheet.texts(given[0], "input")
    pieces = [sheet.texts(column, "input", may_be_blank=True) for column in given]
    texts = ["\n".join(filter(None, row)) for row in zip(*pieces, strict=True)]
    blank = [row for row, text in enumerate(texts) if not text]
    sheet.object_to(blank, "Every input column is blank", "Fill one in, or remove the row.")
    return texts
