"""Fetching and describing data sets."""

from collections.abc import Iterable
from typing import Any

from carbonbench.data.examples import content_hash
from carbonbench.data.loading import credit, load
from carbonbench.data.public.catalogue import catalogue
from carbonbench.data.public.pinned_files import PinnedFiles
from carbonbench.data.public.reading import files_of
from carbonbench.data.settings import Dataset
from carbonbench.data.summary import summary


def files_to_fetch(names: Iterable[str] | None) -> list[PinnedFiles]:
    """Of these sets or else of all, with the sets whose rows they list."""
    chosen = [files_of(name) for name in names or catalogue()]
    chosen += [files_of(files.entry.lists_for) for files in chosen if files.entry.lists_for]
    return list({files.name: files for files in chosen}.values())


def describe(dataset: Dataset, family: str | None) -> dict[str, Any]:
    """The JSON of `data inspect`."""
    data = load(dataset, family)
    facts = {**credit(dataset), **summary(data), "content_hash": content_hash(data.examples)}
    if entry := catalogue().get(dataset.path):
        offers = {"input": [*entry.inputs], "label": [*entry.labels], "domain": [*entry.domains]}
        facts |= {"subset": entry.subset, "offers": {k: v for k, v in offers.items() if v}}
    return facts
