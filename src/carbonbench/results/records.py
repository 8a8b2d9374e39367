"""The lines and rows of the files under `records/`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from pydantic import Field, JsonValue

from carbonbench.core.episode import Episode
from carbonbench.core.inputs import stored_input
from carbonbench.core.record import Record
from carbonbench.core.rows import EVERY_SIDE, IndexedEpisode, Row, Rows, examples_of
from carbonbench.core.types import Predictions
from carbonbench.metering.machine import Cpu, Gpu, GpuState
from carbonbench.metering.raw import CalibrationRecord, ShardRaw, TrainingRaw
from carbonbench.metering.sensors.model import PowerModel

# The fields of an episode that have no column of their own.
_META = ("language", "range", "phrasing", "true_classes", "round", "files", "query_units", "layout")


class BackboneInfo(Record):
    """What a backbone says of itself. The manifest adds its `name` and `identity`."""

    name: str | None = None
    identity: dict[str, JsonValue] = Field(default_factory=dict)
    tokenizer: str | None = None
    recipe: dict[str, Any] = Field(default_factory=dict)
    flop_estimator: str | None = None
    path: str | None = None
    decoding: str | None = None

    @property
    def is_hosted(self) -> bool:
        return "api" in self.identity


class JobRecord(Record):
    """Where, when and with what code a job ran."""

    run: str | None  # which launch started it
    node: str
    started: str
    system: str
    cpu: Cpu
    gpu: Gpu | None
    gpu_state: GpuState | None
    probe_s: float
    flags: list[str]
    unread: str | None  # why its GPU was not read
    artefact: str | None  # the training's that it used
    model_free: bool
    backbone: BackboneInfo | None
    versions: dict[str, str]  # by library
    shared_code: dict[str, str | None]  # the hash of each file
    metered: bool = True


class StartUpCost(Record):
    """What loading and warming up has cost a job, over all its workers."""

    workers: int
    seconds: float
    cpu_seconds: float

    @classmethod
    def of(cls, raw: ShardRaw) -> Self:
        stages = [stage for own in raw.start_ups for stage in (own.loading, own.warm_up)]
        return cls(
            workers=len(raw.start_ups),
            seconds=sum(stage.seconds for stage in stages),
            cpu_seconds=sum(stage.cpu_seconds for stage in stages),
        )


class RunNames(Record):
    task: str
    split: str
    method: str
    config: str
    repeat: int


class LoggedJob(JobRecord, RunNames):
    """A shard's job, under the study's names. Its raw costs are in a file of their own."""

    key: str
    episodes: str  # such as 0-30
    code: str  # the method's part of the key
    start_up: StartUpCost
    training: str | None  # the keys of what it was prepared by
    index: str | None = None
    derived: list[str] = Field(default=[])  # models that were made for another runtime
    of_members: list[str] = Field(default=[])  # its members' trainings and indexes
    power: PowerModel
    looks_up_support: bool = False  # so that its cost of adapting is unknown
    hosted: str | None = None  # the name under which its hosted model is priced
    also_local: bool = False  # Its other members run here, and their time is priced too.


class LoggedTrainingJob(JobRecord):
    raw: TrainingRaw
    power: PowerModel


class LoggedTraining(Record):
    """A training on dev, or the making of an index, a table of embeddings or a converted model."""

    key: str
    embeds: bool = False
    artefact: str | None
    error: str | None
    jobs: list[LoggedTrainingJob]


class LoggedCalibration(CalibrationRecord):
    power: PowerModel


class RowNames(Record):
    """What the user calls the tested rows of their own data."""

    tasks: list[str]
    heading: str  # such as the name of their column of ids
    names: dict[str, str]  # by a row's id in the records


def example_row(task: str, split: str, episode: IndexedEpisode) -> dict[str, Any]:
    """Its rows' numbers must be the folder's."""
    head, rows, labels = episode.head, episode.rows, episode.labels
    return {
        **{"task": task, "split": split, "episode": head.index},
        **{"episode_hash": episode.hash, "domain": head.domain},
        "classes": json.dumps(head.classes),
        **{side: json.dumps({"rows": rows[side], "labels": labels[side]}) for side in EVERY_SIDE},
        "meta": json.dumps({name: getattr(head, name) for name in _META}),
    }


@dataclass(frozen=True)
class RecordedEpisode:
    """A row of the examples. A hold-out's support is large, so it is parsed only when asked for."""

    task: str
    split: str
    index: int
    row: Mapping[str, Any]
    rows: Rows

    def episode(self) -> Episode:
        return self._with(EVERY_SIDE)

    def queries_only(self) -> Episode:
        return self._with(("queries",))

    def head(self) -> Episode:
        """With no examples."""
        return self._with(())

    def labels(self, side: str) -> list[Any]:
        stored = json.loads(self.row[side])
        return stored["labels"] if isinstance(stored, dict) else [e["label"] for e in stored]

    def support_labels(self) -> list[Any]:
        return self.labels("support")

    def side(self, side: str) -> tuple[list[Row], list[Any]]:
        """Each example's row, and its label."""
        stored = json.loads(self.row[side])
        if isinstance(stored, list):  # of format 1
            rows = [Row(e["id"], stored_input(e["input"])) for e in stored]
            return rows, [example["label"] for example in stored]
        return list(map(self.rows.__getitem__, stored["rows"])), stored["labels"]

    def _with(self, sides: tuple[str, ...]) -> Episode:
        named = {"index": self.index, "domain": self.row["domain"]}
        more = {"classes": json.loads(self.row["classes"]), **json.loads(self.row["meta"])}
        # Format 1 has `further` in `meta`.
        filled: dict[str, Any] = {s: examples_of(*self.side(s)) for s in sides if s in self.row}
        return replace(Episode.from_json(named | more), **filled)


@dataclass(frozen=True)
class RecordedPrediction:
    """What one config answered in one episode. Each part is converted only when asked for."""

    task: str
    split: str
    method: str
    config: str
    episode: int
    repeat: int
    status: str
    error: str | None
    row: Mapping[str, Any]

    @cached_property
    def knobs(self) -> dict[str, Any]:
        return json.loads(self.row["knobs"])

    @cached_property
    def labels(self) -> list[Any] | None:
        """One a query. None after a failure."""
        return json.loads(self.row["labels"])

    @cached_property
    def scores(self) -> list[list[float]] | None:
        stored = self.row["scores"]
        if isinstance(stored, str):  # of format 1
            return json.loads(stored)
        return None if stored is None else stored.tolist()

    @cached_property
    def artefacts(self) -> dict[str, Any] | None:
        return json.loads(self.row["artefacts"])

    @cached_property
    def ranked(self) -> list[Any] | None:
        return json.loads(self.row.get("ranked") or "null")

    @property
    def outputs(self) -> Predictions:
        return Predictions(self.labels, self.scores, ranked=self.ranked)
