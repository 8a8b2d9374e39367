"""The costs of an episode on a hosted model, from the record of its requests."""

from collections.abc import Iterable, Sequence
from typing import Protocol, Self

from carbonbench.core.record import Record
from carbonbench.metering.costs import BY_PARTY, PHASES, total
from carbonbench.metering.raw import HostedRequest
from carbonbench.metering.settings import TokenPrices

# The log's columns that only hosted models fill, each with what it sums over the requests.
_SUMS = {"tokens_cached": "cached", "tokens_reasoning": "reasoning", "seconds_waiting": "waited"}
HOSTED_COLUMNS = ("requests", *_SUMS)
# What was metered here is the client's share, and would pass for the whole.
_UNKNOWN_BY_PHASE = (
    *("joules", "joules_gross", "joules_gpu", "joules_host", "co2_g"),
    *("cpu_seconds", "flops", "forward_passes"),
)
_UNKNOWN = (
    *_UNKNOWN_BY_PHASE,
    *("energy_delay", "energy_source", "energy_source_gpu", "energy_source_host", "energy_block"),
    *("peak_memory_bytes", "peak_gpu_memory_bytes"),
    *(name for name in BY_PARTY if name.startswith(_UNKNOWN_BY_PHASE)),
)


class _WithTokens(Protocol):
    @property
    def input(self) -> int | None: ...
    @property
    def cached(self) -> int | None: ...
    @property
    def output(self) -> int | None: ...


class Usage(Record):
    """The tokens of some requests. None where the service left any of them uncounted."""

    requests: int
    cached: int  # Input that is not said to be cached costs the full price.
    input: int | None
    output: int | None

    @classmethod
    def of(cls, requests: Iterable[_WithTokens]) -> Self:
        requests = list(requests)
        return cls(
            requests=len(requests),
            cached=sum(request.cached or 0 for request in requests),
            input=total(request.input for request in requests),
            output=total(request.output for request in requests),
        )

    def usd(self, prices: TokenPrices | None) -> float | None:
        if prices is None or self.input is None or self.output is None:
            return None
        return prices.usd(self.input, self.cached, self.output)


def hosted_costs(
    requests: Sequence[HostedRequest], prices: TokenPrices | None
) -> dict[str, float | None]:
    """By column. They replace those that were metered on this machine."""
    row = dict[str, float | None].fromkeys(_UNKNOWN)
    for phase in PHASES:
        row |= {f"{cost}_{phase}": None for cost in _UNKNOWN_BY_PHASE}
        row[f"usd_{phase}"] = Usage.of(r for r in requests if r.phase == phase).usd(prices)
    row |= {column: total(getattr(r, name) for r in requests) for column, name in _SUMS.items()}
    return row | {"usd": Usage.of(requests).usd(prices), "requests": len(requests)}


def is_unknown(cost: str) -> bool:
    return cost in _UNKNOWN
