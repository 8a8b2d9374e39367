"""The costs of an episode on a hosted model, from the record of its requests."""

from typing import Any

from carbonbench.metering.costs import BY_PARTY, PHASES
from carbonbench.metering.settings import TokenPrices

Row = dict[str, Any]
# The log's columns that only hosted models fill, each with what it sums over the requests.
_SUMS = {"tokens_cached": "cached", "tokens_reasoning": "reasoning", "seconds_waiting": "waited"}
HOSTED_COLUMNS = ("requests", *_SUMS)
# What was metered here is the client's share, and would pass for the whole.
_UNKNOWN = (
    *("joules", "joules_gross", "joules_gpu", "joules_host", "co2_g"),
    *("cpu_seconds", "flops", "forward_passes"),
)
_UNKNOWN_WHOLE = (
    *("energy_delay", "energy_source", "energy_source_gpu", "energy_source_host", "energy_block"),
    *("peak_memory_bytes", "peak_gpu_memory_bytes"),
    *(name for name in BY_PARTY if name.startswith(_UNKNOWN)),
)


def hosted_costs(requests: list[Row], prices: TokenPrices | None) -> Row:
    """They replace those that were metered on this machine."""
    row: Row = {f"{cost}_{phase}": None for cost in _UNKNOWN for phase in PHASES}
    row |= dict.fromkeys([*_UNKNOWN, *_UNKNOWN_WHOLE])
    row |= {column: _summed(requests, name) for column, name in _SUMS.items()}
    for phase in PHASES:
        row[f"usd_{phase}"] = price_of([r for r in requests if r["phase"] == phase], prices)
    return row | {"usd": price_of(requests, prices), "requests": len(requests)}


def price_of(requests: list[Row], prices: TokenPrices | None) -> float | None:
    used = usage(requests)
    if prices is None or None in used.values():
        return None
    return prices.usd(used["input"], used["cached"], used["output"])


def usage(requests: list[Row]) -> Row:
    """Input that is not said to be cached costs the full price."""
    cached = sum(request["cached"] or 0 for request in requests)
    sums = {name: _summed(requests, name) for name in ("input", "output")}
    return {"requests": len(requests), "cached": cached, **sums}


def _summed(requests: list[Row], name: str) -> float | None:
    values = [request[name] for request in requests]
    return None if None in values else sum(values)


def is_unknown(cost: str) -> bool:
    return cost in (*_UNKNOWN, *_UNKNOWN_WHOLE)
