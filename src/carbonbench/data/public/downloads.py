"""The download cache. A file is trusted only while it has its pinned hash."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any

from carbonbench.core import events
from carbonbench.core.cache import cache_folder
from carbonbench.core.hashing import file_sha256
from carbonbench.core.locks import holding

OnBytes = Callable[[int], None]
_ATTEMPTS = 3


class Unavailable(Exception):
    """One source cannot give the data; another may."""


def cached_path(sha256: str) -> Path:
    return cache_folder() / "sha256" / sha256


def is_whole(path: Path, sha256: str) -> bool:
    return path.is_file() and file_sha256(path) == sha256


def from_url(session: Any, url: str, sha256: str, on_bytes: OnBytes) -> Path:
    """Goes on from what an earlier try left. The caller holds the data set's lock."""
    import requests

    path = cached_path(sha256)
    partial = path.with_suffix(".part")
    path.parent.mkdir(parents=True, exist_ok=True)
    shown = 0

    def show(size: int) -> None:
        nonlocal shown
        on_bytes(size - shown)
        shown = size

    for _ in range(_ATTEMPTS):
        try:
            _download_rest(session, url, partial, show)
        except requests.HTTPError as error:
            assert error.response is not None
            problem = f"could not be fetched (HTTP {error.response.status_code})"
        except requests.RequestException as error:
            problem = f"could not be fetched ({type(error).__name__})"
        else:
            if is_whole(partial, sha256):
                show(partial.stat().st_size)
                return partial.replace(path)
            partial.unlink(missing_ok=True)
            problem = "does not have the pinned SHA-256"
    raise Unavailable(f"{url} {problem}")


def _download_rest(session: Any, url: str, partial: Path, on_size: OnBytes) -> None:
    start = partial.stat().st_size if partial.exists() else 0
    # A range counts the bytes that are sent, so they must be the file's own.
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    with session.get(url, headers=headers, stream=True, timeout=30) as reply:
        if reply.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return
        reply.raise_for_status()
        with partial.open(
            "ab" if reply.status_code == HTTPStatus.PARTIAL_CONTENT else "wb"
        ) as file:
            for chunk in reply.iter_content(1 << 16):
                file.write(chunk)
                on_size(file.tell())


def from_package_index(requirement: str, sha256: str) -> Path:
    """A wheel alone, through pip, which knows the user's index. None of its code runs."""
    path = cached_path(sha256)
    if is_whole(path, sha256):
        return path
    with holding(path.with_suffix(".lock"), f"another download of {requirement}"):
        if not is_whole(path, sha256):
            events.note(f"Downloading {requirement} for the data in it. It is not installed.")
            # A fixed name, so that what a killed download left is cleared by the next.
            folder = path.with_suffix(".download")
            shutil.rmtree(folder, ignore_errors=True)
            if not is_whole(wheel := _pip_download(requirement, folder), sha256):
                raise Unavailable(f"{requirement} does not have the pinned SHA-256")
            wheel.replace(path)
            shutil.rmtree(folder)
    return path


def _pip_download(requirement: str, folder: Path) -> Path:
    command = ["download", "--no-deps", "--only-binary", ":all:", "--no-input", "--retries=1"]
    pip = subprocess.run(
        [sys.executable, "-m", "pip", *command, "--dest", str(folder), requirement],
        capture_output=True,
        text=True,
    )
    if pip.returncode:
        last_line = pip.stderr.strip().rpartition("\n")[2]
        raise Unavailable(f"pip could not download {requirement} ({last_line})")
    return next(folder.glob("*.whl"))
