"""A study's dict, with the classes and tables in it replaced by what a study's file would say."""

import inspect
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from carbonbench.api.child import as_json_value
from carbonbench.backbones.plugin import BackbonePlugin
from carbonbench.core.errors import UserError, located
from carbonbench.core.store import Store
from carbonbench.methods.base import Method

_TABLES = {"dataset", "source"}


def as_written(study: Mapping[str, Any], name_of: Callable[[type], str]) -> dict[str, Any]:
    """`name_of` gives a class's reference."""

    def written(value: Any, keys: tuple[str, ...], beside: Mapping[Any, Any]) -> Any:
        with located(".".join(keys)):
            if inspect.isclass(value):
                is_entry = len(keys) == 2 and keys[0] == "methods"
                return {"method": name_of(value)} if is_entry else name_of(value)
            if isinstance(value, Method | BackbonePlugin):
                fix = f"Give the class {type(value).__name__} itself, and any knobs beside it."
                raise UserError("This is an instance, and each worker makes its own.", fix)
            if _is_table(value):
                return _kept(value, keys, beside)
        if isinstance(value, Mapping):
            return {key: written(item, (*keys, str(key)), value) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [written(item, (*keys, str(at)), beside) for at, item in enumerate(value)]
        return value

    return as_json_value(written(study, (), {}))


def _is_table(value: Any) -> bool:
    """Of pandas, polars, pyarrow or datasets."""
    return hasattr(value, "columns") or hasattr(value, "column_names")


def _kept(table: Any, keys: tuple[str, ...], beside: Mapping[Any, Any]) -> str:
    from carbonbench.api.given_data import as_file, named_columns
    from carbonbench.study.kept_files import KeptFiles

    if keys[:1] != ("tasks",) or _TABLES.isdisjoint(key.partition(".")[0] for key in keys[2:]):
        raise UserError("A table cannot stand here.", "Give it as a task's `dataset`.")
    name = f"{re.sub(r'[^A-Za-z0-9_-]', '_', keys[1])[:100]}.parquet"
    with TemporaryDirectory() as folder:
        file = as_file(table, Path(folder, name), named_columns(beside))
        (kept := KeptFiles(Store(), {name: Path(file).read_bytes()})).write()
    return str(kept.folder / name)
