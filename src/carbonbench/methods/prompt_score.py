"""A shift score that is read from the prefix pass which `icl` makes with the same knobs."""

from typing import Any

from pydantic import ValidationError, ValidationInfo, field_validator

from carbonbench.backbones.capabilities import CanPromptLocally, Primed
from carbonbench.core.types import Support
from carbonbench.families.base import PROMPTING
from carbonbench.methods.base import KnobValues
from carbonbench.methods.common.demonstrations import Demonstrations
from carbonbench.methods.common.prompting import FormatName, PromptingMethod, TemplateName
from carbonbench.methods.common.score_job import DEFAULTS, ScoreJob, ScoreKnobs
from carbonbench.methods.icl import PREFIX_KNOBS, IclKnobs
from carbonbench.retrieval.shift_scores import Demonstrated

State = tuple[Support, list[int], Primed]  # with the order of the demonstrations


class PromptScore(ScoreJob[CanPromptLocally], PromptingMethod[CanPromptLocally]):
    version = 1
    needs = (PROMPTING,)

    class Knobs(ScoreKnobs):
        reads = PROMPTING
        score: str = DEFAULTS[PROMPTING]
        """A shift score that reads a prompt's losses, or your own as `file.py:Class`."""
        demos: int | str = IclKnobs().demos
        """As for `icl`."""
        selection: str = IclKnobs().selection
        """As for `icl`."""
        order: str = IclKnobs().order
        """As for `icl`."""
        template: TemplateName = None
        """As for `icl`. Default: the family's."""
        format: FormatName = "auto"
        """As for `icl`."""

        @field_validator("demos", "selection", "order", mode="before")
        @classmethod
        def _is_as_in_icl(cls, value: Any, info: ValidationInfo) -> Any:
            try:
                knobs = IclKnobs.model_validate({info.field_name: value})
            except ValidationError as error:
                raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
            if knobs.demos == 0:
                raise ValueError("A score is read from demonstrations. Give 1 or more, or `all`.")
            return value

    @classmethod
    def needs_with(cls, knobs: KnobValues) -> tuple[str, ...]:
        return ("score",)

    @classmethod
    def first_pass(cls, knobs: KnobValues) -> dict[str, KnobValues]:
        return {PROMPTING: {name: knobs[name] for name in PREFIX_KNOBS}}

    def adapt(self, support: Support, seed: int) -> State:
        showing = Demonstrations(self.context.family, self.template, support, seed)
        chosen = showing.select(self.knobs.selection, self.knobs.demos)
        [(order, prompt)] = showing.arrange(chosen, self.backbone.room, self.knobs.order)
        return support, order, self.backbone.prime(prompt, True, keep_labels=True)

    def seen(self, state: State) -> Demonstrated:
        support, order, primed = state
        losses = self.backbone.demonstration_losses(primed)
        return Demonstrated(support, order[: len(losses)], losses)
