"""A user's own data, in any layout, as examples."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from carbonbench.core.data_table import (
    LIMIT_MB,
    MAX_CELL_CHARACTERS,
    near_twins,
    text_of,
    twins_error,
)
from carbonbench.core.errors import UserError, all_at_once, counted, listed
from carbonbench.core.files import user_path
from carbonbench.core.text import read_text
from carbonbench.data import conll
from carbonbench.data.examples import Data, Example
from carbonbench.data.own.class_folders import folder_data
from carbonbench.data.own.columns import expected_names
from carbonbench.data.own.features import with_scales
from carbonbench.data.own.formats import WORKBOOKS, read_table
from carbonbench.data.own.grouping import grouped
from carbonbench.data.own.layouts import CONLL, TableFile, layout_of
from carbonbench.data.own.table_examples import table_data
from carbonbench.data.settings import Dataset
from carbonbench.families.registry import FAMILIES


def read_own(dataset: Dataset, family: str | None, by_domain: bool) -> Data:
    """Its media are only named, by their paths."""
    dataset, tables, files = layout_of(dataset, by_domain)
    if tables:
        data = _from_files(tables, dataset, family, by_domain)
    else:
        data = folder_data(user_path(dataset.path), files, dataset)
    if family not in (None, data.family):
        fix = "Remove `family`, or list the data in a table with such targets."
        raise UserError(f"This data serves {data.family}, not {family}.", fix, dataset.path)
    names = {"label": data.classes(), "domain": sorted({e.domain for e in data.examples})}
    for role, found in names.items():
        if twins := near_twins(found):
            raise twins_error(role, twins[0], "in the same data", dataset.path)
    return grouped(with_scales(data, dataset.path), dataset)


def is_conll(path: Path) -> bool:
    suffix = path.suffix.lower()
    if path.is_dir():
        return False
    if suffix in (".txt", ".tsv", ".train", ".dev", ".test", ".testa", ".testb", ""):
        return conll.looks_tagged(read_text(path, LIMIT_MB)[:20_000])
    return suffix in CONLL


def _from_files(
    files: list[TableFile], dataset: Dataset, family: str | None, by_domain: bool
) -> Data:
    pieces: list[Data] = []
    unlabelled = Counter[str]()
    for file in files:
        if file.path.suffix.lower() not in WORKBOOKS:
            dataset.refuse(("sheet",), f"{file.path} is no workbook")
        try:
            data = _from_file(file, dataset, family, by_domain)
        except UserError as error:
            # A competition's test file has no labels.
            if file.part and pieces and not dataset.test:
                error.fix += f" Or name {files[0].path} alone."
            raise
        unlabelled += data.unlabelled
        if not data.examples:
            continue
        # The first file settles what the others must hold, in whatever order.
        family = data.family
        dataset = dataset.model_copy(
            update={"input": tuple(data.columns.get("input", dataset.input))}
        )
        if pieces and _shape(data) != _shape(pieces[0]):
            cause = f"Its inputs are not of the same kind or length as those of {files[0].path}."
            raise UserError(cause, "Save all parts in the same way.", file.path)
        pieces.append(_placed(data, file, bool(dataset.test)) if file.part or file.domain else data)
    held = listed(repr(mark) if mark else "nothing" for mark in sorted(unlabelled))
    if not pieces or (dataset.test and pieces[-1].examples[0].part != "test"):
        cause = f"No row has a label: the label column holds {held}."
        raise UserError(
            cause,
            "Label some rows, or name another `label`.",
            dataset.test if pieces else dataset.path,
        )
    left_out = (
        f"{dataset.path}: left out as unlabelled: {counted(unlabelled.total(), 'row')} with {held} "
        "for a label."
    ) + " If that is a class, list it with the others in `classes`." * any(unlabelled)
    return replace(
        pieces[0],
        warnings=[line for data in pieces for line in data.warnings]
        + [left_out] * bool(unlabelled),
        unlabelled=unlabelled,
        examples=[example for data in pieces for example in data.examples],
        origins=[origin for data in pieces for origin in data.origins],
        sources={name: source for data in pieces for name, source in data.sources.items()},
        ties={
            name: [cell for d in pieces for cell in d.ties.get(name, [""] * len(d.examples))]
            for name in dict.fromkeys(name for data in pieces for name in data.ties)
        },
    )


def _from_file(file: TableFile, dataset: Dataset, family: str | None, by_domain: bool) -> Data:
    if is_conll(file.path):
        return _conll_data(file.path, dataset, family)
    with all_at_once(file.path) as report:
        table = read_table(file.path, expected_names(dataset), dataset.sheet, report)
        return table_data(table, dataset, family, by_domain, bool(file.part))


def _shape(data: Data) -> tuple[str, int]:
    return data.modality, len(data.examples[0].input) if data.modality == "features" else 0


def _placed(data: Data, file: TableFile, is_named: bool) -> Data:
    """A column's part comes before the file's, unless the study has named the file as that part."""
    parts = (file.part if is_named else example.part or file.part for example in data.examples)
    examples = [
        example._replace(part=part, domain=example.domain or file.domain)
        for example, part in zip(data.examples, parts, strict=True)
    ]
    return replace(data, examples=examples)


def _conll_data(path: Path, dataset: Dataset, family: str | None) -> Data:
    """`input` and `label` number its columns. Other roles name comments: `# intent = weather`."""
    dataset.refuse(("part", "time", "root"), f"{path} is a CoNLL file")
    roles = {role: dataset.column(role) for role in ("domain", "group", "language", "topic")}
    word, tag = " ".join(dataset.input), " ".join(dataset.labels)
    if (family and FAMILIES[family].one_class_each) or not (tag or "0").isdecimal():
        roles["label"], tag = tag or "intent", "-1"
    if not (word or "0").isdecimal():
        raise UserError("A CoNLL file's columns have no names.", "Write `input: 1`.", path)
    text, examples = read_text(path, LIMIT_MB), []
    for tagged, comments, line in conll.sentences(text, path, int(word or 0), int(tag or 0)):
        place = f"{path}:{line}"
        if len(tagged.text) > MAX_CELL_CHARACTERS:
            cause = f"The sentence is over the limit of {MAX_CELL_CHARACTERS:,} characters."
            raise UserError(cause, "Put an empty line after each sentence.", place)
        facts = {}
        for role, key in roles.items():
            if key:
                facts[role] = text_of(comments.get(key.casefold()))
                if not facts[role]:
                    cause = f"The sentence has no comment that gives its {role}."
                    raise UserError(cause, f"Write `# {key} = ...` above it.", place)
        example = Example(tagged.text, target=None if "label" in roles else tagged.tags)
        examples.append(example._replace(**facts))  # type: ignore[arg-type]
    return Data(examples, family="classification" if "label" in roles else "tagging")
