"""Where an image's or a clip's bytes lie."""

import zipfile
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from carbonbench.core import media


class Source(NamedTuple):
    """A file, a member of a zip file, or bytes that have no file of their own."""

    path: Path
    member: str = ""
    held: bytes | None = None
    turn: int = 0  # degrees anticlockwise, where a split list makes new classes by rotation

    def read(self) -> bytes:
        if self.held is not None:
            content = self.held
        else:
            content = (
                _archive(self.path).read(self.member) if self.member else self.path.read_bytes()
            )
        if self.turn:
            return media.encode(media.decode("image", content).rotate(self.turn, expand=True))
        return content

    def __str__(self) -> str:
        return f"{self.path}:{self.member}" if self.member else str(self.path)


def signature(path: Path) -> str:
    """Changes whenever the file does, and is known without reading it."""
    status = path.stat()
    return f"{path.absolute()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


@lru_cache(maxsize=4)
def _archive(path: Path) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)
