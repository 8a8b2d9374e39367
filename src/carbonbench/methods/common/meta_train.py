"""The knob `meta_train`: the dev episodes that a method learns from."""

from typing import Annotated, Literal

from pydantic import Field

from carbonbench.core.settings import PositiveCount, Settings
from carbonbench.episodes.settings import Ways
from carbonbench.methods.base import DevUse


class MetaTrain(Settings):
    episodes: Annotated[PositiveCount, Field(le=10_000_000)] = 2000
    """Dev episodes, each one update."""
    ways: Ways | None = None
    """Classes in those episodes. Default: the task's."""
    shots: PositiveCount | None = None
    """Their labelled examples of a class. Default: the task's."""
    queries: PositiveCount | None = None
    """Their queries of a class. Default: the task's."""
    small_classes: Literal["refuse", "skip"] | None = None
    """`skip` leaves out dev classes that are too small. Default: the task's."""

    def use(self, ignores: tuple[str, ...] = ()) -> DevUse:
        names = {"ways", "shots", "queries", "small_classes"}
        fix = "The knob `meta_train` can set its own ways, shots and queries."
        return DevUse(
            self.episodes, self.model_dump(include=names, exclude_none=True), ignores, fix
        )
