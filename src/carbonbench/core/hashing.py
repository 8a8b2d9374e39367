"""Hashes that are the same in every process."""

import hashlib
import json
from pathlib import Path
from typing import Any

KEY_LENGTH = 24


canonical_json = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def digest(value: Any) -> str:
    """The key of any JSON value. The order of a map's keys does not matter."""
    return digest_of_json(canonical_json(value))


def digest_of_json(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:KEY_LENGTH]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
