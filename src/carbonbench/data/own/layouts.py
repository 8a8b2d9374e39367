"""What a user's path holds: tables, a data set's splits, CoNLL files, or class folders."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from carbonbench.core.data_table import LIMIT_MB
from carbonbench.core.errors import UserError, listed, suggest
from carbonbench.core.files import user_path
from carbonbench.core.media import SUFFIXES
from carbonbench.core.text import read_text
from carbonbench.data.own.formats import TABLES
from carbonbench.data.own.hub import hub_splits, is_on_hub
from carbonbench.data.own.hugging_face import saved_splits
from carbonbench.data.own.walking import Relative, files_in, files_under, suffix_of
from carbonbench.data.parts import PARTS, part_in
from carbonbench.data.public.catalogue import catalogue
from carbonbench.data.settings import AUTO, Dataset

CONLL = (".conll", ".conllu", ".bio", ".iob", ".iob2", ".bmes")
# The pieces of one table, as Spark, Arrow, Dask and Hugging Face write them.
_SHARD = re.compile(r"^part[-.]\d+|-\d{5}-of-\d{5}")


class TableFile(NamedTuple):
    """A table or a CoNLL file, and what its place in a folder says of its rows."""

    path: Path
    part: str = ""
    domain: str = ""


class DataLayout(NamedTuple):
    dataset: Dataset  # with the columns that the layout itself names
    tables: list[TableFile]  # none, for class folders
    files: list[Relative]  # all that lie in and beside class folders


def layout_of(dataset: Dataset, by_domain: bool = False) -> DataLayout:
    if dataset.test:
        sides = {"train": dataset.path, "test": dataset.test}
        return DataLayout(dataset, [t for part in sides for t in _as_part(sides[part], part)], [])
    path = user_path(dataset.path)
    if splits := hub_splits(dataset.path) if is_on_hub(dataset.path) else saved_splits(path):
        tables = [TableFile(file, part_in(name)) for name, file in splits.items()]
        return DataLayout(dataset, sorted(tables, key=lambda file: file.part != "train"), [])
    if path.is_file():
        return DataLayout(dataset, [TableFile(path)], [])
    if not path.is_dir():
        raise _not_found(path)
    # These two need no walk through what may be a million images.
    top = {name.casefold(): name for name in files_in(path)}
    if "labels.csv" in top and "info.json" in top:
        dataset = _meta_album(dataset, path / top["info.json"], by_domain)
        return DataLayout(dataset, [TableFile(path / top["labels.csv"])], [])
    parted: list[Relative] = [
        (name,) for name in top.values() if suffix_of(name) in TABLES and part_in(name)
    ]
    if len(set(map(_part_of, parted))) > 1 and not dataset.lists:
        return DataLayout(dataset, _with_parts(path, parted), [])
    files = files_under(path)
    leaves = {file[:-1] for file in files if suffix_of(file[-1]) in SUFFIXES}
    if len({tuple(s for s in leaf if s.casefold() not in PARTS) for leaf in leaves} - {()}) > 1:
        return DataLayout(dataset, [], files)
    tables = _tables(path, files, dataset)
    return DataLayout(dataset, tables, [] if tables else files)


def _as_part(path: str, part: str) -> list[TableFile]:
    tables = layout_of(Dataset(path=path)).tables
    if not tables:
        fix = "Put the class folders under train/ and test/ of one folder, with `split: official`."
        raise UserError("`test` is for tables, and this holds none.", fix, path)
    if len(parts := {table.part or "others" for table in tables}) > 1:
        fix = (
            f"Name the one that is the {part} part. Or remove `test`, and write `split: official`."
        )
        raise UserError(f"This has parts of its own: {listed(sorted(parts))}.", fix, path)
    return [table._replace(part=part) for table in tables]


def _not_found(path: Path) -> UserError:
    if not path.suffix and len(path.parts) == 1:
        cause = f"'{path}' is neither a file, a folder nor a data set of the catalogue."
        return UserError(cause, suggest(path, catalogue()))
    return UserError(
        f"The {'file' if path.suffix else 'folder'} '{path}' does not exist.",
        f"Mend the path, which is relative to the working directory, {Path.cwd()}.",
    )


def _meta_album(dataset: Dataset, path: Path, by_domain: bool) -> Dataset:
    try:
        info = {**json.loads(read_text(path, LIMIT_MB))}
    except (ValueError, TypeError):
        cause = "This is not the JSON object that Meta-Album's layout has here."
        raise UserError(cause, "Mend it, or name labels.csv itself.", path) from None
    named = {
        "input": dataset.input or (info.get("image_column_name") or "FILE_NAME",),
        "label": dataset.label or info.get("category_column_name") or "CATEGORY",
    }
    if by_domain and dataset.domain == AUTO and info.get("has_super_categories"):
        named["domain"] = info.get("super_category_column_name") or "SUPER_CATEGORY"
    return dataset.model_copy(update=named)


def _tables(folder: Path, files: list[Relative], dataset: Dataset) -> list[TableFile]:
    aside = dataset.descriptions and Path(dataset.descriptions).name
    readable = [
        file
        for file in files
        if len(file) <= 2 and suffix_of(file[-1]) in (*TABLES, *CONLL, ".txt") and file[-1] != aside
    ]
    tables = [file for file in readable if suffix_of(file[-1]) != ".txt"]
    texts = [file for file in readable if file[-1][:-4].casefold() in PARTS]
    top_texts = [file for file in readable if len(file) == 1]
    # Tables beside the folder's other files come before those in folders of their own.
    for candidates in ([t for t in tables if len(t) == 1], top_texts, tables, texts):
        if parted := [file for file in candidates if _part_of(file)]:
            return _with_parts(folder, parted)
    top = [file for file in tables if len(file) == 1]
    if len(top) > 1 and not all(_SHARD.search(file[0]) for file in top):
        raise UserError(
            f"Several tables could hold the data: {listed(file[0] for file in top)}.",
            "Name one of them, or call them train, validation and test.",
            folder,
        )
    return [TableFile(folder / file[0]) for file in top]


def _part_of(file: Relative) -> str:
    return part_in(file[-1]) or PARTS.get(file[0].casefold(), "")


def _with_parts(folder: Path, files: list[Relative]) -> list[TableFile]:
    """Folders above the files are domains, unless there is only one or they name the parts."""
    above = {file: file[0] for file in files if file[1:] and file[0].casefold() not in PARTS}
    domains = above if len(set(above.values())) > 1 else {}
    found = [
        TableFile(folder.joinpath(*file), _part_of(file), domains.get(file, "")) for file in files
    ]
    return sorted(found, key=lambda file: file.part != "train")
