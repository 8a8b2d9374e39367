"""A worker's requests to a hosted model go through its supervisor.

So the worker needs no key, and a fault of the service or the spending limit ends the job, where no
method can catch it and log it as an answer. Each reply is stored as it comes, and a job that asks
the same again reads it from there.
"""

import os
from collections.abc import Callable
from dataclasses import asdict
from functools import partial

from carbonbench.backbones.hosted.client import Client
from carbonbench.backbones.hosted.model import HostedModel
from carbonbench.backbones.hosted.reply import Messages, Reply, text_bytes
from carbonbench.backbones.hosted.whole_prompts import WholePrompts
from carbonbench.core import events
from carbonbench.core.episode import WARM_UP
from carbonbench.core.errors import UserError
from carbonbench.core.hashing import digest
from carbonbench.core.store import Store
from carbonbench.harness.jobs import variables
from carbonbench.harness.jobs.spending import paying
from carbonbench.harness.worker.messages import AskService
from carbonbench.metering.raw import HostedRequest
from carbonbench.study.hosted import replies_address, service_of
from carbonbench.study.specs import Cell

_KEPT = "The replies so far are kept, and the same command resumes without paying for them again."


class Gateway:
    def __init__(self, cell: Cell, episode: int | str = WARM_UP) -> None:
        service = service_of(cell.setup)
        assert service, "only a hosted model has one"
        self._store, self._cell, self._service = Store(), cell, service
        self.without_key = {service.key_env: ""} if service.key_env else {}  # for an environment
        self._replies = replies_address(cell)
        attempt: Callable[[Messages, int], Reply] = Client(service).attempt
        if cell.allowance:
            attempt = partial(paying, self._store, cell.allowance, attempt)
        self._ask = WholePrompts(service, attempt).ask
        self._told_of_reasoning = False
        self.begin(episode)

    def begin(self, episode: int | str) -> None:
        self._episode, self._seconds = episode, 0.0
        self.requests: list[HostedRequest] = []  # the episode's, without their text

    def answer(self, call: AskService) -> Reply:
        return self.request(**vars(call))

    def request(self, messages: Messages, max_tokens: int, repeat: int, phase: str) -> Reply:
        if self._episode == WARM_UP:  # which warms the worker, and is not worth paying for
            return Reply()
        address = f"{self._replies}/{digest([self._episode, messages, max_tokens, repeat])}"
        if kept := self._store.recall(address):
            reply = Reply(**kept)
        else:
            reply = self._fresh(messages, max_tokens)
            if reply.ending != "too_long":  # That was free, and a server's context can grow.
                self._store.write(address, asdict(reply))
        record = {name: value for name, value in asdict(reply).items() if name != "text"}
        self.requests.append(
            HostedRequest(phase=phase, bytes=text_bytes(messages), **record, replayed=bool(kept))
        )
        self._tell_of_reasoning(reply, max_tokens)
        return reply

    def _fresh(self, messages: Messages, max_tokens: int) -> Reply:
        if self._seconds > (limit := self._cell.setup.timeout_s):
            raise UserError(
                f"'{self._service.label}' took more than {limit:g} s over one episode.",
                f"If that is no fault, raise `protocol.timeout_s`. {_KEPT}",
            )
        # The jobs that follow a stop in the same run would each only wait for the same fault.
        run, stop = os.environ.get(variables.RUN), f"stops/{digest(self._service.model_dump())}"
        if run and (stopped := self._store.recall(stop)) and stopped["run"] == run:
            raise UserError(stopped["cause"], stopped["fix"])
        try:
            reply = self._ask(messages, max_tokens)
        except UserError as error:
            error.fix = f"{error.fix} {_KEPT}"
            if not error.place:
                self._store.write(stop, {"run": run, "cause": error.cause, "fix": error.fix})
            raise
        self._seconds += reply.seconds
        return reply

    def _tell_of_reasoning(self, reply: Reply, max_tokens: int) -> None:
        """At once, so that a user can stop a run that buys no answers."""
        if reply.ending == "cut_off" and not reply.text and not self._told_of_reasoning:
            self._told_of_reasoning = True
            events.note(
                f"'{self._service.label}' used up its {max_tokens:,} tokens before it wrote an "
                "answer, as reasoning models do. That is billed. Raise the knob `max_tokens`."
            )


def connect_for_export(backbone: HostedModel, cell: Cell) -> None:
    """Its requests are kept and paid for as the study's are, but belong to no episode."""
    gateway = Gateway(cell)

    def send(messages: Messages, max_tokens: int, repeat: int) -> Reply:
        gateway.begin("export")  # Each time, or an episode's time limit would stop them.
        return gateway.request(messages, max_tokens, repeat, "infer")

    backbone.send = send
