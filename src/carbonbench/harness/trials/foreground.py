"""A config that meets episodes in this process, as it would in a worker, for a person to watch."""

import copy
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from carbonbench.core import artefacts, media
from carbonbench.core.episode import WARM_UP, Episode
from carbonbench.core.inputs import Media
from carbonbench.core.seeding import seed_global_generators
from carbonbench.core.store import Store
from carbonbench.core.types import Predictions
from carbonbench.harness.jobs import data_jobs
from carbonbench.harness.jobs.gateway import Gateway
from carbonbench.harness.jobs.supervisor import method_seed
from carbonbench.harness.jobs.train_job import training_rows
from carbonbench.harness.launching import preparation
from carbonbench.harness.records import TrainLog
from carbonbench.harness.worker import delivery, serving
from carbonbench.harness.worker.building import build_method, connect
from carbonbench.harness.worker.runner import Runner, make_runner
from carbonbench.metering.ledger import Ledger
from carbonbench.methods.base import Method
from carbonbench.methods.common.indexing import MemoryRows
from carbonbench.study.specs import Cell, Training


class Foreground:
    """It has no limit on time or memory, and stores no result. An exception passes through."""

    def __init__(self, cell: Cell, store: Store, draw: Callable[[int], Episode]) -> None:
        self._cell, self._store, self._draw = cell, store, draw
        self._pack = data_jobs.packer(store, cell)
        self._gateway = Gateway(cell) if cell.setup.is_hosted else None
        # On the continual track: the last episode that it met, and what its block carries.
        self._last: int | None = None
        self._state: str | None = None

    def predict(self, episode: Episode) -> Predictions:
        runner, index = self._runner, episode.index
        if episode.position is not None and not (episode.position and self._last == index - 1):
            lead_up = [WARM_UP] * (self._last is None) + [*range(index - episode.position, index)]
            for earlier in map(self._draw, lead_up):
                with _without_breakpoints(), suppress(Exception):  # A run goes on too.
                    self._meet(runner, earlier)
        return self._meet(runner, episode)

    @cached_property
    def _runner(self) -> Runner:
        cell, ledger = self._cell, Ledger()
        preparation.fetch_models([cell.setup])
        runner = make_runner(
            builder(cell, self._artefact, self._gateway)(ledger), ledger, cell.draws
        )
        runner.query_batch = cell.setup.query_batch
        return runner

    def _artefact(self, training: Training) -> bytes:
        log = TrainLog.recall(self._store, training.address)
        if log and log.finished and log.error is None:
            return log.artefact(training, self._store)
        return trained(training, self._store, training.episodes)

    def _meet(self, runner: Runner, episode: Episode) -> Predictions:
        cell, self._last = self._cell, episode.index
        if self._gateway:  # So it gets the replies that a study has paid for, and the reverse.
            self._gateway.begin(episode.index)
        packed = self._pack(episode)
        support, queries = delivery.unpack(packed)
        self._state = self._state if episode.position else None
        runner.layout = copy.deepcopy(packed["layout"])
        if episode.position:
            runner.layout["state"] = self._state
        seed = method_seed(cell.draws.seed, episode.index, cell.replicate)
        runner.ledger.reset()
        seed_global_generators(seed)
        returned = runner.run(*delivery.copied(support, queries), seed)
        checked = serving.checked(returned, runner.method.context.family, support, queries)
        decided, self._state = runner.decided(checked), runner.finish()
        return decided


def builder(
    cell: Cell, artefact_of: Callable[[Training], bytes], gateway: Gateway | None = None
) -> Callable[[Ledger], Method]:
    """Each call of it gives a new instance on a new backbone, set up for episodes."""
    stored = cell.training and artefact_of(cell.training)
    index = artefact_of(cell.setup.memory.index) if cell.setup.memory else None
    members = [builder(own, artefact_of, gateway) for own in cell.members]

    def build(ledger: Ledger) -> Method:
        ready = [build_member(ledger) for build_member in members]
        method = build_method(cell.setup, cell.family, ledger, index, ready)
        if not members:
            delivery.shift_backbone(method.backbone, cell.draws)
        if cell.setup.is_hosted:
            # A request gets the reply that it got before, so the method is tried, not the service.
            connect(method.backbone, (gateway or Gateway(cell, "check")).answer)
        method.setup()
        if stored:
            method.load_artefact(artefacts.decode(stored))
        return method

    return build


def trained(training: Training, store: Store, most_episodes: int) -> bytes:
    """The artefact of a `prepare` in this process."""
    data_jobs.store_pool(store, training.pool)
    items, read = training_rows(store, training)
    dev = training.open_dev(
        items,
        lambda given: media.as_seen(given, read(given)) if isinstance(given, Media) else given,
        min(training.episodes, most_episodes),
    )
    method = build_method(training.setup, training.family, Ledger())
    method.setup()
    seed_global_generators(dev.seed)
    given: Any = MemoryRows(items, dev, read) if training.memory_split else dev
    return artefacts.encode(method.prepare(given))


@contextmanager
def _without_breakpoints() -> Iterator[None]:
    before, sys.breakpointhook = sys.breakpointhook, lambda *_, **__: None
    try:
        yield
    finally:
        sys.breakpointhook = before
