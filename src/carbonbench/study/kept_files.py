"""Code and tables that a study names but that had no file of their own, as in a notebook."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from carbonbench.core.files import replacing
from carbonbench.core.hashing import digest
from carbonbench.core.store import Store

KEPT = "given"


def is_kept(path: str) -> bool:
    return path.startswith(f"{Store().root / KEPT}/")


class KeptFiles:
    """A folder in the store, named by their content, so that the same ones give the same study."""

    def __init__(self, store: Store, files: Mapping[str, bytes]) -> None:
        hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        self.folder, self._files = store.root / KEPT / digest(hashes), files

    def write(self, mend: bool = True) -> list[Path]:
        """Returns those that had been edited. Without `mend` they stay so, as for a debugger."""
        edited = []
        for name, content in self._files.items():
            if (path := self.folder / name).exists():
                if path.read_bytes() == content:
                    continue
                edited.append(path)
            if mend or not path.exists():
                with replacing(path) as partial:
                    partial.write_bytes(content)
        return edited
