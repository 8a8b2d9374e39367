"""A folder of files, such as images and clips, named by the hash of their bytes to show damage."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from carbonbench.core.files import replacing
from carbonbench.core.hashing import KEY_LENGTH
from carbonbench.core.store import DamagedEntry, Store

# Only so that a person can open them. Decoding goes by the bytes.
_SUFFIXES = {
    **{(0, b"\x89PNG"): ".png", (0, b"\xff\xd8"): ".jpg", (0, b"GIF"): ".gif", (0, b"BM"): ".bmp"},
    **{(0, b"II*"): ".tif", (0, b"MM\0*"): ".tif", (8, b"WEBP"): ".webp", (8, b"avif"): ".avif"},
    **{(8, b"WAVE"): ".wav", (0, b"fLaC"): ".flac", (0, b"OggS"): ".ogg", (8, b"AIF"): ".aiff"},
    **{(0, b"ID3"): ".mp3", (0, b"\xff\xfb"): ".mp3", (0, b"PK\3\4"): ".zip"},
}


@dataclass(frozen=True)
class MediaFiles:
    root: Path

    @classmethod
    def of(cls, store: Store) -> "MediaFiles":
        return cls(store.root / "media")

    def write(self, content: bytes) -> str:
        """Returns the file's name. A damaged file of that name is replaced."""
        name = _name(content)
        if not self.is_whole(name):
            with replacing(self.root / name) as partial:
                partial.write_bytes(content)
        return name

    def read(self, name: str) -> bytes:
        path = self.root / name
        if not path.is_file() or _name(content := path.read_bytes()) != name:
            raise DamagedEntry(path)
        return content

    def is_whole(self, name: str) -> bool:
        try:
            self.read(name)
        except DamagedEntry:
            return False
        return True

    def others(self, names: set[str]) -> list[Path]:
        """The finished files that are not among these."""
        return [path for path in self.root.glob("*/[!.]*") if self._name_of(path) not in names]

    def _name_of(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()


def _name(content: bytes) -> str:
    key = hashlib.sha256(content).hexdigest()[:KEY_LENGTH]
    suffixes = (suffix for (at, mark), suffix in _SUFFIXES.items() if content.startswith(mark, at))
    return f"{key[:2]}/{key}{next(suffixes, '')}"
