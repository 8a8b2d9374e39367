"""The content-keyed store that all studies in a folder share.

An entry is gzip, whose checksum shows damage, around two lines of JSON: a header (format
version, the entry's own address, a short summary) and the body.
"""

import gzip
import hashlib
import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from carbonbench.core.errors import UserError
from carbonbench.core.files import replacing, write_text

# In 1, pools and episodes held their inputs, and shards their scores as numbers.
FORMAT = 2
SUFFIX = ".json.gz"
RESULTS = Path("results")


class DamagedEntry(UserError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            "This store file is damaged.", "Run the same command again to rebuild it.", path
        )


@dataclass(frozen=True)
class Entry:
    """An entry that is whole."""

    checksum: str
    summary: dict[str, Any]
    encoded_body: bytes


@dataclass(frozen=True)
class Store:
    """Entries by address, such as `shards/<key>/0-30`."""

    root: Path = RESULTS / "store"

    def path(self, address: str) -> Path:
        return self.root / f"{address}{SUFFIX}"

    def write(self, address: str, body: Any, summary: dict[str, Any] | None = None) -> None:
        header = {"format": FORMAT, "address": address, "summary": summary or {}}
        content = f"{json.dumps(header)}\n{json.dumps(body)}\n".encode()
        with replacing(self.path(address)) as partial:
            # Numbers are most of an entry, and a higher level saves little of them for its time.
            partial.write_bytes(gzip.compress(content, compresslevel=1, mtime=0))

    def read(self, address: str) -> Any:
        return json.loads(self._open(address).encoded_body)

    def inspect(self, address: str) -> Entry | None:
        """The entry, or None if it is missing or damaged."""
        try:
            return self._open(address)
        except (FileNotFoundError, DamagedEntry):
            return None

    def recall(self, address: str) -> Any | None:
        """The body, or None if the entry is missing or damaged."""
        entry = self.inspect(address)
        return json.loads(entry.encoded_body) if entry else None

    def remove(self, address: str) -> None:
        self.path(address).unlink(missing_ok=True)

    def addresses(self, kind: str) -> list[str]:
        paths = (self.root / kind).rglob(f"[!.]*{SUFFIX}")
        return sorted(p.relative_to(self.root).as_posix().removesuffix(SUFFIX) for p in paths)

    def lock_path(self, name: str) -> Path:
        return self.root / "locks" / f"{name}.lock"

    def check_format(self) -> None:
        marker = self.root / "FORMAT"
        written = marker.read_bytes().strip() if marker.exists() else b""
        if written.isdigit():
            refuse_newer(int(written), FORMAT, self.root)

    def mark_format(self) -> None:
        write_text(self.root / "FORMAT", f"{FORMAT}\n")

    def _open(self, address: str) -> Entry:
        path = self.path(address)
        raw = path.read_bytes()
        try:
            first_line, _, body = gzip.decompress(raw).partition(b"\n")
            header = json.loads(first_line)
            refuse_newer(header["format"], FORMAT, path)
            if header["address"] == address:
                return Entry(hashlib.sha256(raw).hexdigest(), header["summary"], body)
        except (OSError, EOFError, zlib.error, ValueError, KeyError, TypeError):
            pass
        raise DamagedEntry(path)


def refuse_newer(found: int, known: int, place: object) -> None:
    if found > known:
        raise UserError(
            f"A newer CarbonBench wrote this, in format {found}; this one reads up to {known}.",
            "Upgrade CarbonBench, or work in another folder. Nothing was changed.",
            place,
        )
