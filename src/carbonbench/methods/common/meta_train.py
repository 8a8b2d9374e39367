"""The knob `meta_train`: the dev episodes that a method learns from."""

from typing import Annotated, Literal

from pydantic import Field

from carbonbench.core.settings import PositiveCount, Settings
from carbonbench.episodes.settings import Ways
from carbonbench.methods.base import DevUse


class MetaTrain(Settings):
    episodes: Annotated[PositiveCount, Field(le=10_000_000)] = 2000
    # None is the task's own.
    ways: Ways | None = None
    shots: PositiveCount | None = None
    queries: PositiveCount | None = None
    small_classes: Literal["refuse", "skip"] | None = None

    def use(self, ignores: tuple[str, ...] = ()) -> DevUse:
        names = {"ways", "shots", "queries", "small_classes"}
        return DevUse(self.episodes, self.model_dump(include=names, exclude_none=True), ignores)
