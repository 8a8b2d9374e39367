"""Which of a table's columns plays which role."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from carbonbench.core.data_table import DataTable, column_name, text_of
from carbonbench.core.errors import UserError, listed, suggest
from carbonbench.data.own.media_cells import holds_media
from carbonbench.data.settings import Dataset
from carbonbench.families.label_cells import mark_in
from carbonbench.families.reading import CLASS_COLUMNS, LabelReader
from carbonbench.families.registry import DEFAULT_FAMILY, FAMILIES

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
EMBEDDINGS = ("embedding", "embeddings", "features", "vector")
# Taken only where no column has a name that is usual in some family.
LESSER_LABELS = (
    *("labels", "class_name", "sentiment", "emotion", "score", "rating", "output", "y"),
    *("cats", "choice"),
)
# And these only where no column has one of those.
_PLURAL_LABELS = ("intents", "topics", "categories", "classes", "genres", "emotions", "tags")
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
_IDS = re.compile(r"|id|.*_id|idx|index|row|no\.?|#|unnamed:_\d+|_index_level_\d+_|fold")
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]{2}|(?<!\S)[^\W\d]")
_LINK = re.compile(r"\S+[/@]\S+", re.ASCII)
_NAMED_ROLES = ("domain", "group", "part", "language", "topic", "time")


def is_id(heading: str) -> bool:
    return bool(_IDS.fullmatch(column_name(heading)))


def expected_names(dataset: Dataset) -> list[str]:
    named = [*dataset.input, *dataset.labels, *(getattr(dataset, role) for role in _NAMED_ROLES)]
    usual = [*CAPTIONS, *WORDS, *FILES, *EMBEDDINGS, *LESSER_LABELS, *_PLURAL_LABELS]
    usual += [*(name for pair in PAIRS for name in pair), *_label_names()]
    return [*filter(None, named), *usual]


def named(table: DataTable, role: str, name: str) -> int:
    found = [i for i, cell in enumerate(table.header) if cell == name] or table.called(name)
    if not found:
        cause = f"There is no column '{name}' for the {role}."
        raise UserError(cause, suggest(name, _shown(table)), table.path)
    return only(table, role, found)


def only(table: DataTable, role: str, found: list[int], usual: tuple[str, ...] = ()) -> int:
    if len(found) == 1:
        return found[0]
    declare = f"Name it in the study, as in `dataset: {{path: ..., {role}: COLUMN}}`."
    if not found:
        _refuse_if_headerless(table)
        raise UserError(
            f"No column looks like the {role} ({listed(usual, 3)}); the header has: "
            f"{listed(_shown(table), 10)}.",
            declare + " If the file has no header line, add one." * table.is_typed,
            table.path,
        )
    rivals = [table.header[index] for index in found]
    fix = declare if len(set(rivals)) > 1 else "Rename one of them."
    raise UserError(f"Several columns could be the {role}: {listed(rivals)}.", fix, table.path)


def _refuse_if_headerless(table: DataTable) -> None:
    """A header's cell does not recur below it, as a class does, and is no sentence."""
    recurs = (cell in map(text_of, table.cells(c)) for c, cell in enumerate(table.header) if cell)
    is_named = table.called(*expected_names(Dataset(path=str(table.path))))
    has_sentence = any(cell.count(" ") > 3 for cell in table.header)
    if table.is_typed and not is_named and (any(recurs) or (has_sentence and not table.header[2:])):
        lacks = "" if table.header[1:] else " Put each text's label beside it."
        raise UserError(
            f"The file has no header: its first {table.unit} is an example.",
            f"Add a header that names its columns, such as `text` and `label`.{lacks}",
            table.path,
        )


def label_columns(
    table: DataTable, dataset: Dataset, family: str | None, taken: set[int]
) -> list[int]:
    """One column, or one for each class where the table marks a row's class with a 1."""
    if dataset.label:
        found = sorted({c for name in dataset.labels for c in _matching(table, name, "label")})
        is_read = len(found) == 1 or _are_marks(table, found, family)
        return found if is_read else [only(table, "label", found)]
    if table.annotations:
        return [only(table, "label", table.called(*table.annotations))]
    for usual in (_label_names(family), ("label", "target"), LESSER_LABELS, _PLURAL_LABELS):
        if found := [column for column in table.called(*usual) if column not in taken]:
            return [_with_names(table, only(table, "label", found), family)]
    if found := [column for column in table.declared_as("class") if column not in taken]:
        return [only(table, "label", found)]
    shares = {column: _share_of_marks(table, column) for column in _free(table, taken)}
    clean = [column for column, share in shares.items() if share == 1]
    may_be_one_hot = clean[1:] and (not family or FAMILIES[family].one_class_each)
    if may_be_one_hot and _are_marks(table, clean, DEFAULT_FAMILY):
        return clean
    # By most of their cells, so that a stray one is refused, and its class is not lost.
    marks = [column for column, share in shares.items() if share > 0.75]
    # Beside a column that could hold the classes, flags may as well be facts about the row.
    if not family and any(_recurs(table, c) for c in _free(table, {*taken, *marks})):
        family = DEFAULT_FAMILY
    if len(marks) > 1 and _are_marks(table, marks, family):
        return marks
    return [only(table, "label", [], _label_names())]


def _share_of_marks(table: DataTable, column: int) -> float:
    counts = Counter(cell for cell in table.cells(column) if not isinstance(cell, list | dict))
    marks = sum(count for cell, count in counts.items() if mark_in(cell) is not None)
    return marks / max(sum(count for cell, count in counts.items() if text_of(cell)), 1)


def _are_marks(table: DataTable, columns: list[int], family: str | None) -> bool:
    offered = (reader for name, reader in readers(table, columns).items() if family in (None, name))
    return any(reader.suits_marks() for reader in offered)


def _recurs(table: DataTable, column: int) -> bool:
    return 1 < len(set(map(text_of, table.cells(column)))) <= len(table.rows) / 4


def readers(
    table: DataTable, labels: list[int], classes: Collection[str] = (), is_guess: bool = True
) -> dict[str, LabelReader]:
    """By the name of their family."""
    kinds = {name: family.reader for name, family in FAMILIES.items() if family.reader}
    return {name: reader(table, labels, classes, is_guess) for name, reader in kinds.items()}


def natural_family(table: DataTable, labels: list[int], classes: Collection[str]) -> str:
    for name, reader in readers(table, labels, classes).items():
        if reader.suits_marks() if len(labels) > 1 else reader.suits():
            return name
    return DEFAULT_FAMILY


def _label_names(family: str | None = None) -> tuple[str, ...]:
    """Those that are usual in this family, or in any."""
    families = [FAMILIES[family]] if family else FAMILIES.values()
    return tuple(name for each in families if each.reader for name in each.reader.usual_names)


def _with_names(table: DataTable, column: int, family: str | None) -> int:
    """The column that names these numbers, if there is one: a prompt needs the names."""
    if (not family or FAMILIES[family].one_class_each) and table.is_numeric(column):
        for other in table.called(*LABEL_NAMES):
            if one_to_one(*(list(map(text_of, table.cells(c))) for c in (column, other))):
                return other
    return column


def one_to_one(first: Sequence[Hashable], second: Sequence[Hashable]) -> bool:
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


def passage_of(table: DataTable, inputs: list[int]) -> int | None:
    """Of questions on passages. One passage's questions give each other's answers away."""
    passages, questions = table.called("context", "passage"), table.called("question")
    found = [column for column in inputs if column in passages]
    return found[0] if found and set(inputs) & set(questions) else None


def named_inputs(table: DataTable, dataset: Dataset) -> list[int]:
    return [column for name in dataset.input for column in _matching(table, name)]


def usual_inputs(
    table: DataTable, family: str | None, taken: set[int], group: int | None
) -> list[int]:
    """The group's column stays in an input of two parts, as it would if it were no group."""
    if group in table.called(*_SHARED_INPUTS) and not table.is_numeric(group):
        with suppress(UserError):
            if group in (found := _usual_inputs(table, family, taken - {group})) and found[1:]:
                return found
    return _usual_inputs(table, family, taken)


def _usual_inputs(table: DataTable, family: str | None, taken: set[int]) -> list[int]:
    def called(*names: str) -> list[int]:
        return [column for column in table.called(*names) if column not in taken]

    if family and FAMILIES[family].per_word:
        return [only(table, "input", called(*WORDS) or called(*TEXTS), (*WORDS, *TEXTS))]
    files = [c for c in range(len(table.header)) if c not in taken and holds_media(table, c)]
    # A table of texts may also say which scan or page each came from.
    named_so = [c for c in files if c in called(*FILES)] or ([] if called(*TEXTS) else files)
    if files := [c for c in files if c in table.declared] or named_so:
        captions = called(*CAPTIONS) if holds_media(table, files[0]) == "image" else []
        return [only(table, "input", found) for found in (files, captions) if found]
    if pair := next((pair for pair in PAIRS if all(called(name) for name in pair)), None):
        return [only(table, "input", called(name)) for name in pair]
    if found := called(*TEXTS):
        return _with_title(table, only(table, "input", found), taken)
    # Older releases of doccano call the text `data`.
    data = [column for column in called("data") if _is_prose(table, column)]
    if found := called(*EMBEDDINGS) or called(*WORDS) or called(*FILES) or data:
        return [only(table, "input", found)]
    # Beside the label that a study names, such a column is its number or its parent.
    free = _free(table, taken | set(table.called(*CLASS_COLUMNS)))
    numeric = [column for column in free if table.is_numeric(column)]
    # Numbers beside a sentence are more likely facts about it than features.
    has_prose = any(text_of(table.first(column)).count(" ") > 2 for column in free)
    if len(numeric) > 1 and not has_prose:
        return numeric
    return [only(table, "input", [], TEXTS)]


def _with_title(table: DataTable, text: int, taken: set[int]) -> list[int]:
    """A title belongs to its text. Another column of text may, or may give the label away."""
    titles = [c for c in table.called(*TITLES) if c not in taken and _is_prose(table, c, words=1)]
    others = other_texts(table, {*taken, *titles, text})
    if others and text not in table.called("text", "input"):
        names = [table.header[column] for column in sorted([*titles, text, *others])]
        raise UserError(
            f"Several columns hold text: {listed(names, 10)}.",
            f"Name those that new rows will have too: `input: {table.header[text]}`, or "
            f"`input: [{', '.join(names)}]`.",
            table.path,
        )
    return [*titles, text]


def other_texts(table: DataTable, taken: set[int]) -> list[int]:
    return [column for column in _free(table, taken) if _is_prose(table, column)]


def _is_prose(table: DataTable, column: int, words: int = 3) -> bool:
    """Whether many rows have words of their own there, unlike a category, a name or a date."""
    texts = set(map(text_of, table.cells(column))) - {""}
    # In a sample that the order of the rows does not change. Some scripts have no spaces.
    sample = sorted(texts)[:: len(texts) // 200 + 1]
    prose = [
        t for t in sample if len(_WORD.findall(t)) >= words and t[0] + t[-1] not in ("[]", "{}")
    ]
    prose = [t for t in prose if 3 * sum(map(str.isdigit, t)) < len(t) and not _LINK.fullmatch(t)]
    return 4 * len(texts) > len(table.rows) > 1 and 2 * len(prose) > len(sample)


def _matching(table: DataTable, name: str, role: str = "input") -> list[int]:
    if "*" in name and name not in table.header:
        names = map(column_name, table.header)
        if found := [i for i, cell in enumerate(names) if fnmatchcase(cell, column_name(name))]:
            return found
    return [named(table, role, name)]


def _free(table: DataTable, taken: set[int]) -> list[int]:
    """The columns of single values that have no role yet, and are no row numbers."""
    return [
        column
        for column, cell in enumerate(table.header)
        if column not in taken
        and not is_id(cell)
        and not isinstance(table.first(column), list | dict)
    ]


def _shown(table: DataTable) -> list[str]:
    return [cell[:60] for cell in table.header if cell]
