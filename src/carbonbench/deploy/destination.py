"""Where a model's folder may be written, and writing it whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from carbonbench.core.errors import UserError, listed
from carbonbench.core.files import PARTIAL_PREFIX
from carbonbench.runtime.predict import MANIFEST, ModelError, declared, read_manifest

README = "README.txt"
_ANOTHER_FOLDER = "Give --out a new folder. Nothing was changed."


def files_under(folder: Path) -> set[str]:
    paths = (path.relative_to(folder) for path in folder.rglob("*") if _is_a_file(path))
    return {path.as_posix() for path in paths if "__pycache__" not in path.parts}


def _is_a_file(path: Path) -> bool:
    return path.is_symlink() or not path.is_dir()


def check_unchanged(folder: Path, about: Mapping[str, Any]) -> None:
    try:
        is_same = read_manifest(folder) == about
    except ModelError:
        is_same = False
    if not is_same:
        cause = "The folder has changed or gone since this model was loaded from it."
        raise UserError(cause, "Put it back, or load the model again.", folder)


def check_destination(out: Path) -> None:
    """An export replaces nothing but an earlier one."""
    if not out.exists():
        return
    if not out.is_dir():
        raise UserError("This is a file, and a model is a folder.", _ANOTHER_FOLDER, out)
    manifest = declared(out)
    own = {MANIFEST, README, *manifest.get("files", ())} if manifest else set()
    if others := sorted(files_under(out) - own):
        cause = f"The folder holds files that no export wrote: {listed(others, 3)}."
        raise UserError(cause, _ANOTHER_FOLDER, out)
    if out.is_mount() or Path.cwd().is_relative_to(out):
        cause = "A mount point or the working directory cannot be replaced in one step."
        raise UserError(cause, "Give --out a folder inside it.", out)


@contextmanager
def replacing_folder(out: Path) -> Iterator[Path]:
    """Yields an empty folder, which becomes `out` if nothing fails."""
    partial = out.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(6)}")
    earlier = partial.with_suffix(".earlier")
    try:
        partial.mkdir(parents=True)
    except OSError as error:
        raise UserError(
            f"No folder can be made here ({error.strerror}).", _ANOTHER_FOLDER, out
        ) from None
    try:
        yield partial
        for name in files_under(partial):
            with (partial / name).open("rb+") as file:
                os.fsync(file.fileno())
        check_destination(out)  # again, since a fit can take long
        try:
            if out.exists():
                out.rename(earlier)
            partial.rename(out)
        finally:
            if earlier.exists() and not out.exists():
                earlier.rename(out)
        shutil.rmtree(earlier, ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
