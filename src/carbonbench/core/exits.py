"""How every entry point ends on a mistake: one message, and exit status 2."""

import atexit
import errno
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from carbonbench.core import events
from carbonbench.core.errors import UserError
from carbonbench.core.text import printable

MISTAKE = 2
_FIXES = {
    errno.ENOSPC: "Free some space",
    errno.EDQUOT: "Free some of your quota",
    errno.EACCES: "Mend its permissions",
    errno.EROFS: "Work in a folder that you can write to",
    # From a library's own lock, as on the model hub's cache.
    errno.ENOLCK: "Put the working directory and HF_HOME on a file system that grants locks",
    errno.ENOTDIR: "Move the file that stands in a folder's place",
    errno.EEXIST: "Move the file that stands in a folder's place",
}


@contextmanager
def explaining_os_errors() -> Iterator[None]:
    """Those that a user can mend become a `UserError`."""
    try:
        yield
    except OSError as error:
        if error.errno not in _FIXES:
            raise
        fix = f"{_FIXES[error.errno]}, then run the same command again. Finished work is kept."
        raise UserError(f"{error.strerror}.", fix, error.filename) from None


@contextmanager
def exit_on_mistake() -> Iterator[None]:
    atexit.register(gc.freeze)  # Or Python walks the libraries' objects several times as it exits.
    try:
        with explaining_os_errors():
            yield
    except UserError as error:
        events.emit("mistake", cause=error.cause, fix=error.fix, place=str(error.place or ""))
        try:
            print(f"Error: {printable(error)}", file=sys.stderr, flush=True)
        finally:
            sys.exit(MISTAKE)
