"""Who spent what, where clients and a server take turns in one process."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from carbonbench.metering.costs import METERED_BY_PARTY, PARTIES, PHASES
from carbonbench.metering.ledger import Ledger, cpu_time

SERVER = -1  # clients count from 0


class Parties:
    """Records `<cost>_server`, and `<cost>_client` for the client that spent most."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._party = ledger, SERVER
        self.spent: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._so_far = dict.fromkeys(METERED_BY_PARTY, 0.0)
        self._settle()

    @contextmanager
    def turn(self, party: int) -> Iterator[None]:
        """Where turns nest, the innermost pays."""
        self._settle()
        outer, self._party = self._party, party
        try:
            yield
        finally:
            self._settle()
            self._party = outer

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """The ledger's phase, for one turn. `params` is the most that any one turn trains.

        Clients and rounds train copies of one model, which would otherwise count many times.
        """
        with self._ledger.phase(name):
            before = self._ledger.read()[f"params_{name}"]
            try:
                yield
            finally:
                if before and (after := self._ledger.read()[f"params_{name}"]):
                    self._ledger.declare(params=-min(before, after - before))

    def _settle(self) -> None:
        self._ledger.synchronize()
        self._ledger.settle(time.monotonic(), cpu_time())
        read = self._ledger.read()
        for cost in METERED_BY_PARTY:
            parts = [read[f"{cost}_{phase}"] for phase in PHASES]
            if None in parts:
                self._ledger.record(**{f"{cost}_client": None, f"{cost}_server": None})
                continue
            now = sum(filter(None, parts))
            self.spent[self._party][cost] += now - self._so_far[cost]
            self._so_far[cost] = now
            clients = [own[cost] for party, own in self.spent.items() if party != SERVER]
            most, server = max(clients, default=0.0), self.spent[SERVER][cost]
            self._ledger.record(**{f"{cost}_client": most, f"{cost}_server": server})


def joules_by_party(row: dict[str, Any]) -> dict[str, float | None]:
    """A turn is too short for a sensor, so an episode's Joules are shared out by its clocks.

    Those are the clocks of modelled energy, which is therefore divided exactly.
    """

    def joules_of(party: str) -> float | None:
        if row["joules"] is None or row[f"cpu_seconds_{party}"] is None:
            return None
        return sum(
            row[f"joules_{part}"] * row[f"{clock}_{party}"] / (row[clock] or 1)
            for part, clock in (("host", "cpu_seconds"), ("gpu", "seconds"))
        )

    return {f"joules_{party}": joules_of(party) for party in PARTIES}
