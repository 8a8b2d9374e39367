"""Data sets of Hugging Face's `datasets` library: in memory, or in a folder of `save_to_disk`."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from carbonbench.core.data_table import DataTable, refuse_if_it_unpacks_larger
from carbonbench.core.errors import UserError
from carbonbench.data.own.arrow_tables import arrow_blocks, with_class_names
from carbonbench.data.parts import PART_COLUMNS, PARTS, part_in

if TYPE_CHECKING:
    from pyarrow import Table


def is_dataset(data: object) -> bool:
    """Whether it is a `Dataset` or a `DatasetDict`, which needs no import to tell."""
    library = sys.modules.get("datasets")
    return library is not None and isinstance(data, library.Dataset | library.DatasetDict)


def as_arrow(data: Any, embed: bool = True) -> "Table":
    """With its classes' names, and its features as metadata. Splits become a column of parts.

    With `embed`, the images and clips that it lists on this machine are read into it.
    """
    import datasets
    import pyarrow as pa

    if isinstance(data, datasets.Dataset):
        table = data.with_format("arrow")[:]
        table = table.replace_schema_metadata(data.features.arrow_schema.metadata)
        for at, (name, feature) in enumerate(data.features.items()):
            if embed and isinstance(feature, datasets.Image | datasets.Audio):
                cells = map(_embedded, table[name].to_pylist())
                table = table.set_column(at, name, pa.array(cells, feature.pa_type))
        return with_class_names(table)
    features = {name: own for split in data.values() for name, own in split.features.items()}
    try:
        tables = [as_arrow(split, embed) for split in data.values()]
        table = pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise UserError(f"The splits cannot be joined ({error}).", "Give one of them.") from None
    column = next(name for name in PART_COLUMNS if name not in features)
    features[column] = datasets.ClassLabel(names=sorted({*PARTS.values()}))
    parts = [part_in(name) or None for name, split in data.items() for _ in range(len(split))]
    table = table.append_column(column, pa.array(parts, pa.string()))
    return table.replace_schema_metadata(datasets.Features(features).arrow_schema.metadata)


def _embedded(cell: dict[str, Any] | None) -> dict[str, Any] | None:
    """A file that is missing, or is an address, stays without bytes and is named on reading."""
    from datasets.utils.file_utils import xopen

    if cell and not cell["bytes"] and "://" not in (cell["path"] or "").removeprefix("zip://"):
        with suppress(OSError), xopen(cell["path"] or "", "rb") as file:
            return {"bytes": file.read(), "path": Path(cell["path"].partition("::")[0]).name}
    return cell


def is_saved(path: Path) -> bool:
    """Whether `save_to_disk` wrote one table here."""
    return (path / "state.json").is_file() and (path / "dataset_info.json").is_file()


def saved_splits(folder: Path) -> dict[str, Path]:
    """What `save_to_disk` wrote here, if anything. A single `Dataset` has no name."""
    if is_saved(folder):
        return {"": folder}
    if not (listing := folder / "dataset_dict.json").is_file():
        return {}
    try:
        splits = {name: folder / name for name in json.loads(listing.read_bytes())["splits"]}
    except (ValueError, KeyError, TypeError):
        raise UserError("This is no list of splits.", "Save the data set again.", listing) from None
    for name, path in splits.items():
        if not is_saved(path):
            raise UserError(f"The split '{name}' is missing.", "Copy the whole folder.", folder)
    return splits


def saved_blocks(folder: Path, size: int | None) -> Iterator[DataTable]:
    with library(folder, "Save the data set again.") as datasets:
        table = as_arrow(datasets.load_from_disk(folder.absolute()), embed=False)
    if size is None:
        refuse_if_it_unpacks_larger(folder, table.nbytes)
    starts = range(0, len(table) or 1, size or sys.maxsize)
    return arrow_blocks(folder, (table.slice(start, size) for start in starts))


@contextmanager
def library(place: object, fix: str) -> Iterator[Any]:
    """`datasets`, without its progress bars or its download counter, which is on another host."""
    from unittest.mock import patch

    if find_spec("datasets") is None:
        raise UserError(
            "Reading this needs the `datasets` library, which is not installed.",
            "Install the extra, from a checkout of CarbonBench: pip install '.[datasets]'.",
            place,
        )
    import datasets

    had_bars = not datasets.are_progress_bars_disabled()
    datasets.disable_progress_bars()
    try:
        with patch.object(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False):
            yield datasets
    except UserError:
        raise
    except Exception as error:  # A bad file gives whatever its parser raises.
        found = error.__cause__ or error
        reason = str(found).strip().partition("\n")[0].rstrip(".") or type(found).__name__
        raise UserError(f"`datasets` cannot read this ({reason:.300}).", fix, place) from None
    finally:
        if had_bars:
            datasets.enable_progress_bars()
