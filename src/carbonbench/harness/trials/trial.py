"""A config of a study, set up in this process and held to the rules of `conformance`."""

from typing import Any

from carbonbench.core import artefacts, media
from carbonbench.core.episode import Episode
from carbonbench.core.inputs import Media
from carbonbench.core.plugins import forgetting_modules
from carbonbench.core.seeding import seed_global_generators
from carbonbench.core.store import Store
from carbonbench.harness.jobs import data_jobs
from carbonbench.harness.jobs.gateway import Gateway
from carbonbench.harness.jobs.train_job import training_rows
from carbonbench.harness.launching import preparation
from carbonbench.harness.trials.conformance import (
    TOLERANCE,
    Breach,
    TrialEpisode,
    backbone_breaches,
    block_breaches,
    breaches,
)
from carbonbench.harness.worker import delivery
from carbonbench.harness.worker.building import build_method, connect
from carbonbench.harness.worker.runner import Runner, make_runner
from carbonbench.metering.ledger import Ledger
from carbonbench.methods.base import Method
from carbonbench.methods.common.indexing import MemoryRows
from carbonbench.study.data_specs import Span
from carbonbench.study.plan import Plan, Run
from carbonbench.study.specs import Cell, Training, spec_address

TRAINING_EPISODES = 3  # the rules hold or fail however little it has learnt


@forgetting_modules()
def try_config(plan: Plan, run: Run, store: Store) -> list[Breach]:
    """Stores the data and episodes that its first shard would, and no result."""
    cell = run.cell
    memory = cell.setup.memory
    preparation.fetch_models([cell.setup])
    warm_up, episodes = first_episodes(plan, run, store)
    first, second = (_trial(cell, episode) for episode in (episodes[0], warm_up))
    if found := backbone_breaches(cell.setup, first.support.inputs + first.queries.inputs):
        return found
    stored = cell.training and artefacts.encode(_briefly_trained(cell.training, store))
    index = artefacts.encode(_briefly_trained(memory.index, store)) if memory else None

    def build(ledger: Ledger) -> Method:
        method = build_method(cell.setup, cell.family, ledger, index)
        delivery.shift_backbone(method.backbone, cell.draws)
        if cell.setup.is_hosted:
            # A request gets the reply that it got before, so the method is tried, not the service.
            connect(method.backbone, Gateway(cell, "check").answer)
        method.setup()
        if stored:
            method.load_artefact(artefacts.decode(stored))
        return method

    precision = cell.setup.hardware.precision
    found = breaches(build, first, second, precision)
    if (continual := cell.draws.continual) and not found:
        packed = (delivery.pack(e, bool(memory), cell.draws) for e in episodes[: continual.block])
        block = list(map(delivery.unpack, packed))
        return block_breaches(build, continual, block, TOLERANCE[precision])
    return found


def _trial(cell: Cell, episode: Episode) -> TrialEpisode:
    """A block's episodes are first tried alone, but a federated one is always dealt out."""
    packed = delivery.pack(episode, bool(cell.setup.memory), cell.draws)
    seen = delivery.unpack(packed)

    def among_clients(method: Method, ledger: Ledger) -> Runner:
        runner = make_runner(method, ledger, cell.draws)
        runner.layout = packed["layout"]
        return runner

    return TrialEpisode(*seen, among_clients) if cell.draws.federated else TrialEpisode(*seen)


def first_episodes(plan: Plan, run: Run, store: Store) -> tuple[Episode, list[Episode]]:
    """The warm-up and the first shard's, which are stored as a run would store them."""
    return stored_episodes(plan, run, store, plan.spans(run)[0])


def stored_episodes(
    plan: Plan, run: Run, store: Store, span: Span
) -> tuple[Episode, list[Episode]]:
    cell = run.cell
    store.mark_format()
    for key in (cell.draws.key, cell.draws.pool, *(training.pool for training in cell.offline)):
        store.write(spec_address(key), plan.specs[key].model_dump(mode="json"))
    data_jobs.store_pool(store, cell.draws.pool)
    data_jobs.store_episodes(store, cell.draws.key, span)
    return data_jobs.read_episodes(store, cell.draws, span)


def _briefly_trained(training: Training, store: Store) -> Any:
    data_jobs.store_pool(store, training.pool)
    items, read = training_rows(store, training)
    dev = training.open_dev(
        items,
        lambda given: media.as_seen(given, read(given)) if isinstance(given, Media) else given,
        min(training.episodes, TRAINING_EPISODES),
    )
    method = build_method(training.setup, training.family, Ledger())
    method.setup()
    seed_global_generators(dev.seed)
    given: Any = MemoryRows(items, dev, read) if training.memory_split else dev
    return method.prepare(given)
