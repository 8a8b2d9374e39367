"""Which of a table's columns plays which role."""

import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from carbonbench.core.delimited import column_name
from carbonbench.core.errors import UserError, listed, suggest
from carbonbench.data.own import quantities
from carbonbench.data.own.media_cells import holds_media
from carbonbench.data.own.sheet import Sheet, text_of
from carbonbench.data.settings import Dataset

TEXTS = (
    *("text", "input", "sentence", "utterance", "query", "question"),
    *("message", "review", "content", "body", "document"),
)
CAPTIONS = ("caption", *TEXTS)
TITLES = ("title", "subject", "headline", "heading")
WORDS = ("tokens", "words")
PAIRS = (
    *[("context", "question"), ("passage", "question"), ("premise", "hypothesis")],
    *[(f"{stem}{a}", f"{stem}{b}") for stem in ("text", "sentence", "question") for a, b in
      (("1", "2"), ("_1", "_2"), ("_a", "_b"))],
)  # fmt: skip
FILES = ("image", "audio", "file", "path", "filename", "file_name", "filepath", "file_path")
VECTORS = ("embedding", "embeddings", "features", "vector")
LABELS = {
    "classification": ("label", "category", "class", "intent", "target", "topic"),
    "tagging": ("tags", "ner_tags", "slots"),
    "generation": ("answer", "answers"),
    "regression": (),
}
# Taken only where no column has one of the names above.
LESSER_LABELS = (
    *("labels", "class_name", "sentiment", "emotion", "score", "rating", "output", "y"),
    *("cats", "choice"),
)
# The names of the classes that `label` numbers, as in SetFit's and MTEB's files.
LABEL_NAMES = ("label_text", "label_name")
# Rows are often grouped by a part of their input: the passage, the premise, the picture.
_SHARED_INPUTS = (
    *(name for pair in PAIRS for name in pair),
    "image",
    "caption",
    "sentence",
    "text",
)
PART_COLUMNS = ("split", "part", "partition", "subset")
_IDS = re.compile(r"|id|.*_id|idx|index|row|no\.?|#|unnamed:_\d+|_index_level_\d+_|fold")
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]{2}|(?<!\S)[^\W\d]")
_LINK = re.compile(r"\S+[/@]\S+", re.ASCII)
_MARKS = (0, 1, "0", "1", "0.0", "1.0")
_NAMED_ROLES = ("label", "domain", "group", "part", "language", "topic", "time")


def expected_names(dataset: Dataset) -> list[str]:
    named = [*dataset.input, *(getattr(dataset, role) for role in _NAMED_ROLES)]
    usual = [*CAPTIONS, *WORDS, *FILES, *VECTORS, *LESSER_LABELS]
    usual += [name for names in (*PAIRS, *LABELS.values()) for name in names]
    return [*filter(None, named), *usual]


def named(sheet: Sheet, role: str, name: str) -> int:
    found = [i for i, cell in enumerate(sheet.header) if cell == name] or sheet.called(name)
    if not found:
        cause = f"There is no column '{name}' for the {role}."
        raise UserError(cause, suggest(name, _shown(sheet)), sheet.path)
    return only(sheet, role, found)


def only(sheet: Sheet, role: str, found: list[int], usual: tuple[str, ...] = ()) -> int:
    if len(found) == 1:
        return found[0]
    declare = f"Name it in the study, as in `dataset: {{path: ..., {role}: COLUMN}}`."
    if not found:
        _refuse_if_headerless(sheet)
        raise UserError(
            f"No column looks like the {role} ({listed(usual, 3)}); the header has: "
            f"{listed(_shown(sheet), 10)}.",
            declare + " If the file has no header line, add one." * sheet.is_typed,
            sheet.path,
        )
    rivals = [sheet.header[index] for index in found]
    fix = declare if len(set(rivals)) > 1 else "Rename one of them."
    raise UserError(f"Several columns could be the {role}: {listed(rivals)}.", fix, sheet.path)


def _refuse_if_headerless(sheet: Sheet) -> None:
    """A header's cell does not recur below it, as a class does, and is no sentence."""
    recurs = (cell in map(text_of, sheet.cells(c)) for c, cell in enumerate(sheet.header) if cell)
    is_named = sheet.called(*expected_names(Dataset(path=str(sheet.path))))
    has_sentence = any(cell.count(" ") > 3 for cell in sheet.header)
    if sheet.is_typed and not is_named and (any(recurs) or (has_sentence and not sheet.header[2:])):
        lacks = "" if sheet.header[1:] else " Put each text's label beside it."
        raise UserError(
            f"The file has no header: its first {sheet.unit} is an example.",
            f"Add a header that names its columns, such as `text` and `label`.{lacks}",
            sheet.path,
        )


def label_columns(sheet: Sheet, dataset: Dataset, family: str | None, taken: set[int]) -> list[int]:
    """One column, or one for each class where the table marks a row's class with a 1."""
    if dataset.label:
        return [named(sheet, "label", dataset.label)]
    if sheet.annotations:
        return [only(sheet, "label", sheet.called(*sheet.annotations))]
    every = tuple(name for names in LABELS.values() for name in names)
    for usual in (LABELS[family] if family else every, ("label", "target"), LESSER_LABELS):
        if found := [column for column in sheet.called(*usual) if column not in taken]:
            return [_with_names(sheet, only(sheet, "label", found), family)]
    marks = [c for c in _free(sheet, taken) if all(row[c] in _MARKS for row in sheet.rows)]
    if len(marks) > 1 and all(sum(float(row[c]) for c in marks) == 1 for row in sheet.rows):
        return marks
    return [only(sheet, "label", [], every)]


def _with_names(sheet: Sheet, column: int, family: str | None) -> int:
    """The column that names these numbers, if there is one: a prompt needs the names."""
    if family in (None, "classification") and quantities.is_numeric(sheet, column):
        for other in sheet.called(*LABEL_NAMES):
            if one_to_one(*(list(map(text_of, sheet.cells(c))) for c in (column, other))):
                return other
    return column


def one_to_one(first: Sequence[Hashable], second: Sequence[Hashable]) -> bool:
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


def passage_of(sheet: Sheet, inputs: list[int]) -> int | None:
    """Of questions on passages. One passage's questions give each other's answers away."""
    passages, questions = sheet.called("context", "passage"), sheet.called("question")
    found = [column for column in inputs if column in passages]
    return found[0] if found and set(inputs) & set(questions) else None


def named_inputs(sheet: Sheet, dataset: Dataset) -> list[int]:
    return [column for name in dataset.input for column in _matching(sheet, name)]


def usual_inputs(sheet: Sheet, family: str | None, taken: set[int], group: int | None) -> list[int]:
    """The group's column stays in an input of two parts, as it would if it were no group."""
    if group in sheet.called(*_SHARED_INPUTS) and not quantities.is_numeric(sheet, group):
        with suppress(UserError):
            if group in (found := _usual_inputs(sheet, family, taken - {group})) and found[1:]:
                return found
    return _usual_inputs(sheet, family, taken)


def _usual_inputs(sheet: Sheet, family: str | None, taken: set[int]) -> list[int]:
    def called(*names: str) -> list[int]:
        return [column for column in sheet.called(*names) if column not in taken]

    if family == "tagging":
        return [only(sheet, "input", called(*WORDS) or called(*TEXTS), (*WORDS, *TEXTS))]
    files = [c for c in range(len(sheet.header)) if c not in taken and holds_media(sheet, c)]
    # A table of texts may also say which scan or page each came from.
    if files := [c for c in files if c in called(*FILES)] or ([] if called(*TEXTS) else files):
        captions = called(*CAPTIONS) if holds_media(sheet, files[0]) == "image" else []
        return [only(sheet, "input", found) for found in (files, captions) if found]
    if pair := next((pair for pair in PAIRS if all(called(name) for name in pair)), None):
        return [only(sheet, "input", called(name)) for name in pair]
    if found := called(*TEXTS):
        return _with_title(sheet, only(sheet, "input", found), taken)
    # Older releases of doccano call the text `data`.
    data = [column for column in called("data") if _is_prose(sheet, column)]
    if found := called(*VECTORS) or called(*WORDS) or called(*FILES) or data:
        return [only(sheet, "input", found)]
    # Beside the label that a study names, such a column is its number or its parent.
    free = _free(sheet, taken | set(sheet.called(*LABELS["classification"])))
    numeric = [column for column in free if quantities.is_numeric(sheet, column)]
    # Numbers beside a sentence are more likely facts about it than features.
    has_prose = any(text_of(sheet.first(column)).count(" ") > 2 for column in free)
    if len(numeric) > 1 and not has_prose:
        return numeric
    return [only(sheet, "input", [], TEXTS)]


def _with_title(sheet: Sheet, text: int, taken: set[int]) -> list[int]:
    """A title belongs to its text. Another column of text may, or may give the label away."""
    titles = [c for c in sheet.called(*TITLES) if c not in taken and _is_prose(sheet, c, words=1)]
    others = other_texts(sheet, {*taken, *titles, text})
    if others and text not in sheet.called("text", "input"):
        names = [sheet.header[column] for column in sorted([*titles, text, *others])]
        raise UserError(
            f"Several columns hold text: {listed(names, 10)}.",
            f"Name those that new rows will have too: `input: {sheet.header[text]}`, or "
            f"`input: [{', '.join(names)}]`.",
            sheet.path,
        )
    return [*titles, text]


def other_texts(sheet: Sheet, taken: set[int]) -> list[int]:
    return [column for column in _free(sheet, taken) if _is_prose(sheet, column)]


def _is_prose(sheet: Sheet, column: int, words: int = 3) -> bool:
    """Whether many rows have words of their own there, unlike a category, a name or a date."""
    texts = set(map(text_of, sheet.cells(column))) - {""}
    # In a sample that the order of the rows does not change. Some scripts have no spaces.
    sample = sorted(texts)[:: len(texts) // 200 + 1]
    prose = [
        t for t in sample if len(_WORD.findall(t)) >= words and t[0] + t[-1] not in ("[]", "{}")
    ]
    prose = [t for t in prose if 3 * sum(map(str.isdigit, t)) < len(t) and not _LINK.fullmatch(t)]
    return 4 * len(texts) > len(sheet.rows) > 1 and 2 * len(prose) > len(sample)


def _matching(sheet: Sheet, name: str) -> list[int]:
    if "*" in name and name not in sheet.header:
        names = map(column_name, sheet.header)
        if found := [i for i, cell in enumerate(names) if fnmatchcase(cell, column_name(name))]:
            return found
    return [named(sheet, "input", name)]


def _free(sheet: Sheet, taken: set[int]) -> list[int]:
    """The columns of single values that have no role yet, and are no row numbers."""
    return [
        column
        for column, cell in enumerate(sheet.header)
        if column not in taken
        and not _IDS.fullmatch(column_name(cell))
        and not isinstance(sheet.first(column), list | dict)
    ]


def _shown(sheet: Sheet) -> list[str]:
    return [cell[:60] for cell in sheet.header if cell]
