"""The `hardware`, `carbon` and `prices` parts of a study."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from carbonbench.core.errors import suggest
from carbonbench.core.settings import Positive, Settings

NotNegative = Annotated[float, Field(strict=True, ge=0)]
Pue = Annotated[float, Field(strict=True, ge=1)]


class IdleWatts(Settings):
    """In place of what calibration found."""

    gpu: NotNegative | None = None
    host: NotNegative | None = None


class Hardware(Settings):
    name: str = "local"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    sensor: Literal["auto", "nvml", "rapl", "codecarbon", "model"] = "auto"
    # A cluster declares these. Otherwise they are those of the machine that starts the run.
    cpu_model: str | None = None
    gpu_model: str | None = None
    # The energy model's power for one busy CPU thread, and for one GPU.
    cpu_watts: Positive | None = None
    gpu_watts: Positive | None = None
    idle_watts: IdleWatts = IdleWatts()
    calibration_s: Annotated[Positive, Field(ge=0.5, le=600)] = 5.0


class TokenPrices(Settings):
    """A hosted model's, in US dollars."""

    million_input_tokens: NotNegative
    million_cached_tokens: NotNegative | None = None  # None is the price of input
    million_output_tokens: NotNegative

    def usd(self, sent: float, cached: float, written: float) -> float:
        """`cached` is a part of `sent`."""
        full = self.million_input_tokens
        reduced = full if self.million_cached_tokens is None else self.million_cached_tokens
        reading = full * (sent - cached) + reduced * cached
        return (reading + self.million_output_tokens * written) / 1e6


class Prices(Settings):
    """In US dollars. A price that is left out is 0."""

    device_hour: NotNegative = 0.0
    million_input_tokens: NotNegative = 0.0
    million_cached_tokens: NotNegative = 0.0
    million_output_tokens: NotNegative = 0.0
    # By a hosted backbone's name. The prices above do not apply to it.
    hosted: dict[str, TokenPrices] = Field(default_factory=dict)
    limit_usd: NotNegative | None = None  # on hosted models, over all of the study's runs

    def usd(
        self, seconds: float, run: float | None, stateless: float | None, generated: float | None
    ) -> float | None:
        """What a cache spared the model counts as cached. None where priced tokens are unknown."""
        for_time = self.device_hour * seconds / 3600
        rates = (self.million_input_tokens, self.million_cached_tokens, self.million_output_tokens)
        if run is None or stateless is None or generated is None:
            return None if any(rates) else for_time
        counts = (run - generated, stateless - run, generated)
        return for_time + sum(rate * count for rate, count in zip(rates, counts, strict=True)) / 1e6


class Factor(Settings):
    intensity_g_per_kwh: NotNegative
    pue: Pue = 1.0


class Carbon(Settings):
    intensity_g_per_kwh: NotNegative | None = None
    country: str | None = None
    pue: Pue = 1.0
    # Round pairs, from a clean grid and an efficient site to coal and an old one.
    compare: list[Factor] = [  # noqa: RUF012
        Factor(intensity_g_per_kwh=intensity, pue=pue)
        for intensity, pue in ((50, 1.1), (400, 1.2), (800, 1.6))
    ]

    @field_validator("country")
    @classmethod
    def _known_country(cls, given: str | None) -> str | None:
        if given is None:
            return None
        from carbonbench.metering.carbon import country_intensities

        # CodeCarbon itself would answer an unknown code with the world's average.
        if given.upper() not in (known := country_intensities()):
            longer = [code for code in known if code.startswith(given.upper())]
            raise ValueError(
                f"'{given}' is not a three-letter ISO code of a country with a known grid. "
                + suggest(given, longer or known)
            )
        return given.upper()

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.country and self.intensity_g_per_kwh is not None:
            raise ValueError("Both country and intensity_g_per_kwh are given. Keep one.")
        return self
