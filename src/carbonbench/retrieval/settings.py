"""An entry of `memories`, and what a method asks of one."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, field_validator, model_validator

from carbonbench.core.errors import suggest
from carbonbench.core.settings import Count, Positive, PositiveCount, Settings

# Raise it when the same memory and request would give other items or costs.
VERSION = 1
SELECTORS = ("similarity", "random", "facility", "variance", "logdet")
CANDIDATES_AN_ITEM = 4
MAX_POOL = 2048  # the most neighbours that FAISS returns on a GPU
Share = Annotated[float, Field(strict=True, ge=0, le=1)]


class IndexSettings(Settings):
    """All that building reads. Memories that agree in these share an index."""

    index: Literal["flat", "hnsw", "ivfpq"] = "flat"
    bits: Literal[4, 6, 8] | None = None  # of a coordinate, or for `ivfpq` of a code
    links: Annotated[PositiveCount, Field(ge=2, le=256)] = 32
    lists: PositiveCount | None = None  # None is the square root of the rows
    codes: Literal[1, 2, 4, 8, 16, 32, 48] = 16

    @model_validator(mode="after")
    def _suit_the_index(self) -> Self:
        for name, index in {"links": "hnsw", "lists": "ivfpq", "codes": "ivfpq"}.items():
            if self.index != index and getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"`{name}` is for `index: {index}`. Use that, or drop it.")
        return self

    @property
    def is_lossless(self) -> bool:
        return self.index != "ivfpq" and self.bits is None

    @property
    def rows_needed(self) -> int:
        """k-means needs a row for each centroid, of the lists and of a code."""
        return max(self.lists or 1, 2 ** (self.bits or 8)) if self.index == "ivfpq" else 1


class MemorySettings(IndexSettings):
    kind: Literal["disjoint", "unlabelled", "labelled"]
    # None is the task's `split.memory` where it has one, and otherwise dev.
    source: Literal["share", "dev"] | None = None
    backbone: Annotated[str, Field(min_length=1)] | None = None
    # The degradations that act on a search, and so need no new index.
    probes: PositiveCount | None = None
    key_noise: Annotated[float, Field(strict=True, ge=0)] = 0.0
    irrelevant: Share = 0.0
    permuted: StrictBool = False
    # On a federated task: each client holds a part of its own, or asks the server.
    held_by: Literal["clients", "server"] = "clients"

    @model_validator(mode="after")
    def _make_sense_together(self) -> Self:
        if self.probes and self.index == "flat":
            raise ValueError("A flat index reads every row. Drop `probes`, or use hnsw or ivfpq.")
        if self.permuted and self.kind != "labelled":
            raise ValueError(
                "`permuted` swaps the labels of the episode's classes, which only a labelled "
                "memory holds. Drop it, or set `kind: labelled`."
            )
        return self

    @property
    def built(self) -> IndexSettings:
        return IndexSettings(**self.model_dump(include=set(IndexSettings.model_fields)))


class Request(Settings):
    """The knobs of a method that retrieves."""

    memory: str | None = None  # None is the study's only one
    retrieved: Annotated[Count, Field(le=MAX_POOL)] = 0
    pool: Annotated[PositiveCount, Field(le=MAX_POOL)] | None = None
    # With `none` nothing is searched: the items are drawn at random from the whole memory.
    keys_from: Literal["support", "queries", "none"] = "support"
    selector: str = "similarity"
    keep: Annotated[Share, Field(gt=0)] | None = None  # the most similar share of the pool
    quotas: StrictBool = True
    rho: Positive = 1.0
    sketch: PositiveCount | None = None
    weights: Literal["none", "relevance", "fisher"] = "none"
    # It stops before the first item that lowers tr((Z'Z + rho I)^-1) by less than this.
    item_cost: Positive | None = None
    realign: StrictBool = False
    oracle: StrictBool = False

    @field_validator("selector")
    @classmethod
    def _is_a_selector(cls, name: str) -> str:
        if name not in SELECTORS and ":" not in name:
            fix = f'{suggest(name, SELECTORS)} Name your own as "file.py:Class".'
            raise ValueError(f"There is no selector '{name}'. {fix}")
        return name

    @model_validator(mode="after")
    def _can_be_retrieved(self) -> Self:
        if self.pool and self.pool < self.retrieved:
            raise ValueError(
                f"`retrieved: {self.retrieved}` cannot be selected from `pool: {self.pool}`. "
                "Raise the pool. `grid` may be a list of maps."
            )
        if self.keys_from == "none":
            for name in ("pool", "selector", "keep", "sketch", "weights", "item_cost", "realign"):
                if getattr(self, name) != Request.model_fields[name].default:
                    raise ValueError(
                        f"`keys_from: none` draws at random, so `{name}` has no effect. "
                        "Drop one of them."
                    )
        for name in ("sketch", "weights"):
            is_set = getattr(self, name) != Request.model_fields[name].default
            if is_set and self.selector in ("similarity", "random"):
                raise ValueError(
                    f"`{name}` changes the vectors, which `selector: {self.selector}` does not "
                    "read. Use `selector: logdet`, or drop it."
                )
        return self

    @property
    def pool_size(self) -> int:
        return self.pool or min(CANDIDATES_AN_ITEM * self.retrieved, MAX_POOL)

    @property
    def kept_share(self) -> float:
        """Log-det seeks outliers, so by default it sees only the more similar half."""
        return self.keep or (0.5 if self.selector == "logdet" else 1.0)
