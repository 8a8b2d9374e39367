"""`hf://datasets/...`: a data set on the Hugging Face Hub, kept in the user's cache as Parquet."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self
from urllib.parse import unquote

from carbonbench.core import events
from carbonbench.core.cache import cache_folder
from carbonbench.core.data_table import refuse_if_it_unpacks_larger
from carbonbench.core.errors import UserError, listed, suggest
from carbonbench.core.hashing import digest
from carbonbench.core.store import Store
from carbonbench.data.own.formats import TABLES
from carbonbench.data.own.hugging_face import as_arrow, library
from carbonbench.data.own.walking import suffix_of

_ADDRESS = re.compile(r"hf://datasets/(\w[\w.-]*/\w[\w.-]*)(?:@([^/]+))?((?:/(?!\.\./)[^/]+)*)/?")
_COMMIT = re.compile("[0-9a-f]{40}")
# The library's readers of tables, images and clips. Some of its others open databases.
_FOLDERS = ("imagefolder", "audiofolder")
_READERS = ("parquet", "arrow", "csv", "json", "text", "conll", *_FOLDERS)
_BY_HAND = "Load it yourself, and give the folder that `save_to_disk` writes."
_MOST_COLUMNS = 100_000


class HubAddress(NamedTuple):
    repository: str
    revision: str
    within: str  # a config, a split, both, or a table's file, each after a slash

    @classmethod
    def parse(cls, written: str) -> Self:
        if not (found := _ADDRESS.fullmatch(written)):
            fix = "Write hf://datasets/OWNER/NAME, and then any of @REVISION, /CONFIG and /SPLIT."
            raise UserError("This is no address of a data set.", fix, written)
        return cls(*found.groups(""))

    def __str__(self) -> str:
        return f"hf://datasets/{self.repository}{self.revision and '@'}{self.revision}{self.within}"

    def pinned(self, store: Store | None = None) -> Self:
        """At a commit: the one that this store first met, or else today's."""
        if _COMMIT.fullmatch(self.revision):
            return self
        address = f"datasets/hub/{digest([self.repository, self.revision])}"
        if not (commit := store and store.recall(address)):
            from huggingface_hub import resolve_revision

            with _explained(self):
                asked = unquote(self.revision) or None
                found = resolve_revision(self.repository, revision=asked, repo_type="dataset")
            commit = found.resolved
            if store:
                store.write(address, commit)
        return self._replace(revision=commit)


def is_on_hub(written: str) -> bool:
    return written.startswith("hf://")


def hub_splits(written: str) -> dict[str, Path]:
    """Each split's table. What has been fetched needs neither a network nor the library again."""
    address = HubAddress.parse(written).pinned()
    if suffix_of(address.within) in TABLES:
        return {"": _download(address, address.within[1:])}
    name = f"{address.repository}@{address.revision}{address.within.replace('/', '+')}"
    if not (folder := cache_folder().absolute() / "datasets" / name).is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.parent) as scratch:
            _convert(address, Path(scratch, "work"), tables := Path(scratch, "tables"))
            with suppress(OSError):  # Another process was first.
                tables.rename(folder)
    return {file.stem: file for file in sorted(folder.iterdir()) if file.suffix == ".parquet"}


def _convert(address: HubAddress, work: Path, tables: Path) -> None:
    from unittest.mock import patch

    import pyarrow.parquet as pq

    with library(address, _BY_HAND) as datasets:
        config, split = _chosen(address, _configs(address))
        # In a cache that held another revision, the library would take that when a request fails.
        builder = datasets.load_dataset_builder(
            f"hf://datasets/{address.repository}",
            config,
            revision=address.revision,
            cache_dir=str(work),
        )
        _check(address, builder, split)
        if builder.name == "csv":  # Or pandas would read the classes None and 007 as null and 7.
            builder.config.keep_default_na, builder.config.na_values = False, [""]
            if not builder.info.features:
                builder.config.converters = dict.fromkeys(range(_MOST_COLUMNS), str)
        events.note(f"Fetching {address}. This is done once.")
        # Clips are never decoded here, yet the library asks for torchcodec to note their paths.
        with patch.object(datasets.Audio, "encode_example", _clip_at):
            builder.download_and_prepare()
        tables.mkdir()
        for name in [split] if split else builder.info.splits:
            # A table's cells may name any file of this machine, and a folder's only its own.
            table = as_arrow(builder.as_dataset(name), embed=builder.name in _FOLDERS)
            pq.write_table(table, tables / f"{name}.parquet")


def _clip_at(_: object, path: str) -> dict[str, str | None]:
    return {"bytes": None, "path": path}


def _configs(address: HubAddress) -> dict[str, bool]:
    """Whether each is the default. A set must hold its own data, and need no script."""
    from huggingface_hub import dataset_info, metadata_load
    from ruamel.yaml import YAML

    with _explained(address):
        info = dataset_info(address.repository, revision=address.revision)
    files = {file.rfilename for file in info.siblings or []}
    if f"{address.repository.partition('/')[2]}.py" in files:
        cause = "This data set is made by a script, and CarbonBench runs no code from the hub."
        raise UserError(cause, "Name a copy of it in Parquet, CSV or JSON.", address)
    readers = {"README.md": metadata_load, ".huggingface.yaml": YAML(typ="safe").load}
    cards = (read(_download(address, name)) for name, read in readers.items() if name in files)
    configs = [own for card in cards for own in (card or {}).get("configs") or []]
    places = json.dumps([[own.get("data_files"), own.get("data_dir")] for own in configs])
    if re.search(r'://|::|"/|\.\./', places):
        cause = "Its card lists files outside the repository, which no revision pins."
        raise UserError(cause, _BY_HAND, address)
    names = {str(own["config_name"]): bool(own.get("default")) for own in configs}
    return {name: marked or name == "default" for name, marked in names.items()}


def _chosen(address: HubAddress, configs: dict[str, bool]) -> tuple[str | None, str]:
    """The config, unless it is the default, and the split, unless all are read."""
    first, _, rest = address.within[1:].partition("/")
    if first in configs:
        return first, rest
    if configs and (rest or (len(configs) > 1 and not any(configs.values()))):
        if first:
            raise UserError(f"There is no config '{first}'.", suggest(first, configs), address)
        cause = f"This data set has several configs: {listed(configs, 20)}."
        raise UserError(cause, f"Name one, as in {address}/{next(iter(configs))}.", address)
    return None, address.within[1:]


def _check(address: HubAddress, builder: Any, split: str) -> None:
    """Before the download."""
    if builder.name not in _READERS:
        raise UserError(f"Its format, {builder.name}, is not read from the hub.", _BY_HAND, address)
    if split and split not in (splits := [*map(str, builder.config.data_files)]):
        known = [*splits, *builder.builder_configs]
        raise UserError(f"There is no config or split '{split}'.", suggest(split, known), address)
    for name, facts in (builder.info.splits or {}).items():
        if split in ("", name):
            refuse_if_it_unpacks_larger(f"{address}, {name}", facts.num_bytes)


def _download(address: HubAddress, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    with _explained(address):
        at = address.revision
        return Path(hf_hub_download(address.repository, file, repo_type="dataset", revision=at))


@contextmanager
def _explained(address: HubAddress) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError:
        fix = "Accept its terms on its Hugging Face page, then run `hf auth login`."
        raise UserError("This data set is gated.", fix, address) from None
    except errors.RevisionNotFoundError:
        fix = "After the @, give one of its branches, tags or commits."
        raise UserError("The data set has no such revision.", fix, address) from None
    except errors.RemoteEntryNotFoundError:
        raise UserError("The data set has no such file.", "Check its spelling.", address) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        fix = "Check its spelling. For a private one, run `hf auth login`."
        raise UserError("Hugging Face offers no such data set.", fix, address) from None
    except (OSError, errors.HTTPError, errors.RevisionResolutionError) as error:
        reason = getattr(error, "strerror", None) or type(error.__cause__ or error).__name__
        raise UserError(
            f"The data set is not in the cache, and could not be downloaded ({reason}).",
            "Check the network and HF_HUB_OFFLINE, or share CARBONBENCH_CACHE and HF_HOME with a "
            "machine that has fetched it.",
            address,
        ) from None
