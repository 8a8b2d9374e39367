"""One data set's files: from the mirror, else the cache, else their makers."""

import csv
import io
import os
import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import quote

from carbonbench.core import events
from carbonbench.core.cache import cache_folder
from carbonbench.core.errors import UserError
from carbonbench.core.files import replacing, user_path
from carbonbench.core.locks import holding
from carbonbench.data.public import downloads
from carbonbench.data.public.downloads import DownloadError, OnBytes, cached_path, is_whole
from carbonbench.data.public.entry import CatalogueEntry

MIRROR_VARIABLE = "CARBONBENCH_DATA_MIRROR"
_CONNECTIONS = 8


def records(text: str, delimiter: str = ",") -> csv.DictReader:
    return csv.DictReader(io.StringIO(text, newline=""), delimiter=delimiter)


class PinnedFiles:
    """Files are named by their path in the makers' repository, and fetched when first needed."""

    def __init__(self, name: str, entry: CatalogueEntry) -> None:
        self.name, self.entry, self.pins = name, entry, entry.pins()
        # Why earlier sources gave way, for the message if the last one fails too.
        self.setbacks: list[str] = []
        mirror = os.environ.get(MIRROR_VARIABLE)
        self._mirror = user_path(mirror) / name if mirror else None

    def matching(self, pattern: str) -> list[str]:
        return [file for file in self.pins if fnmatchcase(file, pattern)]

    def texts(self, pattern: str) -> dict[str, str]:
        # One emoji in SNIPS is not valid UTF-8.
        paths = self.fetch(self.matching(pattern)).items()
        return {file: path.read_bytes().decode(errors="replace") for file, path in paths}

    def text(self, file: str) -> str:
        return self.texts(file)[file]

    def at_hand(self, file: str) -> Path | None:
        mirrored = [self._mirror / file] if self._mirror else []
        places = [*mirrored, cached_path(self.pins[file])]
        return next((path for path in places if is_whole(path, self.pins[file])), None)

    def fetch(self, files: Iterable[str], on_bytes: OnBytes = lambda _: None) -> dict[str, Path]:
        found = {file: self.at_hand(file) for file in files}
        on_bytes(sum(path.stat().st_size for path in found.values() if path))
        if missing := [file for file, path in found.items() if not path]:
            if self._mirror:
                self.setbacks.append(f"{self._mirror / missing[0]} is missing or altered")
            lock = cache_folder() / "locks" / f"{self.name}.lock"
            with holding(lock, f"another download of {self.name}"):
                self._download(missing, on_bytes)
        return {file: path or cached_path(self.pins[file]) for file, path in found.items()}

    def fill_mirror(self, mirror: Path, on_bytes: OnBytes) -> None:
        paths = {file: mirror / self.name / file for file in self.pins}
        done = {file for file, path in paths.items() if is_whole(path, self.pins[file])}
        on_bytes(sum(paths[file].stat().st_size for file in done))
        for file, source in self.fetch([f for f in paths if f not in done], on_bytes).items():
            with replacing(paths[file]) as partial:
                shutil.copyfile(source, partial)

    def _download(self, files: list[str], on_bytes: OnBytes) -> None:
        import requests

        # By hash, since two paths may hold the same bytes.
        urls = {
            self.pins[file]: self.entry.url + quote(file)
            for file in files
            if not self.at_hand(file)
        }
        if not urls:
            return
        why = f" ({'; '.join(self.setbacks)})" if self.setbacks else ""
        events.note(f"Downloading {len(urls):,} of the files of {self.name}{why}.")
        try:
            with requests.Session() as session, ThreadPoolExecutor(_CONNECTIONS) as pool:
                list(pool.map(lambda h: downloads.from_url(session, urls[h], h, on_bytes), urls))
        except DownloadError as reason:
            reasons = "; ".join([*self.setbacks, str(reason)])
            raise UserError(
                f"The data set {self.name} is not available: {reasons}.",
                "Connect to a network and try again; what has arrived is kept. Or run `carbonbench "
                f"data fetch {self.name} --mirror FOLDER` elsewhere, and set {MIRROR_VARIABLE} to "
                f"a copy of that folder, which then holds {self.name}/{files[0]}.",
            ) from None
