"""TRANSITION"""

from typing import Any, Self

from carbonbench.core.record import Record
from carbonbench.core.store import Store
from carbonbench.metering.raw import ShardRaw, TrainingRaw
from carbonbench.results.records import JobRecord


class _Stored(Record):
    @classmethod
    def read(cls, store: Store, address: str) -> Self:
        return cls.model_validate(store.read(address))


class ShardJob(JobRecord):
    raw: ShardRaw


class TrainingJob(JobRecord):
    raw: TrainingRaw


class EpisodeRecord(Record):
    episode: int
    episode_hash: str
    seed: int
    status: str
    error: str | None = None
    labels: Any = None
    scores: Any = None
    artefacts: dict[str, Any] | None = None
    job: int


class ShardLog(_Stored):
    jobs: list[ShardJob]
    records: list[EpisodeRecord]


class TrainLog(_Stored):
    jobs: list[TrainingJob]
    file: str | None
    error: str | None
    facts: dict[str, Any] | None = None
