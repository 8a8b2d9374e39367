"""Data as a caller gives it: a path, or a table in memory."""

import os
import re
import reprlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from carbonbench.core.errors import UserError
from carbonbench.core.files import replacing
from carbonbench.data.examples import Data
from carbonbench.data.loading import pinned
from carbonbench.data.own.hugging_face import as_arrow, is_dataset
from carbonbench.data.settings import Dataset
from carbonbench.deploy.manifest import LabelType

if TYPE_CHECKING:
    from pandas import DataFrame

ROWS, THE_TABLE = "rows.parquet", "The table"
_ROLES = ("label", "input", "group", "domain", "part", "language", "topic", "time")
_IN_A_STUDY = r"( in the study)?,? as in `dataset: \{path: \.\.\., (\w+): (\w+)\}`"


def given_dataset(data: Any, folder: Path, name: str = ROWS, **keys: Any) -> Dataset:
    """`keys` are a `Dataset`'s, and None stands for a default."""
    given = {key: os.fspath(v) if isinstance(v, os.PathLike) else v for key, v in keys.items()}
    given = {key: value for key, value in given.items() if value is not None}
    wanted = named_columns(given)
    try:
        return pinned(Dataset(path=as_file(data, folder / name, wanted), **given))
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"`{first['loc'][0]}` cannot be {reprlib.repr(first['input'])}."
        raise UserError(cause, f"{first['msg']}.") from None


def named_columns(keys: Mapping[str, Any]) -> list[str]:
    """By a `Dataset`'s keys."""
    roles = (keys.get(role, ()) for role in _ROLES)
    return [column for own in roles for column in (own if isinstance(own, list | tuple) else [own])]


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def as_frame(data: Any, columns: Callable[[], Sequence[str]] = tuple) -> "DataFrame":
    """Bare inputs, such as a list of texts or an array, get the names of the `columns`."""
    import pandas as pd

    data = as_arrow(data) if is_dataset(data) else data
    # polars and pyarrow both have this method.
    table = data.to_pandas() if hasattr(data, "to_pandas") else data
    try:
        frame = pd.DataFrame(table)
    except (TypeError, ValueError):
        cause = f"{reprlib.repr(data)} is neither a table nor a path."
        raise UserError(cause, "Give a DataFrame, or the path of a file or a folder.") from None
    is_bare = isinstance(table, pd.Series) or isinstance(frame.columns, pd.RangeIndex)
    names = columns() if is_bare else ()
    return frame.set_axis(names, axis=1) if frame.shape[1] == len(names) else frame


def as_file(data: Any, file: Path, wanted: Collection[str] = ()) -> str:
    """A path stays. A table is written to `file`, with its index's ids and `wanted` levels."""
    if is_path(data):
        return os.fspath(data)
    import pyarrow as pa
    from pyarrow.parquet import write_table

    from carbonbench.data.own.columns import is_id

    if is_dataset(data):  # A frame would lose its features.
        with replacing(file) as partial:
            write_table(as_arrow(data), partial)
        return str(file)
    frame = as_frame(data)
    named = [own for own in frame.index.names if own is not None and own not in frame]
    if levels := [own for own in named if own in wanted or is_id(str(own))]:
        frame = frame.reset_index(levels)
    frame = frame.rename(columns=str).reset_index(drop=True)
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise UserError(f"Two columns are called '{twice}'.", "Rename or drop one.")
    for name in frame:
        try:
            pa.array(frame[name])
        except (pa.ArrowException, OverflowError):  # its cells are of several types
            frame[name] = frame[name].map(_as_text, na_action="ignore").astype(object)
    with replacing(file) as partial:
        frame.to_parquet(partial, index=False)
    return str(file)


def input_columns(data: Data) -> Sequence[str]:
    return data.columns.get("input", ["input"])


def label_type(file: str, columns: Sequence[str]) -> LabelType:
    """Of a table that `as_file` wrote. With a column for each label, the labels are their names."""
    import pyarrow as pa
    from pyarrow.parquet import read_schema

    kind = read_schema(file).field(columns[0]).type if len(columns) == 1 else pa.string()
    kind = getattr(kind, "value_type", kind)  # of categories, or of lists
    if pa.types.is_integer(kind):
        return "int"
    return "bool" if pa.types.is_boolean(kind) else "float" if pa.types.is_floating(kind) else "str"


@contextmanager
def naming_the_table(file: str, name: str = THE_TABLE) -> Iterator[None]:
    """The caller knows neither the file that a frame was written to, nor the study's keys."""
    try:
        yield
    except UserError as error:
        if f"{file}, row" in str(error):
            error.fix += "\nRows are counted from 1, whatever the table's index."
        error.place = error.place and str(error.place).replace(file, name)
        error.cause, error.fix = (own.replace(file, name) for own in (error.cause, error.fix))
        error.fix = re.sub(_IN_A_STUDY, r" as in `\2='\3'`", error.fix)
        error.fix = re.sub(r"`--([a-z]+) (\w+)`", r"`\1='\2'`", error.fix).replace("`--", "`")
        raise


def _as_text(cell: Any) -> str:
    if hasattr(cell, "size") and hasattr(cell, "mode"):
        raise UserError("The table holds images, and not their files.", "Give their paths.")
    return str(cell)
