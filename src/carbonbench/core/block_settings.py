"""The `continual` of a task: its blocks, their drift schedule, and the limit on state."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from carbonbench.core.settings import Positive, Settings

MAX_BLOCK = 1000
COLUMNS = ("domain", "language")


class Continual(Settings):
    """A block passes through stages. What sets them apart is `drift`."""

    # A domain may be called 2024.
    model_config = ConfigDict(coerce_numbers_to_str=True)

    block: Annotated[int, Field(strict=True, ge=2, le=MAX_BLOCK)] = 10
    """Episodes in a block. `episodes` must be a multiple of it."""
    drift: Literal["none", "domain", "language", "shift", "classes"] = "none"
    """What changes through a block. `shift` raises the task's own from 0, though not its class
    names or `rotate`. `classes` brings `ways` new ones at each stage, and is for classification
    alone."""
    pace: Literal["abrupt", "gradual"] = "abrupt"
    """`abrupt` gives each stage an equal run of episodes. `gradual` moves evenly from the first
    stage to the last."""
    stages: Annotated[int, Field(strict=True, ge=2)] = 2
    """How many conditions a block passes through."""
    order: tuple[str, ...] = ()
    """The domain or language of each stage. Default: drawn for each block."""
    state_mb: Positive = 10.0
    """The limit on what a method carries, in millions of bytes. A larger state fails its episode as
    `oom`."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.order and self.drift not in COLUMNS:
            raise ValueError("`order` names domains or languages. Set `drift` to one of those.")
        if self.order and len(set(self.order)) < 2:
            raise ValueError("`order` has one name, so nothing would drift. Give two or more.")
        if self.order and self.stages not in (2, len(self.order)):
            raise ValueError("`order` already gives the number of stages. Remove `stages`.")
        if self.drift == "none" and (self.stages != 2 or self.pace != "abrupt"):
            raise ValueError("`stages` and `pace` describe a drift. Set `drift`, or remove them.")
        if self.stage_count > self.block:
            raise ValueError(
                f"{self.stage_count} stages do not fit in a block of {self.block} episodes. "
                "Raise `block`, or use fewer stages."
            )
        return self

    @property
    def stage_count(self) -> int:
        return 1 if self.drift == "none" else len(self.order) or self.stages

    @property
    def state_bytes(self) -> int:
        return round(self.state_mb * 1e6)

    def progress(self, position: int) -> float:
        """From 0 at the first stage to `stage_count - 1` at the last. Between two, it is a mix."""
        if self.pace == "abrupt":
            return position * self.stage_count // self.block
        return position * (self.stage_count - 1) / (self.block - 1)

    def severity_share(self, position: int) -> float:
        """How much of the task's severity applies."""
        return self.progress(position) / (self.stage_count - 1) if self.drift == "shift" else 1.0

    def describe(self) -> str:
        blocks = f"in blocks of {self.block}"
        if self.drift == "none":
            return f"{blocks} without drift"
        course = " to ".join(self.order) or f"{self.stages} stages"
        return f"{blocks} with {self.pace} drift of {self.drift} ({course})"


def whole_blocks(episodes: int, continual: Continual | None) -> int:
    """Rounded up, so that no shard and no repeat splits a block."""
    return episodes + -episodes % continual.block if continual else episodes
