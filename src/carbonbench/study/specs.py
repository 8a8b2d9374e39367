"""What each shard and each training is to run, and the key of its result.

Specs are frozen in the store when a run starts, so a queued job never reads the user's config.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from pydantic import BaseModel

from carbonbench.backbones.spec import BackboneSpec
from carbonbench.core.hashing import digest
from carbonbench.core.media_files import MediaFiles
from carbonbench.core.simulator_settings import Simulation
from carbonbench.core.store import Store
from carbonbench.data.items import Item
from carbonbench.episodes import dev, sampler, shifts
from carbonbench.episodes.dev import Checkpoints, Dev
from carbonbench.episodes.settings import Sampling
from carbonbench.episodes.shift_settings import Shift
from carbonbench.metering.profile import Profile
from carbonbench.metering.settings import TokenPrices
from carbonbench.methods.common import own_arithmetic
from carbonbench.retrieval import settings as retrieval
from carbonbench.study.data_specs import UNDER_STORED_NAMES, DataCheckAddress, Draws, Pool, Span

# Raise it when the same method on the same episode would log other predictions or costs.
HARNESS_VERSION = 1
SERVING_VERSION = 2  # the same, for what only `protocol.query_batch` runs
ARTEFACTS, DERIVED, JOBS = "artefacts", "derived", "jobs"


def spec_address(key: str) -> str:
    return f"specs/{key}"


def job_address(run: str, name: str) -> str:
    """Jobs follow from what the store lacks, so each run has its own."""
    return f"{JOBS}/{run}/{name}"


def calibration_address(device: str, key: str) -> str:
    return f"calibrations/{device}/{key}"


def training_address(device: str, key: str) -> str:
    return f"trainings/{device}/{key}"


def index_address(device: str, key: str) -> str:
    return f"indexes/{device}/{key}"


def table_address(device: str, key: str) -> str:
    return f"embeddings/{device}/{key}"


def derived_address(key: str) -> str:
    """What it cost to make a backbone for another runtime. Its files are in the user's cache."""
    return f"{DERIVED}/{key}"


def retry_address(shard: str) -> str:
    """Where a shard waits while its failed episodes run again."""
    return f"{shard}.retry"


def checkpoint_address(training: str) -> str:
    """Where an unfinished training is kept, be it killed or failed and to be tried again."""
    return retry_address(training)


class Setup(BaseModel):
    """One config of a method on one hardware profile."""

    method: str  # module:Class or file.py:Class
    code: str
    knobs: dict[str, Any]  # as the user gave them
    backbone: BackboneSpec | None
    hardware: Profile
    timeout_s: float
    memory_mb: int | None
    query_batch: int | None = None
    params_vary: bool = False  # even between episodes of one shape
    frozen: bool = False  # It only embeds, or runs no model, and keeps nothing between episodes.
    looks_up_support: bool = False  # in metered episodes too
    scores_gain: bool = False  # It only estimates its own loss from the support, for a gate.
    # All that enters the key, under names that `plan` gives as the reason for a rerun.
    keyed: dict[str, Any] = {}
    memory: "MemorySpec | None" = None
    members: list["Setup"] = []  # where it is made of other entries. It then has no backbone.

    def keyed_by(self, parts: Mapping[str, object], **changes: object) -> "Setup":
        """With these parts of the key added or replaced. An empty one is left out."""
        keyed = {part: value for part, value in {**self.keyed, **parts}.items() if value}
        return self.model_copy(update={**changes, "keyed": keyed})

    @property
    def leaves(self) -> list["Setup"]:
        """Its members, or else itself."""
        return self.members or [self]

    @property
    def backbones(self) -> list[BackboneSpec]:
        return [own.backbone for own in self.leaves if own.backbone]

    @property
    def memories(self) -> list["MemorySpec"]:
        return [own.memory for own in self.leaves if own.memory]

    @property
    def models(self) -> list[BackboneSpec]:
        return [*self.backbones, *(own.encoder for own in self.memories if own.encoder)]

    @property
    def derived(self) -> dict[str, BackboneSpec]:
        """By key, the models that are made from a torch encoder."""
        parts = (part for spec in self.models for part in spec.parts or [spec])
        return {digest(part.identity): part for part in parts if part.source}

    @property
    def hosted(self) -> BackboneSpec | None:
        return next((spec for spec in self.backbones if spec.service), None)

    @property
    def is_hosted(self) -> bool:
        return self.hosted is not None

    @property
    def likeness(self) -> list[str]:
        """Hashes that setups of like cost share, the most telling first."""
        model = [self.method, self.keyed.get("model"), self.keyed.get("hardware")]
        model += [own.likeness[0] for own in self.members]
        return [digest([*model, self.keyed.get("knobs")]), digest(model)]


class Training(BaseModel):
    """A method's `prepare` on a dev split, a memory's index, or a table of embeddings.

    It is one job, for all with its key.
    """

    model_config = UNDER_STORED_NAMES

    setup: Setup
    dev: str  # the hash of the split, so that tasks with one source share a training
    family: str
    seed: int
    sampling: Sampling | None
    episodes: int
    range: tuple[float, float] | None
    # These do not enter the key.
    pool: str
    data_check: DataCheckAddress
    simulation: Simulation | None = None  # of a simulated task, with no shift
    checkpoint_s: float
    memory_split: str | None = None  # of an index or a table: the split whose rows `dev` hashes
    embeds: bool = False  # It is a table of embeddings.
    metered: bool = True
    shift: Shift = Shift()  # of its rows. `dev` covers it, so that no worker need be told it.

    def shifted(self, shift: Shift, seed: int) -> "Training":
        """On rows that are altered as the episodes of the study with this seed are."""
        if shift == Shift():
            return self
        rows = digest([self.dev, shift.model_dump(exclude_defaults=True), shifts.VERSION])
        return Training(**{**dict(self), "dev": rows, "seed": seed, "shift": shift})

    @cached_property
    def key(self) -> str:
        names = {"dev", "family", "seed", "sampling", "episodes", "range"}
        data = self.model_dump(include=names, exclude_defaults=True)
        versions = [dev.VERSION, sampler.VERSION, HARNESS_VERSION]
        return digest(["training", data, self.setup.keyed, versions])

    @property
    def address(self) -> str:
        address = index_address if self.memory_split else training_address
        address = table_address if self.embeds else address
        return address(self.setup.hardware.device, self.key)

    def open_dev(
        self,
        items: list[Item],
        read: Callable[[Any], Any],
        episodes: int,
        checkpoints: Checkpoints | None = None,
    ) -> Dev:
        """What `prepare` is given. A simulator has no items, and draws its own."""
        if self.simulation:
            from carbonbench.episodes.simulator import SimulatedDev  # it imports NumPy

            return SimulatedDev(self.simulation, self.seed, self.sampling, episodes, checkpoints)
        return Dev(
            items,
            read,
            self.family,
            self.seed,
            sampling=self.sampling,
            episodes=episodes,
            bounds=self.range,
            checkpoints=checkpoints,
        )

    def files(self, store: Store) -> MediaFiles:
        """The folder of its artefact, or of its checkpoint's state."""
        return MediaFiles(store.root / ARTEFACTS / self.key)


class MemorySpec(BaseModel):
    """An entry of `memories`, as one config meets it on one task."""

    name: str
    settings: retrieval.MemorySettings
    index: Training
    encoder: BackboneSpec | None  # None where nothing is embedded
    shares_backbone: bool  # the method's own embeds the keys
    gives_features: bool  # the index holds just what that would give for its rows
    same_encoder: bool = False  # the method's own, untuned, would give the same keys
    plugins: dict[str, str]  # a selector's source, as in `Plan.plugins`

    @property
    def keyed(self) -> list[Any]:
        built = {*retrieval.IndexSettings.model_fields, "source", "backbone"}
        use = self.settings.model_dump(exclude=built, exclude_defaults=True)
        encoder = self.encoder and [self.encoder.identity, self.encoder.capabilities["embed"]]
        versions = [retrieval.VERSION, *[own_arithmetic.VERSION] * bool(self.plugins)]
        return [self.index.key, use, encoder, *versions]


Setup.model_rebuild()
Training.model_rebuild()


class Allowance(BaseModel):
    """What a job needs to pay for its requests to a hosted model."""

    study: str  # whose account pays
    prices: TokenPrices
    limit_usd: float | None


class Cell(BaseModel):
    """A setup on a sequence of episodes. A shard is one span of them."""

    setup: Setup
    draws: Draws
    family: str
    training: Training | None = None
    # Repeats: which seed the method gets, and which run with that seed this is.
    replicate: int = 0
    rerun: int = 0
    allowance: Allowance | None = None  # It does not enter the key.
    table: Training | None = None  # What its shards look embeddings up in. Nor does this.
    members: list["Cell"] = []  # one for each of its setup's, with their trainings and tables

    @property
    def leaves(self) -> list["Cell"]:
        """Its members, or else itself."""
        return self.members or [self]

    def table_for(self, metered: bool) -> Training | None:
        return self.table if self.setup.looks_up_support or not metered else None

    def tables_for(self, metered: bool) -> list[Training]:
        return [table for own in self.leaves if (table := own.table_for(metered))]

    @property
    def offline(self) -> list[Training]:
        """The jobs that its shards wait for."""
        memory = self.setup.memory
        own = [job for job in (self.training, memory and memory.index) if job]
        return own + [job for member in self.members for job in member.offline]

    @cached_property
    def keyed(self) -> dict[str, Any]:
        data = {"data": self.draws.pool, "sampling": [self.draws.key, self.family]}
        repeat = {"repeat": [self.replicate, self.rerun]} if self.replicate or self.rerun else {}
        data |= {"training": self.training.key} if self.training else {}
        if any(trained := [own.training.key if own.training else "" for own in self.members]):
            data |= {"members' training": trained}
        return {**data, **self.setup.keyed, **repeat, "harness version": HARNESS_VERSION}

    @cached_property
    def key(self) -> str:
        return digest(self.keyed)

    def address(self, span: Span) -> str:
        device = self.setup.hardware.device
        return f"shards/{device}/{self.draws.pool}/{self.draws.key}/{self.key}/{span.name}"

    @property
    def folder(self) -> str:
        """Of all its shards, whatever their size."""
        return self.address(Span(0, 0)).rpartition("/")[0]


class Calibration(BaseModel):
    """One job for each kind of machine, whatever runs on it."""

    hardware: Profile
    seconds: float

    @cached_property
    def key(self) -> str:
        machine = self.hardware.model_dump(exclude_defaults=True)
        return digest(["calibration", machine, self.seconds, HARNESS_VERSION])

    @property
    def address(self) -> str:
        return calibration_address(self.hardware.device, self.key)


class Step(BaseModel):
    """One entry for each key, all on one span."""

    keys: list[str]  # of one `Draws`, or of `Cell`s with the same draws
    span: Span


class Job(BaseModel):
    """One process. It stores each entry as that ends, so a kill loses no more than a step."""

    pool: str | None = None  # of a job that draws episodes
    device: str = "cpu"
    steps: list[Step]
    needs: list[str] = []  # addresses
    makes: list[str]

    @property
    def name(self) -> str:
        """After its first entry."""
        if not self.steps:
            return f"{self.pool}-{Span(0, 0)}"
        return f"{self.steps[0].keys[0]}-{self.steps[0].span.name}"


Spec = Pool | Draws | Cell | Training | Calibration
