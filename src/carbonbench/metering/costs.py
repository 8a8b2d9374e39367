"""The one registry of costs."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

Amount = TypeVar("Amount", int, float)


@dataclass(frozen=True)
class Cost:
    label: str
    unit: str
    # Time and energy: their noise is shared within a job, so intervals are approximate at best.
    timed: bool = False
    # Whether it counts in dominance over all costs. The others restate or break down one that does.
    dominance: bool = True
    # Whether it is also logged as `<cost>_adapt` and `<cost>_infer`, which sum to it.
    additive: bool = True


COSTS = {
    "joules": Cost("Energy", "J", timed=True),
    "joules_gross": Cost("Gross energy", "J", timed=True, dominance=False),
    "joules_gpu": Cost("GPU energy", "J", timed=True, dominance=False),
    "joules_host": Cost("Host energy", "J", timed=True, dominance=False),
    "co2_g": Cost("CO2", "g", timed=True, dominance=False),
    "energy_delay": Cost(
        "Energy-delay product", "J s", timed=True, dominance=False, additive=False
    ),
    "usd": Cost("Price", "USD", timed=True, dominance=False),
    "seconds": Cost("Time", "s", timed=True),
    "cpu_seconds": Cost("CPU time", "s", timed=True, dominance=False),
    "tokens": Cost("Tokens", "tokens"),
    "tokens_stateless": Cost("Tokens without a prefix cache", "tokens", dominance=False),
    "tokens_generated": Cost("Generated tokens", "tokens", dominance=False),
    "flops": Cost("Compute", "FLOPs"),
    "params": Cost("Trained parameters", "parameters"),
    "forward_passes": Cost("Forward passes", "passes", dominance=False),
    "backward_passes": Cost("Backward passes", "passes", dominance=False),
    "peak_memory_bytes": Cost("Peak memory", "bytes", timed=True, dominance=False, additive=False),
    "peak_gpu_memory_bytes": Cost("Peak GPU memory", "bytes", dominance=False, additive=False),
    "state_bytes": Cost("Carried state", "bytes", dominance=False, additive=False),
    # Of one request, under `protocol.query_batch`.
    "latency_p50": Cost("Median latency", "s", timed=True, dominance=False, additive=False),
    "latency_p95": Cost(
        "95th-percentile latency", "s", timed=True, dominance=False, additive=False
    ),
    "comm_bytes": Cost("Traffic", "bytes"),
    "comm_rounds": Cost("Rounds", "rounds", dominance=False),
    "comm_bytes_up": Cost("Sent by clients", "bytes", dominance=False, additive=False),
}
# On the federated track: what the busiest client spent, and what the server did.
PARTIES = {"client": "on the busiest client", "server": "on the server"}
METERED_BY_PARTY = ("seconds", "cpu_seconds", "flops")
BY_PARTY = {
    f"{cost}_{party}": replace(
        COSTS[cost], label=f"{COSTS[cost].label} {where}", dominance=False, additive=False
    )
    for cost in ("joules", *METERED_BY_PARTY)
    for party, where in PARTIES.items()
}
COSTS |= BY_PARTY
# Null on every task of another track.
OF_ONE_TRACK = ("comm_bytes", "comm_rounds", "comm_bytes_up", *BY_PARTY, "state_bytes")
LATENCIES = ("latency_p50", "latency_p95")
TAIL_REQUESTS = 19  # the fewest in an episode that have a 95th percentile
ADDITIVE = [name for name, cost in COSTS.items() if cost.additive]
# Paid once, however many episodes follow, and logged as `<cost>_startup`.
ONE_OFF = ("joules", "seconds", "cpu_seconds")
# What `Method.prepare` cost, logged as `<cost>_offline`.
OFFLINE_COUNTS = ("tokens", "flops")
OFFLINE = (*ONE_OFF, *OFFLINE_COUNTS)
PHASES = ("adapt", "infer")
# What the federated track's runner records, which is null on any other.
FEDERATED = (
    *(f"{cost}_{phase}" for cost in ("comm_bytes", "comm_rounds") for phase in PHASES),
    *(f"{cost}_{party}" for cost in METERED_BY_PARTY for party in PARTIES),
    "comm_bytes_up",
)
# What an episode may note of itself, with each one's column in the log. The parts of the proxy
# cost are 0 unless noted; what gates decide by is null.
PROXY_PARTS = {
    part: f"proxy_{part}" for part in ("retrieved", "pool", "demonstrations", "rank", "steps")
}
EVIDENCE = ("shift_score", "support_loss", "weight_distance")
NOTES = PROXY_PARTS | {name: name for name in (*EVIDENCE, "extra_labels")}


def latencies(seconds: Sequence[float]) -> dict[str, float | None]:
    """The median and the 95th percentile of an episode's requests."""
    # This method leaves 5% of new requests above it on average, which no fewer can tell.
    tail = statistics.quantiles(seconds, n=20)[-1] if len(seconds) >= TAIL_REQUESTS else None
    return dict(zip(LATENCIES, (statistics.median(seconds), tail), strict=True))


def total(amounts: Iterable[Amount | None]) -> Amount | None:
    """Unknown if any of them is."""
    known: list[Any] = list(amounts)
    return None if None in known else sum(known)
