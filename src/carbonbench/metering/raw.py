"""What a job stores of its costs: clocks, counters and sensor readings, and no Joules."""

from pydantic import Field

from carbonbench.core.record import Number, Record
from carbonbench.metering.machine import Cpu, Gpu, GpuState
from carbonbench.metering.sensors.base import Signal

# When something began and ended, on the system's monotonic clock.
Times = tuple[float, float]


class Readings(Record):
    """One sensor's."""

    sensor: str
    step_s: float
    channels: list[Signal]
    times: list[float]
    values: list[list[Number | None]]  # [times, channels]


class Stage(Record):
    """Work outside any episode."""

    window: Times
    cpu_seconds: float

    @property
    def seconds(self) -> float:
        return self.window[1] - self.window[0]


class StartUp(Record):
    """One worker's."""

    loading: Stage
    warm_up: Stage
    # Where configs share the worker: its first episode, which shows what the warm-up added.
    usual: Stage | None = None


class TrainingStretch(Stage):
    """A training's work between two checkpoints."""

    tokens: float | None
    flops: float | None
    counted: bool  # whether a backbone was called


class HostedRequest(Record):
    """Without its text."""

    phase: str
    bytes: int
    ending: str
    # Tokens, or None where the service did not say.
    input: int | None
    cached: int | None
    output: int | None
    reasoning: int | None
    model: str | None
    from_ollama: bool = False
    seconds: float
    waited: float
    replayed: bool


class BackboneCall(Record):
    """One call for features, as it was measured."""

    key: str  # the same for identical calls on an episode
    phase: str
    at: float  # the seconds of its phase that came before it
    seconds: float
    cpu_seconds: float
    # It was answered from another config's call, so its time is not in its episode's clocks.
    replayed: bool = False


class Meter(Record):
    """One episode's clocks and counters."""

    episode: int
    worker: int
    window: Times | None  # None if it failed before `adapt` began
    costs: dict[str, Number | None]  # by their columns in the log
    requests: list[HostedRequest] = Field(default_factory=list)
    calls: list[BackboneCall] = Field(default_factory=list)
    # Beside calls, under `protocol.query_batch`: the seconds of each request.
    served: list[float] = Field(default_factory=list)


class ShardRaw(Record):
    start_ups: list[StartUp]
    meters: list[Meter]
    readings: list[Readings]
    # Where calls are recorded: the hash of the model, hardware, episodes and repeat. Calls are
    # identical only within one.
    scope: str | None = None
    # The meters of each config that it replayed calls of, so that it needs no other's shard.
    lenders: list[list[Meter]] = Field(default_factory=list)
    # In place of meters: all its episodes as one stage, and by episode the ledger's notes.
    unmetered: Stage | None = None
    noted: dict[str, dict[str, Number]] = Field(default_factory=dict)


class TrainingRaw(Record):
    loading: Stage
    stretches: list[TrainingStretch]
    readings: list[Readings]


class CalibrationRecord(Record):
    node: str
    started: str
    cpu: Cpu
    gpu: Gpu | None
    cpu_seconds: float
    workload: str
    idle: Times
    # When each window began and ended, and the units of the workload that it held.
    short: list[tuple[float, float, int]]
    long: tuple[float, float, int]
    readings: list[Readings]
    # The GPU's own power readings in the long window.
    gpu_watts_shown: list[float] = Field(default_factory=list)
    unread: str | None  # why the GPU was not read
    flags: list[str]
    cpu_governors: str | None
    gpu_state: GpuState | None
