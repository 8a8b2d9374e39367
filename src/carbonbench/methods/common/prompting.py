"""What the methods that can prompt a language model share: the knobs `template` and `format`."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from carbonbench.core.settings import Settings
from carbonbench.families.prompts import Template, read_template
from carbonbench.methods.base import BackboneT, KnobValues, Method, Obstacle, Situation, StateT
from carbonbench.methods.common.knobs import as_invalid_value

TEMPLATE = "template"


def _can_be_read(name: str | None) -> str | None:
    if name is not None:
        with as_invalid_value():
            read_template(name)
    return name


# None is the family's own. A study writes that in, so that its text enters the key.
TemplateName = Annotated[str | None, AfterValidator(_can_be_read)]
FormatName = Literal["auto", "chat", "plain"]


class PromptingMethod(Method[BackboneT, StateT]):
    """After `setup`, `self.template` holds the template that its knob names."""

    version = 1
    template: Template

    class Knobs(Settings):
        template: TemplateName = None
        """A shipped prompt template, or a `.toml` file. Default: the family's."""
        format: FormatName = "auto"
        """A chat's turns, or plain text. `auto` is `chat` for a model trained on its template."""

    @classmethod
    def misfit(cls, knobs: KnobValues, situation: Situation) -> Obstacle:
        if situation.hosted and knobs.get("format") == "plain":
            return f"'{situation.hosted}' takes only a chat", "`format: auto` or a local model"
        return super().misfit(knobs, situation)

    @classmethod
    def defaults_in(cls, situation: Situation) -> KnobValues:
        family, found = situation.family, super().defaults_in(situation)
        template = (situation.hosted and family.reply_template) or family.template
        return {**found, TEMPLATE: template} if situation.prompted else found

    @classmethod
    def resources(cls, knobs: Any) -> Mapping[str, str | bytes]:
        if knobs.template is None:
            return {}
        return {TEMPLATE: json.dumps(asdict(read_template(knobs.template)))}

    def setup(self) -> None:
        self.template = read_template(self.knobs.template or self.context.family.template)
        # A plug-in's own knobs may lack it, or mean something else by it.
        name = getattr(self.knobs, "format", None)
        if name in ("chat", "plain") and hasattr(self.backbone, "use_format"):
            self.backbone.use_format(name)
