"""Which support examples a prompt shows, and in what order."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from carbonbench.core.errors import suggest
from carbonbench.core.types import Support
from carbonbench.families.base import Family, in_rounds
from carbonbench.families.prompts import Prompt, Template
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
    order: str, count: int, chosen: list[int], groups: Sequence[int], seed: int
) -> list[list[int]]:
    """Up to `count` different orders. A higher count adds to those of a lower one."""
    chance = random.Random(f"order {seed}")
    found: dict[tuple[int, ...], None] = {}
    for _ in range(count * DRAWS_PER_ORDER):
        found[tuple(ORDERS[order](sorted(chosen), groups, chance))] = None
        if len(found) == count:
            break
    return [list(drawn) for drawn in found]


@dataclass(frozen=True)
class Demonstrations:
    """One episode's prompts. An index counts the support's examples, and then those `found`."""

    family: Family
    template: Template
    support: Support
    seed: int
    found: Retrieved = field(default_factory=Retrieved)
    max_tokens: int | None = None
    generate: bool = False

    def select(self, selection: str = "balanced", demos: int | str = "all") -> list[int]:
        """`demos` of the support's examples, and all the others."""
        ranked = SELECTIONS[selection](self.family, self.support, self.seed)
        chosen = ranked if demos == "all" else ranked[: int(demos)]
        if self.found.inputs:
            offered = self.family.demonstrations(self.found.after(self.support), self.seed)
            chosen += sorted(index for index in offered if index >= len(self.support.inputs))
        return chosen

    def arrange(
        self, chosen: list[int], room: Callable[[Prompt], int], order: str, count: int = 1
    ) -> list[tuple[list[int], Prompt]]:
        """Up to `count` orders, each with its prompt."""
        # What cannot fit goes before ordering, so that every order shows the same examples.
        shown = chosen[: room(self.prompt(chosen))]
        if order in VECTOR_ORDERS:
            orders = [self.found.ordered(order, shown)]
        else:
            groups = self.family.groups(self.found.after(self.support))
            orders = draw_orders(order, count, shown, groups, self.seed)
        left_out = len(chosen) - len(shown)
        return [(each, replace(self.prompt(each), left_out=left_out)) for each in orders]

    def prompt(self, shown: Sequence[int]) -> Prompt:
        examples = self.found.after(self.support)
        prompt = self.family.prompt(self.template, examples, shown, self.generate)
        if self.found.other_classes:  # They are shown, but are never among the answers.
            asked = self.family.prompt(self.template, self.support, [], self.generate)
            prompt = replace(asked, demonstrations=prompt.demonstrations)
        return replace(prompt, max_tokens=self.max_tokens or prompt.max_tokens)
