"""The lines and rows of the files under `records/`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from pydantic import Field, JsonValue

from carbonbench.core.episode import SIDES, Episode, Labelled
from carbonbench.core.record import Record
from carbonbench.core.types import Predictions
from carbonbench.metering.machine import Cpu, Gpu, GpuState
from carbonbench.metering.raw import CalibrationRecord, ShardRaw, TrainingRaw
from carbonbench.metering.sensors.model import PowerModel

# The fields of an episode that have no column of their own.
_META = (
    *("language", "range", "phrasing", "true_classes", "round", "files", "further"),
    *("query_units", "layout"),
)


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
    power: PowerModel
    hosted: str | None = None  # the name under which its hosted model is priced


class LoggedTrainingJob(JobRecord):
    raw: TrainingRaw
    power: PowerModel


class LoggedTraining(Record):
    """A training on dev, or the building of an index."""

    key: str
    artefact: str | None
    error: str | None
    jobs: list[LoggedTrainingJob]


class LoggedCalibration(CalibrationRecord):
    power: PowerModel


@dataclass(frozen=True)
class RecordedEpisode:
    """A row of the examples. A hold-out's support is large, so it is parsed only when asked for."""

    task: str
    split: str
    index: int
    row: Mapping[str, Any]

    @classmethod
    def of(cls, task: str, split: str, episode: Episode) -> Self:
        row = {
            **{"task": task, "split": split, "episode": episode.index},
            **{"episode_hash": episode.content_hash(), "domain": episode.domain},
            "classes": json.dumps(episode.classes),
            **{side: json.dumps([e._asdict() for e in getattr(episode, side)]) for side in SIDES},
            "meta": json.dumps({name: getattr(episode, name) for name in _META}),
        }
        return cls(task, split, episode.index, row)

    def episode(self) -> Episode:
        return self._with(SIDES)

    def queries_only(self) -> Episode:
        return self._with(("queries",))

    def support_labels(self) -> list[Any]:
        return [example["label"] for example in json.loads(self.row["support"])]

    def _with(self, sides: tuple[str, ...]) -> Episode:
        stored = {side: [Labelled(**e) for e in json.loads(self.row[side])] for side in sides}
        head = {"index": self.index, "domain": self.row["domain"]}
        more = {"classes": json.loads(self.row["classes"]), **json.loads(self.row["meta"])}
        return Episode.from_json(head | stored | more)


@dataclass(frozen=True)
class RecordedPrediction:
    """What one config answered in one episode. Its JSON is parsed only when asked for."""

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
        return json.loads(self.row["scores"])

    @cached_property
    def artefacts(self) -> dict[str, Any] | None:
        return json.loads(self.row["artefacts"])

    @property
    def outputs(self) -> Predictions:
        return Predictions(self.labels, self.scores)
