"""The knobs of `icl`, and the combinations of them that make no sense."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, field_validator, model_validator

from carbonbench.core.errors import listed, suggest
from carbonbench.core.settings import PositiveCount
from carbonbench.families.base import PROMPTING, Family
from carbonbench.methods.common.demonstrations import (
    DEFAULT_ORDER,
    DRAWN_ORDERS,
    SELECTIONS,
    check_order,
)
from carbonbench.methods.common.prompting import FormatName, TemplateName
from carbonbench.retrieval.settings import Request

MAX_VOTES = 100  # each holds a prefix cache of its own
# What the first voter's prefix depends on, where nothing is retrieved or generated.
PREFIX_KNOBS = ("demos", "selection", "order", "template", "format")


class IclKnobs(Request):
    demos: int | str = "all"
    """How many support examples are shown, or `all`."""
    selection: str = "balanced"
    """Which ones: `balanced` or `random`."""
    order: str = DEFAULT_ORDER
    """`interleaved`, `random`, `canonical` or `reversed`; with a memory, also `similarity` or
    `diversity`."""
    votes: Annotated[PositiveCount, Field(le=MAX_VOTES)] = 1
    """How many orders are asked."""
    template: TemplateName = None
    """A shipped prompt template, or a `.toml` file. Default: the family's."""
    format: FormatName = "auto"
    """A chat's turns, or plain text. `auto` is `chat` for a model trained on its template."""
    decoding: Literal["auto", "score", "generate"] = "auto"
    """`auto` scores where the family has a fixed list of answers."""
    max_tokens: PositiveCount | None = None
    """The longest reply. Default: the family's."""
    calibration: Literal["none", "contextual", "temperature"] = "none"
    """How the scores are corrected."""
    prefix_cache: StrictBool = True
    """Runs the demonstrations once, and not for each query."""

    @field_validator("demos", mode="before")
    @classmethod
    def _is_a_count(cls, demos: Any) -> Any:
        if demos != "all" and (type(demos) is not int or demos < 0):
            raise ValueError(f"{demos!r} is not a count. Give 0 or more, or `all`.")
        return demos

    @field_validator("selection")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in SELECTIONS:
            raise ValueError(f"There is no selection '{name}'. {suggest(name, SELECTIONS)}")
        return name

    @field_validator("calibration", mode="before")
    @classmethod
    def _null_is_none(cls, calibration: Any) -> Any:
        return "none" if calibration is None else calibration

    @model_validator(mode="after")
    def _make_sense_together(self) -> Self:
        check_order(self.order, self)
        if self.votes > 1 and self.order not in DRAWN_ORDERS:
            raise ValueError(
                f"`votes: {self.votes}` needs several orders, and `order: {self.order}` is one. "
                f"Use `votes: 1`, or an order that is drawn: {listed(DRAWN_ORDERS)}."
            )
        if self.votes > 1 and self.demos in (0, 1) and not self.retrieved:
            raise ValueError(
                f"`votes: {self.votes}` needs several orders, and `demos: {self.demos}` has one. "
                "Use `votes: 1` with it. `grid` may be a list of maps."
            )
        if self.decoding == "generate" and self.calibration != "none":
            raise ValueError(
                f"`calibration: {self.calibration}` adjusts scores, and `decoding: generate` gives "
                "none. Use `decoding: score` or `calibration: none`."
            )
        if self.decoding == "score" and self.max_tokens:
            raise ValueError(
                "`max_tokens` limits a reply, and `decoding: score` writes none. Leave it out."
            )
        return self


def family_obstacle(knobs: Mapping[str, Any], family: Family) -> tuple[str, str] | None:
    """Why these knobs cannot serve this family, and what to use instead."""
    calibration = f"`calibration: {knobs['calibration']}`"
    if family.capabilities[PROMPTING] == "generate":
        reason = "needs a fixed list of answers to score, and this task's are written freely"
        if knobs["decoding"] == "score":
            return f"`decoding: score` {reason}", "`decoding: auto`"
        if knobs["calibration"] != "none":
            return f"{calibration} {reason}", "`calibration: none`"
    if knobs["calibration"] == "temperature" and "brier" not in family.utilities:
        reason = "is fitted to true classes, which only classification has"
        return f"{calibration} {reason}", "`calibration: none` or `contextual`"
    return None
