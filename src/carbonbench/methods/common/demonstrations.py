"""Which support examples a prompt shows, and in what order."""

import random
from collections.abc import Callable, Sequence

from carbonbench.core.errors import suggest
from carbonbench.core.types import Support
from carbonbench.families.base import Family, in_rounds
from carbonbench.methods.base import DRAWN_ORDERS as DRAWN_ORDERS
from carbonbench.retrieval.retrieved import VECTOR_ORDERS, Retrieved
from carbonbench.retrieval.settings import Request

# From the chosen examples' indices, each example's class and a generator, to those indices.
Order = Callable[[list[int], Sequence[int], random.Random], list[int]]
DRAWS_PER_ORDER = 20  # a few demonstrations have few orders, so the search for new ones must end


def _at_random(family: Family, support: Support, seed: int) -> list[int]:
    offered = sorted(family.demonstrations(support, seed))
    return random.Random(f"selection {seed}").sample(offered, len(offered))


def _canonical(chosen: list[int], groups: Sequence[int], _: random.Random) -> list[int]:
    return sorted(chosen, key=lambda index: (groups[index], index))


def _interleaved(chosen: list[int], groups: Sequence[int], chance: random.Random) -> list[int]:
    return in_rounds(((index, groups[index]) for index in chosen), chance.getrandbits(64))


# Each ranks all the examples that can be shown. A prompt takes the first few.
SELECTIONS: dict[str, Callable[[Family, Support, int], list[int]]] = {
    "balanced": lambda family, support, seed: family.demonstrations(support, seed),
    "random": _at_random,
}
DEFAULT_ORDER = "interleaved"  # chosen on dev episodes, by benchmarks/icl_knobs.py
ORDERS: dict[str, Order] = {
    "random": lambda chosen, _, chance: chance.sample(chosen, len(chosen)),
    "interleaved": _interleaved,
    "canonical": _canonical,
    "reversed": lambda *given: _canonical(*given)[::-1],
}


def check_order(order: str, request: Request) -> None:
    if order not in (known := [*ORDERS, *VECTOR_ORDERS]):
        raise ValueError(f"There is no order '{order}'. {suggest(order, known)}")
    if order in VECTOR_ORDERS and (not request.retrieved or request.keys_from == "none"):
        raise ValueError(
            f"`order: {order}` needs the vectors that a search of a memory gives. Set `retrieved` "
            "above 0 and keep its keys, or use another order. `grid` may be a list of maps."
        )


def draw_orders(
    order: str,
    count: int,
    chosen: list[int],
    groups: Sequence[int],
    seed: int,
    retrieved: Retrieved | None = None,
) -> list[list[int]]:
    """Up to `count` different orders. A higher count adds to those of a lower one."""
    if retrieved and order in VECTOR_ORDERS:
        return [retrieved.ordered(order, chosen)]
    chance = random.Random(f"order {seed}")
    found: dict[tuple[int, ...], None] = {}
    for _ in range(count * DRAWS_PER_ORDER):
        found[tuple(ORDERS[order](sorted(chosen), groups, chance))] = None
        if len(found) == count:
            break
    return [list(drawn) for drawn in found]
