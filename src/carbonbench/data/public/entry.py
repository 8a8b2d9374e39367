"""What the catalogue holds of a public data set. The repository holds none of its data."""

import gzip
from collections.abc import Callable, Iterator
from typing import Any

from pydantic import Field

from carbonbench.core.files import SHIPPED
from carbonbench.core.inputs import Modality
from carbonbench.core.settings import Settings

# A row has the entry's inputs, labels and domains, and may have a `group`, `part` and `language`.
# A label of None leaves the row out. A `Media` names a pinned file, unless the row has a `source`.
Rows = Iterator[dict[str, Any]]


class Wheel(Settings):
    """A third party's copy, for machines that reach only a package index. It is read as a zip."""

    requirement: str
    sha256: str
    content_hash: str  # of the table that both it and the makers' files must give
    parts: dict[str, str]  # by member


class CatalogueEntry(Settings):
    """Of `inputs`, `labels` and `domains`, the first is the default."""

    holds: str
    licence: str
    credit: str
    citation: str
    subset: str = ""
    inputs: dict[str, Modality]
    labels: dict[str, str] = Field(default_factory=dict)  # with the family of each
    range: tuple[float, float] | None = None
    domains: tuple[str, ...] = ()
    # The labels whose episodes keep to one domain, unless a study says otherwise.
    within_domains: tuple[str, ...] = ()
    topic: str | None = None
    lists_for: str | None = None  # the set that this one only has split lists for
    url: str = ""
    size: int = 0  # bytes
    # SHA-256 by path under `url`, or a gzipped `sha256sum` listing in resources/catalogue/.
    files: dict[str, str] | str = Field(default_factory=dict)
    wheel: Wheel | None = None
    # A function of its `PinnedFiles`.
    rows: Callable[..., Rows] = Field(default=lambda _: iter(()), exclude=True)

    def pins(self) -> dict[str, str]:
        """Each file's SHA-256, by its path under `url`."""
        if isinstance(self.files, dict):
            return self.files
        listing = gzip.decompress((SHIPPED / "resources" / "catalogue" / self.files).read_bytes())
        return {line[66:]: line[:64] for line in listing.decode().splitlines()}
