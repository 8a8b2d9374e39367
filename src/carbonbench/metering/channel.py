"""What lies between a client and the server. Only bytes cross it, and each is counted."""

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from typing import Any

from carbonbench.core.errors import UserError
from carbonbench.metering import messages
from carbonbench.metering.costs import PHASES
from carbonbench.metering.ledger import Ledger

# Yields what a client sends, is resumed with the server's reply, and returns a result.
Conversation = Generator[bytes, bytes, Any]


class Traffic:
    """One episode's bytes and rounds. Clients talk side by side, so their rounds do not add up."""

    def __init__(self, ledger: Ledger, clients: int, max_rounds: int) -> None:
        self._ledger, self._max_rounds = ledger, max_rounds
        self.sent, self.received, self._rounds = ([0] * clients for _ in range(3))
        costs = ("comm_bytes", "comm_rounds")
        self._totals = {f"{cost}_{phase}": 0 for cost in costs for phase in PHASES}
        ledger.record(**self._totals, comm_bytes_up=0)

    def up(self, client: int, content: bytes) -> bytes:
        if self._rounds[client] == self._max_rounds:
            raise UserError(
                f"It begins round {self._max_rounds + 1}, and the task allows {self._max_rounds}.",
                "Raise the task's `federated.max_rounds`.",
            )
        is_first = self._rounds[client] == max(self._rounds)
        self._rounds[client] += 1
        self.sent[client] += len(content)
        self._bill(comm_bytes=len(content), comm_rounds=is_first)
        return content

    def down(self, client: int, content: bytes) -> bytes:
        self.received[client] += len(content)
        self._bill(comm_bytes=len(content))
        return content

    def _bill(self, **amounts: int) -> None:
        for cost, amount in amounts.items():
            self._totals[f"{cost}_{self._ledger.open_phase}"] += amount
        self._ledger.record(**self._totals, comm_bytes_up=sum(self.sent))


class Channel:
    """A client's end, in `self.context.channel`. `client` counts from 0, up to `clients`."""

    def __init__(
        self, client: int, traffic: Traffic, on_server: Callable[[], AbstractContextManager[Any]]
    ) -> None:
        self.client, self.clients = client, len(traffic.sent)
        self._traffic, self._on_server, self._unsent = traffic, on_server, 0

    def exchange(self, message: Any) -> Conversation:
        """One round: `reply = yield from channel.exchange(message)`, within `adapt`.

        The reply is what the server's `aggregate` makes of all clients' messages. A message is JSON
        with NumPy arrays, so a dict's keys must be text, and a tuple arrives as a list.
        """
        self._unsent += 1
        return self._converse(message)

    def _converse(self, message: Any) -> Conversation:
        self._unsent -= 1
        return messages.decode((yield messages.encode(message)))

    def check_sent(self) -> None:
        """For the runner. Without `yield from`, an exchange silently does nothing."""
        if self._unsent:
            raise UserError(
                "`adapt` calls `exchange` without `yield from`, so nothing is sent.",
                "Write `reply = yield from self.context.channel.exchange(message)`.",
            )

    def ask(self, service: Callable[[Any], Any], message: Any) -> Any:
        """One round with a `service` of the server that answers each client by itself."""
        sent = self._traffic.up(self.client, messages.encode(message))
        with self._on_server():
            reply = messages.encode(service(messages.decode(sent)))
        return messages.decode(self._traffic.down(self.client, reply))
