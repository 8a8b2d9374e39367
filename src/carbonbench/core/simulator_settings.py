"""What a simulated task declares, and what is known of it without drawing anything."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from carbonbench.core.settings import Count, PositiveCount, Settings

Name = Literal["bottleneck", "flat", "linear", "subspaces", "logistic", "softmax"]
Size = Annotated[float, Field(strict=True, ge=0, le=1000)]

# Each simulator's frozen model, as a backbone.
BOTTLENECK_MODEL, LINEAR_MODEL = MODELS = "simulated_bottleneck", "simulated_linear"
SHARPNESS = 3.0  # of the logits


class Simulation(Settings):
    simulator: Name | None = None
    """In place of `dataset`: episodes whose truth is known."""
    delta: Size = 0.0
    """Simulator: the size of the shift, and the task's severity."""
    dimension: Annotated[PositiveCount, Field(le=256)] = 8
    """Simulator: the width of the frozen features."""
    noise_variance: Size = 0.25
    """Simulator: that of each output, in regression."""
    directions: PositiveCount = 2
    """Simulator: the rank of the `flat` spectrum."""
    further: Annotated[Count, Field(le=10_000)] = 64
    """Simulator: further labelled draws in each episode, which stand in for a memory."""
    range: tuple[float, float] = (-2.0, 2.0)
    """Simulator: its squared width is the error at which utility is 0."""

    @model_validator(mode="after")
    def _possible(self) -> Self:
        name, turns = self.simulator, self.simulator and not self.has_bottleneck
        unread = {
            "directions": name != "flat",
            **dict.fromkeys(("noise_variance", "range"), self.has_classes),
        }
        for key, field in Simulation.model_fields.items():
            if getattr(self, key) != field.default and (not name or unread.get(key)):
                owner = f"The {name} simulator" if name else "A task without a `simulator`"
                within = " A data set's is dataset.range." * (key == "range" and not name)
                raise ValueError(f"{owner} has no `{key}`. Remove it.{within}")
        mistakes = [
            (
                turns and self.delta > 2,
                "A rotation moves a unit vector by at most 2. Lower `delta`.",
            ),
            (
                turns and self.dimension % 2,
                "This simulator rotates pairs of coordinates. Give an even `dimension`.",
            ),
            (
                name == "flat" and self.directions > self.dimension,
                "There are more `directions` than the `dimension` has room for. Lower them.",
            ),
            (
                not 0 < self.range[1] == -self.range[0],
                "Simulated targets lie around 0. Write `range` as in [-2, 2].",
            ),
        ]
        for is_wrong, message in mistakes:
            if is_wrong:
                raise ValueError(message)
        return self

    @property
    def has_bottleneck(self) -> bool:
        return self.simulator in ("bottleneck", "flat")

    @property
    def has_classes(self) -> bool:
        return self.simulator in ("logistic", "softmax")

    @property
    def simulated_family(self) -> str:
        return "classification" if self.has_classes else "vector_regression"

    @property
    def frozen_model(self) -> str:
        return BOTTLENECK_MODEL if self.has_bottleneck else LINEAR_MODEL

    @property
    def error_unit(self) -> float:
        """The error at which utility is 0."""
        return 1.0 if self.has_classes else (self.range[1] - self.range[0]) ** 2

    @property
    def spectrum(self) -> list[float]:
        """Of a bottleneck: the error an output that each direction of E causes, largest first."""
        ranks = range(1, self.dimension + 1)
        flat = self.simulator == "flat"
        sizes = [float(j <= self.directions) if flat else j**-2 for j in ranks]
        return [self.delta**2 * size / sum(sizes) for size in sizes]

    def has_exact_risk(self, queries: int) -> bool:
        """Whether that many queries can have exactly the population's mean and covariance."""
        return not self.has_classes and queries > self.dimension * (1 + self.has_bottleneck)
