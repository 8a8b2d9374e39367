"""The `shift` of a task."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from carbonbench.core.settings import PositiveCount, Settings

Share = Annotated[float, Field(strict=True, ge=0, le=1)]
# YAML reads a bare `true` as a truth value.
Labels = Annotated[
    Literal["true", "permuted", "abstract", "described"],
    BeforeValidator(lambda given: "true" if given is True else given),
]

IMAGE_SHIFTS = ("texture", "edges", "colour", "blur", "noise")  # in the order of applying them
TEXT_SHIFTS = ("style", "typos")
# The shifts whose severity can rise through a block. Class names and `rotate` stay as they are.
RISING_SHIFTS = (*IMAGE_SHIFTS, *TEXT_SHIFTS, "paraphrase", "time", "topic")
# The shifts of the input itself that each modality takes.
INPUT_SHIFTS = {
    "text": TEXT_SHIFTS,
    "features": (),
    "image": IMAGE_SHIFTS,
    "audio": ("noise",),
    "image_text": (*IMAGE_SHIFTS, *TEXT_SHIFTS),
}


class Rotation(Settings):
    angle: Annotated[float, Field(strict=True, ge=0, le=180)]
    """In degrees: the severity."""
    rank: Annotated[PositiveCount, Field(multiple_of=2)] = 8
    """The dimension of the subspace that is turned, an even number."""
    layer: PositiveCount | Literal["output"] | None = None
    """A block, counted from 1. `output` keeps every cosine, as a null control. Default: the
    middle block."""

    @model_validator(mode="before")
    @classmethod
    def _from_bare_angle(cls, given: Any) -> Any:
        return given if isinstance(given, Mapping | cls) else {"angle": given}


class Shift(Settings):
    """Each number is a severity. 0 is the clean end of a series, and None is no series."""

    blur: Annotated[float, Field(strict=True, ge=0, le=50)] | None = None
    """Images: a Gaussian's standard deviation, in pixels. It grows in proportion where the shorter
    side is over 224."""
    noise: Annotated[float, Field(strict=True, ge=0, le=10)] | None = None
    """Images and audio: Gaussian noise, as a share of the full range or of the clip's root mean
    square."""
    colour: Share | None = None
    """Images: changes of brightness, contrast, saturation and hue."""
    texture: Share | None = None
    """Images: a blend with the image's shading on a random plaid."""
    edges: Share | None = None
    """Images: a blend with a drawing of its edges."""
    typos: Share | None = None
    """Text: the share of letters that are mistyped. Like `style`, it keeps the number of words and
    alters no label or answer."""
    style: Share | None = None
    """Text: the share of words written as in a hasty message. Its rules are for English. Other
    languages mostly lose case, punctuation and vowels."""
    paraphrase: Share | None = None
    """The share of episodes whose prompt template is replaced by a paraphrase."""
    time: Share | None = None
    """The share of examples that are replaced by later ones, from `split.later`."""
    topic: Share | None = None
    """The share of examples that are replaced by ones from `split.topics`."""
    labels: Labels | None = None
    """How the classes are named. Under `permuted` no class keeps its name, `abstract` gives A, B
    and C, and `described` shows only `dataset.descriptions`."""
    rotate: Rotation | None = None
    """An angle by which a backbone's hidden activations are turned, or a map."""

    @property
    def severities(self) -> dict[str, float]:
        found = self.model_dump(exclude_none=True)
        if self.labels:
            found["labels"] = float(self.labels != "true")
        if self.rotate:
            found["rotate"] = self.rotate.angle
        return found

    def active(self) -> "Shift":
        """Without what changes nothing, so that severity 0 shares the clean task's results."""
        return Shift(**{name: getattr(self, name) for name, s in self.severities.items() if s})

    def scaled(self, share: float) -> "Shift":
        """With that share of each severity that can rise."""
        rising = {name: share * s for name, s in self.severities.items() if name in RISING_SHIFTS}
        return self.model_copy(update=rising)

    def of_inputs(self) -> "Shift":
        """The part that alters an input, whatever episode it is in."""
        return Shift(**self.model_dump(include={*IMAGE_SHIFTS, *TEXT_SHIFTS}))

    def describe(self) -> list[str]:
        named = {name: f"{name} {severity:g}" for name, severity in self.severities.items()}
        if self.labels:
            named["labels"] = f"{self.labels} class names"
        if self.rotate:
            angle, rank, layer = self.rotate.angle, self.rotate.rank, self.rotate.layer
            where = {None: "the middle layer", "output": "the output (null control)"}
            place = f"layer {layer}" if isinstance(layer, int) else where[layer]
            named["rotate"] = f"{place} rotated by {angle:g} degrees at rank {rank}"
        return list(named.values())
