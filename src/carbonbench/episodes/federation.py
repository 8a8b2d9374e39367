"""Episodes whose examples are dealt to clients. `Episode.layout` holds each example's client."""

import random
from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, cycle
from typing import Any

from carbonbench.core.episode import SIDES, Episode, Layout
from carbonbench.core.errors import UserError
from carbonbench.data.items import Item
from carbonbench.episodes.chance import shuffled
from carbonbench.episodes.federation_settings import Federation
from carbonbench.episodes.sampler import Sampler
from carbonbench.episodes.settings import Sampling
from carbonbench.episodes.strata import Place, shared_place

_ATTEMPTS = 200

Sides = dict[str, list[Item]]
Dealt = dict[str, list[int]]  # by side, each example's client


def as_drawn_from(pool: list[Item], federation: Federation | None) -> list[Item]:
    """An episode keeps to one domain and language, unless those are what its clients differ in."""
    if federation is None or federation.partition != "domain":
        return pool
    return [item._replace(domain="", language="") for item in pool]


def check_size(examples: int, clients: int) -> None:
    if examples < clients:
        raise UserError(
            f"There are {clients} clients, but a support can have as few as {examples} examples.",
            f"Set `federated.clients` to at most {examples}, or raise ways or shots.",
        )


class FederatedSampler(Sampler):
    """Every client gets at least one labelled example."""

    def __init__(
        self, pool: list[Item], sampling: Sampling, seed: int, family: str, federation: Federation
    ) -> None:
        super().__init__(as_drawn_from(pool, federation), sampling, seed, family)
        self._federation, self._items = federation, {item.id: item for item in pool}

    def draw(self, index: int, drift: float = 0.0) -> Episode:
        federation, clients = self._federation, self._federation.clients
        by_domain = federation.partition == "domain"
        episode = self._across_domains(index, drift) if by_domain else super().draw(index, drift)
        check_size(len(episode.support), clients)
        sides = {side: [self._items[e.id] for e in getattr(episode, side)] for side in SIDES}
        rng = self.generator(index, "clients")
        if by_domain:
            dealt = _by_domain(sides, clients, rng)
        elif federation.partition == "dirichlet":
            dealt = _by_label_skew(sides, clients, federation.alpha, rng)
        else:
            dealt = _evenly(sides, clients, rng)
        if federation.queries == "global":
            dealt["queries"] = _in_turn(len(episode.queries), clients, rng)
        layout = Layout(clients=dealt)
        if by_domain:
            layout["places"] = _places(sides["support"], dealt["support"], clients)
        return replace(episode, layout=layout)

    def _across_domains(self, index: int, drift: float) -> Episode:
        """The first of this episode's own draws whose support has a domain for every client."""
        for attempt in range(_ATTEMPTS):
            episode = super().draw(index * _ATTEMPTS + attempt, drift)
            check_size(len(episode.support), self._federation.clients)
            places = {_place(self._items[example.id]) for example in episode.support}
            if len(places) >= self._federation.clients:
                return replace(episode, index=index)
        raise UserError(
            f"In {_ATTEMPTS} draws, no support held a domain for each of "
            f"{self._federation.clients} clients.",
            "Lower `federated.clients`, or raise ways or shots.",
        )


def _evenly(sides: Sides, clients: int, rng: random.Random) -> Dealt:
    """Each class is spread as widely as it can be, and sizes differ by one at most."""
    support = sides["support"]
    by_class = sorted(range(len(support)), key=lambda at: support[at].label)
    owner = dict(zip(by_class, _in_turn(len(support), clients, rng), strict=True))
    others = {side: _in_turn(len(sides[side]), clients, rng) for side in ("queries", "unlabelled")}
    return {"support": [owner[at] for at in range(len(support))], **others}


def _by_label_skew(sides: Sides, clients: int, alpha: float, rng: random.Random) -> Dealt:
    """Each class has shares over the clients from Dirichlet(alpha), the same on every side.

    Polya's urn draws exactly that, with no more than `random()`.
    """
    urns: dict[str, list[float]] = defaultdict(lambda: [alpha] * clients)

    def deal(item: Item) -> int:
        ends = list(accumulate(urns[item.label]))
        client = bisect(ends, rng.random() * ends[-1], hi=clients - 1)
        urns[item.label][client] += 1
        return client

    support = list(map(deal, sides["support"]))
    for empty in sorted(set(range(clients)) - set(support)):
        largest = max(range(clients), key=support.count)
        at = support.index(largest)
        support[at], urn = empty, urns[sides["support"][at].label]
        urn[largest], urn[empty] = max(urn[largest] - 1, alpha), urn[empty] + 1
    return {"support": support, **{side: list(map(deal, sides[side])) for side in SIDES[1:]}}


def _by_domain(sides: Sides, clients: int, rng: random.Random) -> Dealt:
    """A domain goes whole to one client. The support's go first, so that each client has one."""
    order = [p for side in SIDES for p in shuffled(sorted(set(map(_place, sides[side]))), rng)]
    owner = dict(zip(dict.fromkeys(order), cycle(range(clients)), strict=False))
    return {side: [owner[_place(item)] for item in items] for side, items in sides.items()}


def _in_turn(count: int, clients: int, rng: random.Random) -> list[int]:
    """Examples are in a random order already, so this follows neither label nor domain."""
    order = list(shuffled(range(clients), rng))
    return [order[at % clients] for at in range(count)]


def _places(support: Sequence[Item], owners: list[int], clients: int) -> list[dict[str, Any]]:
    """Each client's domain and language, where its labelled examples share one."""
    held: list[list[Item]] = [[] for _ in range(clients)]
    for item, client in zip(support, owners, strict=True):
        held[client].append(item)
    places = (shared_place(own)._asdict() for own in held)
    return [{key: name or None for key, name in place.items()} for place in places]


def _place(item: Item) -> Place:
    return Place(item.domain, item.language)
