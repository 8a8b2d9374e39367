"""What the methods that can prompt a language model share: the knobs `template` and `format`."""

import json
from dataclasses import asdict
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator

from carbonbench.core.errors import UserError
from carbonbench.core.settings import Settings
from carbonbench.families.prompts import Template, read_template
from carbonbench.methods.base import Method

TEMPLATE = "template"


def _can_be_read(name: str | None) -> str | None:
    try:
        if name is not None:
            read_template(name)
    except UserError as error:
        raise ValueError(str(error)) from None
    return name


# None is the family's own. A study writes that in, so that its text enters the key.
TemplateName = Annotated[str | None, AfterValidator(_can_be_read)]
FormatName = Literal["auto", "chat", "plain"]


class PromptingKnobs(Settings):
    template: TemplateName = None
    """A shipped prompt template, or a `.toml` file. Default: the family's."""
    format: FormatName = "auto"
    """A chat's turns, or plain text. `auto` is `chat` for a model trained on its template."""


class PromptingMethod(Method):
    """After `setup`, `self.template` holds the template that its knob names."""

    version = 1
    Knobs: ClassVar[Any] = PromptingKnobs
    template: Template

    @classmethod
    def resources(cls, knobs: Any) -> dict[str, str]:
        if knobs.template is None:
            return {}
        return {TEMPLATE: json.dumps(asdict(read_template(knobs.template)))}

    def setup(self) -> None:
        self.template = read_template(self.knobs.template or self.context.family.template)
        # A plug-in's own knobs may lack it, or mean something else by it.
        name = getattr(self.knobs, "format", None)
        if name in ("chat", "plain") and hasattr(self.backbone, "use_format"):
            self.backbone.use_format(name)
