"""Files that travel inside the page, gzipped, for its scripts to unpack."""

import base64
import gzip
from collections.abc import Iterable
from pathlib import Path


def packed(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, 6, mtime=0)).decode()


def fitted_files(folder: Path, paths: Iterable[Path], room: float) -> dict[str, str]:
    """By their place in the folder. The small ones get room first."""
    files = {}
    for path in sorted(filter(Path.exists, paths), key=lambda path: path.stat().st_size):
        text = packed(path.read_bytes())
        if (room := room - len(text)) < 0:
            break
        files[path.relative_to(folder).as_posix()] = text
    return files
