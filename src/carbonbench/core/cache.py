"""The user's cache, which all studies share."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from carbonbench.core.files import user_path, write_text
from carbonbench.core.hashing import digest


def cache_folder() -> Path:
    chosen = os.environ.get("CARBONBENCH_CACHE")
    return user_path(chosen) if chosen else platformdirs.user_cache_path("carbonbench")


class Memo:
    """A JSON value that only saves time, so that a lost or read-only cache changes no result."""

    def __init__(self, *key: Any) -> None:
        self._path = cache_folder() / "memos" / f"{digest(key)}.json"

    def recall(self) -> Any:
        with suppress(OSError, ValueError):
            return json.loads(self._path.read_bytes())
        return None

    def keep(self, value: Any) -> None:
        with suppress(OSError):
            write_text(self._path, json.dumps(value))
