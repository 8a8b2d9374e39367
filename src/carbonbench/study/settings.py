"""A study, as its YAML file gives it."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    field_validator,
    model_validator,
)

from carbonbench.core.settings import Count, Positive, PositiveCount, Settings
from carbonbench.metering.settings import Carbon, Hardware, Prices
from carbonbench.policy.settings import Gate, GateName
from carbonbench.retrieval.settings import MemorySettings
from carbonbench.stats.settings import Analysis
from carbonbench.study.task import Task
from carbonbench.study.track_settings import Track


def _one_or_many(given: Any) -> Any:
    return given if isinstance(given, list) else [given]


def _folder_name(name: str) -> str:
    if (
        not re.fullmatch(r"[^./\\{}\x00-\x1f][^/\\{}\x00-\x1f]{0,99}", name)
        or name.lower() == "store"
    ):
        raise ValueError(
            f"The name {name!r} cannot be a folder under results/. Set `name` to at most 100 "
            "characters, without / \\ { } or a leading dot, and other than 'store'."
        )
    return name


Values = Annotated[list[JsonValue], Field(min_length=1), BeforeValidator(_one_or_many)]


class MethodEntry(BaseModel):
    """Every other key is a fixed knob."""

    model_config = ConfigDict(extra="allow", frozen=True, allow_inf_nan=False)
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)

    method: str | None = None
    grid: Annotated[list[dict[str, Values]], Field(min_length=1), BeforeValidator(_one_or_many)] = [
        {}
    ]
    tasks: Annotated[list[str], Field(min_length=1), BeforeValidator(_one_or_many)] | None = None
    role: Literal["competitor", "reference"] = "competitor"

    @model_validator(mode="before")
    @classmethod
    def _bare_name(cls, given: Any) -> Any:
        return {} if given is None else given


class Repeats(Settings):
    """Further runs of each task's first test episodes."""

    episodes: PositiveCount = 20
    same_seed: Annotated[Count, Field(le=100)] = 2
    new_seed: Annotated[Count, Field(le=100)] = 2

    @property
    def runs(self) -> list[dict[str, int]]:
        again = [{"rerun": number + 1} for number in range(self.same_seed)]
        return again + [{"replicate": number + 1} for number in range(self.new_seed)]


class Protocol(Settings):
    shard_size: PositiveCount = 30
    threads: PositiveCount = 1
    timeout_s: Positive = 600.0
    checkpoint_s: Positive = 30.0
    memory_mb: PositiveCount | None = None
    batch_tokens: PositiveCount | None = None
    query_batch: PositiveCount | None = None
    on_failure: Literal["zero", "exclude"] = "zero"
    repeats: Repeats | None = None


class Study(Settings):
    name: Annotated[str, AfterValidator(_folder_name)]
    seed: Count = 0
    track: Track = Track()
    tasks: Annotated[dict[str, Task], Field(min_length=1)]
    methods: Annotated[dict[str, MethodEntry], Field(min_length=1)]
    memories: dict[str, MemorySettings] = Field(default_factory=dict)
    gates: dict[GateName, Gate] = Field(default_factory=dict)
    revisions: dict[str, str] = Field(default_factory=dict)  # by model, wherever it is used
    protocol: Protocol = Protocol()
    hardware: Hardware = Hardware()
    carbon: Carbon = Carbon()
    prices: Prices | None = None
    analysis: Analysis = Analysis()

    @model_validator(mode="after")
    def _priced(self) -> Self:
        if not self.prices and any(cost == "usd" for _, cost in self.analysis.cost_references()):
            raise ValueError(
                "The analysis uses `usd`, but there are no prices. Add them, as in "
                "`prices: {device_hour: 2.5}`."
            )
        return self

    @field_validator(
        "memories", "gates", "protocol", "hardware", "carbon", "analysis", mode="before"
    )
    @classmethod
    def _empty_section(cls, given: Any) -> Any:
        return {} if given is None else given
