"""Writing a folder whole or not at all, and never over anything but an earlier export."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from carbonbench.core.errors import UserError, listed
from carbonbench.core.files import PARTIAL_PREFIX
from carbonbench.deploy.manifest import NAME, README, declared, files_under

_FIX = "Give --out a new folder. Nothing was changed."


def check_destination(out: Path) -> None:
    if not out.exists():
        return
    if not out.is_dir():
        raise UserError("This is a file, and a model is a folder.", _FIX, out)
    manifest = declared(out)
    own = {NAME, README, *manifest.get("files", ())} if manifest else set()
    if others := sorted(files_under(out) - own):
        cause = f"The folder holds files that no export wrote: {listed(others, 3)}."
        raise UserError(cause, _FIX, out)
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
        raise UserError(f"No folder can be made here ({error.strerror}).", _FIX, out) from None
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
