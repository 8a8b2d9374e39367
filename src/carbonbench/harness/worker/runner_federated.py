"""The federated track: clients and a server take turns in this process, and share only bytes."""

import copy
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from carbonbench.core.errors import UserError
from carbonbench.core.types import Queries, Support
from carbonbench.harness.worker.runner import Runner
from carbonbench.harness.worker.runner_federated_clients import Client, answers_of, share_of
from carbonbench.metering import messages
from carbonbench.metering.channel import Channel, Conversation, Traffic
from carbonbench.metering.costs import EVIDENCE, NOTES
from carbonbench.metering.ledger import Ledger
from carbonbench.metering.parties import SERVER, Parties
from carbonbench.methods.common.federated import FederatedMethod

# What each turn notes for itself, and the episode as a whole has the sum of.
_SUMMED = [name for name in NOTES if name not in (*EVIDENCE, "rank")]


class FederatedRunner(Runner):
    """An ordinary method runs on each client alone, and so sends nothing."""

    def run(self, support: Support, queries: Queries, seed: int) -> Any:
        count, ledger = self.settings.clients, self.ledger
        traffic, self._parties = Traffic(ledger, count, self.settings.max_rounds), Parties(ledger)
        clients = [self._client(number, support, queries, traffic, seed) for number in range(count)]
        server, rounds = copy.copy(self.method), 0
        server.context = replace(server.context, memory=None)
        replies: dict[int, Any] = dict.fromkeys(range(count))
        while sent := self._hear(clients, replies, traffic, seed):
            rounds += 1
            reply = self._aggregate(server, list(sent.values()), rounds, support.classes)
            replies = dict.fromkeys(sent, reply)
        # A loss or a score belongs to one client, and the log has one place for it.
        ledger.note(**dict.fromkeys(EVIDENCE, float("nan")))
        return answers_of(clients, traffic, self._parties, self.method.context.family)

    def _client(
        self, number: int, support: Support, queries: Queries, traffic: Traffic, seed: int
    ) -> Client:
        method = copy.copy(self.method)
        channel = Channel(number, traffic, partial(self._parties.turn, SERVER))
        memory = method.context.memory and method.context.memory.for_client(channel)
        method.context = replace(method.context, channel=channel, memory=memory)
        share, own, places = share_of(number, support, queries, self.layout)
        return Client(method, share, own, places, _adapting(method, copy.deepcopy(share), seed))

    def _hear(
        self, clients: list[Client], replies: dict[int, Any], traffic: Traffic, seed: int
    ) -> dict[int, bytes]:
        """Each client that has a reply goes on, until it sends again or has answered its queries.

        It answers at once, since the next client's turn takes its weights out of the backbone.
        """
        sent = {}
        for number, reply in replies.items():
            client = clients[number]
            with self._turn(number, client):
                with self._parties.phase("adapt"):
                    _reset_backbone(client.method, client.support)
                    try:
                        content = client.adapting.send(reply and traffic.down(number, reply))
                        sent[number] = traffic.up(number, _as_message(content))
                        continue
                    except StopIteration as done:
                        state = done.value
                if client.places:
                    with self._parties.phase("infer"):
                        asked = copy.deepcopy(client.queries)
                        client.returned = self.evaluate(client.method, asked, state, seed)
        return sent

    def _aggregate(self, server: Any, sent: list[bytes], rounds: int, classes: list[str]) -> bytes:
        if rounds > (declared := server.rounds(server.knobs)):
            raise UserError(
                f"It begins round {rounds}, but its `rounds` declares {declared}.",
                "Make that class method return the most exchanges that a client makes.",
            )
        with self._parties.turn(SERVER), self._parties.phase("adapt"):
            _reset_backbone(server, Support([], [], list(classes)))
            return messages.encode(server.aggregate(list(map(messages.decode, sent))))

    @contextmanager
    def _turn(self, number: int, client: Client) -> Iterator[None]:
        with self._parties.turn(number), _noting_apart(self.ledger):
            yield
        if backbone := client.method.backbone:
            client.notes |= {name: figure for name, figure in backbone.notes().items() if figure}


def _adapting(method: Any, share: Support, seed: int) -> Conversation:
    try:
        state = method.adapt(share, seed)
        if isinstance(method, FederatedMethod) and isinstance(state, Generator):
            state = yield from state
    except (TypeError, AttributeError):  # as from taking an exchange for its reply
        method.context.channel.check_sent()
        raise
    method.context.channel.check_sent()
    return state


def _as_message(content: Any) -> bytes:
    if not isinstance(content, bytes):
        raise UserError(
            f"`adapt` yields a {type(content).__name__}, which has not crossed the channel.",
            "Write `reply = yield from self.context.channel.exchange(message)`.",
        )
    return content


def _reset_backbone(method: Any, share: Support) -> None:
    """So that it holds nothing that another party has shown or taught it."""
    if method.backbone is not None:
        method.backbone.begin_episode(share)


@contextmanager
def _noting_apart(ledger: Ledger) -> Iterator[None]:
    """A turn starts from no notes, as an episode does. Then they join the earlier turns'."""
    before = {name: ledger.noted(name) or 0.0 for name in _SUMMED}
    ledger.note(**dict.fromkeys(_SUMMED, 0.0))
    try:
        yield
    finally:
        for name, amount in before.items():
            ledger.add_to_note(name, amount)
