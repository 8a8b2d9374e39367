"""An entry of `memories`, and what a method asks of one."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, field_validator, model_validator

from carbonbench.core.errors import suggest
from carbonbench.core.settings import Count, Positive, PositiveCount, Settings

# Raise it when the same memory and request would give other items or costs.
VERSION = 2
SELECTORS = ("similarity", "random", "facility", "variance", "logdet")
CANDIDATES_AN_ITEM = 4
MAX_POOL = 2048  # the most neighbours that FAISS returns on a GPU
Share = Annotated[float, Field(strict=True, ge=0, le=1)]


class IndexSettings(Settings):
    """All that building reads. Memories that agree in these share an index."""

    index: Literal["flat", "hnsw", "ivfpq"] = "flat"
    """The kind of FAISS index."""
    bits: Literal[4, 6, 8] | None = None
    """Quantises each coordinate, or for `ivfpq` each code. Default: none, or 8 for `ivfpq`."""
    links: Annotated[PositiveCount, Field(ge=2, le=256)] = 32
    """For `hnsw`: the neighbours of a node."""
    lists: PositiveCount | None = None
    """For `ivfpq`: the inverted lists. Default: the square root of the rows."""
    codes: Literal[1, 2, 4, 8, 16, 32, 48] = 16
    """For `ivfpq`: the codes of a vector."""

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
    """Whether its rows are of other classes, have no labels, or have theirs."""
    source: Literal["share", "dev"] | None = None
    """Its rows: the task's `split.memory`, or its dev split. Default: `share` if the task has one,
    else `dev`."""
    backbone: Annotated[str, Field(min_length=1)] | None = None
    """What embeds rows and keys. Default: the method's if it embeds, else the default encoder."""
    # The degradations that act on a search, and so need no new index.
    probes: PositiveCount | None = None
    """The lists that are read, or HNSW's `efSearch`. Default: 16 for `ivfpq`, 64 for `hnsw`."""
    key_noise: Annotated[float, Field(strict=True, ge=0)] = 0.0
    """Adds Gaussian noise of this many times a key's length."""
    key_attack: Annotated[float, Field(strict=True, ge=0)] = 0.0
    """Moves each key by this many times its length, from its nearest rows towards the nearest of a
    wrong class. It is the adversarial counterpart of `key_noise`."""
    irrelevant: Share = 0.0
    """The chance that a selected item is swapped for a row of another class."""
    permuted: StrictBool = False
    """In each episode, gives every class of a labelled memory another one's label."""
    held_by: Literal["clients", "server"] = "clients"
    """On a federated task: each client holds a part of its own, or asks the server."""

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
    def perturbs_keys(self) -> bool:
        return bool(self.key_noise or self.key_attack)

    @property
    def built(self) -> IndexSettings:
        return IndexSettings(**self.model_dump(include=set(IndexSettings.model_fields)))


class Request(Settings):
    """The knobs of a method that retrieves."""

    memory: str | None = None
    """An entry of `memories`. Default: the only one."""
    retrieved: Annotated[Count, Field(le=MAX_POOL)] = 0
    """How many items join the support."""
    pool: Annotated[PositiveCount, Field(le=MAX_POOL)] | None = None
    """The candidates that they are selected from. Default: four times `retrieved`."""
    keys_from: Literal["support", "queries", "none"] = "support"
    """What is searched for. `queries` is transductive, and `none` draws at random from the whole
    memory."""
    selector: str = "similarity"
    """`similarity`, `random`, `facility`, `variance`, `logdet`, or your own as `file.py:Class`."""
    keep: Annotated[Share, Field(gt=0)] | None = None
    """The most similar share of the pool, which is all that the selector sees. Default: 0.5 for
    `logdet`, else 1."""
    quotas: StrictBool = True
    """Classes take turns in the selection."""
    rho: Positive = 1.0
    """The ridge in `variance`, `logdet` and `item_cost`."""
    sketch: PositiveCount | None = None
    """Selects on a Gaussian projection of this width."""
    weights: Literal["none", "relevance", "fisher"] = "none"
    """Scales what a candidate adds in the selection. `relevance` is its cosine to the nearest key,
    and `fisher` how unsure the support's class means are of it."""
    item_cost: Positive | None = None
    """Stops before the first item that lowers tr((Z'Z + rho I)^-1) by less than this."""
    realign: StrictBool = False
    """Matches the pool's class means to the support's, to undo a `permuted` memory."""
    oracle: StrictBool = False
    """Retrieval knows the memory's true labels. It needs `role: reference`."""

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
