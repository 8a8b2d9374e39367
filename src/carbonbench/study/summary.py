"""What planning knows of a stored result, without reading its body."""

from typing import Self

from pydantic import Field

from carbonbench.core.record import Record
from carbonbench.core.store import Store
from carbonbench.metering.hosted import Usage
from carbonbench.metering.machine import Cpu, Gpu
from carbonbench.results.records import StartUpCost


class EntrySummary(Record):
    """An entry's header. Each kind of job stores only the fields that it sets."""

    shared_code: list[tuple[str, str | None]] = Field(
        default=[]
    )  # each file that it ran, with its hash
    media: list[str] = Field(default=[])  # the files that episodes refer to
    # Of a shard or a training
    versions: list[tuple[str, str]] = Field(default=[])
    episodes: int = 0
    failures: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    cpu: Cpu | None = None
    gpu: Gpu | None = None
    likeness: list[str] = Field(default=[])  # its key, then `Setup.likeness`
    # Of a shard
    start_up: StartUpCost | None = None
    probe_s: float = 0.0
    usage: Usage | None = None
    # Of a training
    artefact: str | None = None
    finished: bool = False
    done: int = 0

    @classmethod
    def under(cls, store: Store, folder: str) -> dict[str, Self]:
        """Of the whole entries there, by address."""
        entries = ((address, store.inspect(address)) for address in store.addresses(folder))
        return {address: cls.model_validate(entry.summary) for address, entry in entries if entry}
