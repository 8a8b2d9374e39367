"""Tracks: how a method meets an episode, and what it may keep."""

import copy
from abc import ABC, abstractmethod
from pkgutil import resolve_name
from typing import Any

from carbonbench.core.episode import Layout
from carbonbench.core.errors import UserError
from carbonbench.core.types import Queries, Support
from carbonbench.harness.worker.serving import serve
from carbonbench.metering.ledger import Ledger
from carbonbench.methods.base import Method
from carbonbench.study.data_specs import Draws

# By `Draws.track`. Only the one in use is imported, so that only its source is logged.
RUNNERS = {
    "independent": "carbonbench.harness.worker.runner:IndependentRunner",
    "continual": "carbonbench.harness.worker.runner_continual:ContinualRunner",
    "federated": "carbonbench.harness.worker.runner_federated:FederatedRunner",
}


class OverLimit(UserError):
    """The method passed a limit of its track on memory. That is a result, like any `oom`."""


class Runner(ABC):
    """Made before the method's `setup`. `settings` are the track's own, from the task."""

    def __init__(self, method: Method, ledger: Ledger, settings: Any = None) -> None:
        self.method, self.ledger, self.settings = method, ledger, settings
        self.layout: Layout = {}  # the next episode's
        self.query_batch: int | None = None

    @abstractmethod
    def run(self, support: Support, queries: Queries, seed: int) -> Any:
        """Opens and closes the metered window. Returns what the method predicted."""

    def evaluate(self, method: Method, queries: Queries, state: Any, seed: int) -> Any:
        """Within the `infer` phase. `serving.checked` reads what it returns."""
        return serve(method, queries, state, seed, self.query_batch, self.ledger)

    def finish(self) -> str | None:
        """After an episode that went well and has been read: the next one's `layout["state"]`."""
        return None

    def leftovers(self) -> list[str]:
        """What episodes have left behind against the track's rules, which spoils the worker."""
        return []


class IndependentRunner(Runner):
    """Nothing survives from one episode to the next."""

    def run(self, support: Support, queries: Queries, seed: int) -> Any:
        method = copy.copy(self.method)
        with self.ledger.phase("adapt"):
            reset_backbone(method, support)
            state = method.adapt(support, seed)
        with self.ledger.phase("infer"):
            return self.evaluate(method, queries, state, seed)


def reset_backbone(method: Method, support: Support) -> None:
    """So that it holds nothing that another episode or party has shown or taught it."""
    if method.backbone is not None:
        method.backbone.begin_episode(support)


def make_runner(method: Method, ledger: Ledger, draws: Draws) -> Runner:
    runner: type[Runner] = resolve_name(RUNNERS[draws.track])
    return runner(method, ledger, getattr(draws, draws.track, None))
