"""The `hardware`, `carbon` and `prices` parts of a study."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from carbonbench.core.errors import suggest
from carbonbench.core.settings import Positive, Settings
from carbonbench.metering.carbon import CarbonFactor, carbon_factor, country_intensities
from carbonbench.metering.sensors.registry import SENSORS

if TYPE_CHECKING:
    SensorName = str
else:
    SensorName = Literal[("auto", *SENSORS)]
NotNegative = Annotated[float, Field(strict=True, ge=0)]
Pue = Annotated[float, Field(strict=True, ge=1)]


class IdleWatts(Settings):
    """In place of what calibration found."""

    gpu: NotNegative | None = None
    """The GPU's idle draw. Default: from calibration."""
    host: NotNegative | None = None
    """The CPU's idle draw. Default: from calibration."""


class Hardware(Settings):
    name: str = "local"
    """A label for the report."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes an NVIDIA GPU if there is one and torch is not a CPU build."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """`auto` is bf16 on a GPU that has it (Ampere and later), and otherwise fp32."""
    sensor: SensorName = "auto"
    """What gives the energy. `auto` measures where it can, and otherwise models. Under `rapl` and
    `codecarbon`, metered jobs run one at a time. A sensor that is named and does not work is an
    error."""
    cpu_model: str | None = None
    """The CPU that jobs must run on, as a cluster declares it. `*` matches any text. Default: this
    machine's."""
    gpu_model: str | None = None
    """The same for the GPU. Default: this machine's."""
    cpu_watts: Positive | None = None
    """The energy model's power for one busy CPU thread. Default: from a table."""
    gpu_watts: Positive | None = None
    """The energy model's power for one GPU. Default: its power limit, under `sensor: model`."""
    idle_watts: IdleWatts = IdleWatts()
    """What is subtracted from measured power."""
    calibration_s: Annotated[Positive, Field(ge=0.5, le=600)] = 5.0
    """The length of calibration's idle window, and of its long one."""


class TokenPrices(Settings):
    """A hosted model's, in US dollars."""

    million_input_tokens: NotNegative
    """The price of tokens sent."""
    million_cached_tokens: NotNegative | None = None
    """The price of those that the service had cached. Default: that of input."""
    million_output_tokens: NotNegative
    """The price of tokens written."""

    def usd(self, sent: float, cached: float, written: float) -> float:
        """`cached` is a part of `sent`."""
        full = self.million_input_tokens
        reduced = full if self.million_cached_tokens is None else self.million_cached_tokens
        reading = full * (sent - cached) + reduced * cached
        return (reading + self.million_output_tokens * written) / 1e6


class Prices(Settings):
    """In US dollars. Once local work has one price, those that are left out are 0."""

    device_hour: NotNegative | None = None
    """The price of an hour of a job's wall-clock time. Default: 0 beside a price for local tokens,
    and otherwise unknown, as is then a local config's `usd`."""
    million_input_tokens: NotNegative = 0.0
    """The price of tokens that a local model ran."""
    million_cached_tokens: NotNegative = 0.0
    """The price of those that a prefix cache spared it."""
    million_output_tokens: NotNegative = 0.0
    """The price of those that it generated."""
    hosted: dict[str, TokenPrices] = Field(default_factory=dict)
    """Each hosted model's own prices, by its name. Those above do not apply to it."""
    limit_usd: NotNegative | None = None
    """The most that the study may spend on hosted models, over all of its runs."""

    @model_validator(mode="before")
    @classmethod
    def _priced_by_tokens_alone(cls, given: Any) -> Any:
        by_tokens = isinstance(given, dict) and any(map(given.get, TokenPrices.model_fields))
        return given | {"device_hour": given.get("device_hour") or 0} if by_tokens else given

    def usd(
        self, seconds: float, run: float | None, stateless: float | None, generated: float | None
    ) -> float | None:
        """What a cache spared the model counts as cached. None where priced tokens are unknown."""
        if self.device_hour is None:
            return None
        for_time = self.device_hour * seconds / 3600
        rates = (self.million_input_tokens, self.million_cached_tokens, self.million_output_tokens)
        if run is None or stateless is None or generated is None:
            return None if any(rates) else for_time
        counts = (run - generated, stateless - run, generated)
        return for_time + sum(rate * count for rate, count in zip(rates, counts, strict=True)) / 1e6


class Factor(Settings):
    intensity_g_per_kwh: NotNegative
    """Grams of CO2 for each kWh."""
    pue: Pue = 1.0
    """The power usage effectiveness."""


class Carbon(Settings):
    intensity_g_per_kwh: NotNegative | None = None
    """Grams of CO2 for each kWh. Default: 475, the world's average."""
    country: str | None = None
    """In its place: a three-letter ISO code, such as `DEU`, looked up in CodeCarbon's table."""
    pue: Pue = 1.0
    """The data centre's power usage effectiveness."""
    compare: list[Factor] = [  # noqa: RUF012
        Factor(intensity_g_per_kwh=intensity, pue=pue)
        for intensity, pue in ((50, 1.1), (400, 1.2), (800, 1.6))
    ]
    """Other pairs, under which the report also gives the study's CO2. Default: three round ones,
    from a clean grid to coal."""

    @field_validator("country")
    @classmethod
    def _known_country(cls, given: str | None) -> str | None:
        if given is None:
            return None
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

    @property
    def factor(self) -> CarbonFactor:
        return carbon_factor(self.intensity_g_per_kwh, self.country, self.pue)
