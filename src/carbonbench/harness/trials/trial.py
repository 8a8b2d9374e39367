"""A config of a study, set up in this process and held to the rules of `conformance`."""

from functools import partial

from carbonbench.core.episode import Episode
from carbonbench.core.plugins import forgetting_modules
from carbonbench.core.store import Store
from carbonbench.harness.jobs import data_jobs
from carbonbench.harness.launching import preparation
from carbonbench.harness.trials.conformance import (
    TOLERANCE,
    Breach,
    TrialEpisode,
    backbone_breaches,
    block_breaches,
    breaches,
)
from carbonbench.harness.trials.foreground import builder, trained
from carbonbench.harness.worker import delivery
from carbonbench.harness.worker.runner import Runner, make_runner
from carbonbench.metering.ledger import Ledger
from carbonbench.methods.base import Method
from carbonbench.study.data_specs import Span
from carbonbench.study.plan import Plan, Run
from carbonbench.study.specs import Cell, spec_address

TRAINING_EPISODES = 3  # the rules hold or fail however little it has learnt


@forgetting_modules()
def try_config(plan: Plan, run: Run, store: Store) -> list[Breach]:
    """Stores the data and episodes that its first shard would, and no result."""
    cell = run.cell
    memory = cell.setup.memory
    preparation.fetch_models([cell.setup])
    warm_up, episodes = first_episodes(plan, run, store)
    first, second = (_trial(cell, episode) for episode in (episodes[0], warm_up))
    for setup in cell.setup.leaves:
        if found := backbone_breaches(setup, first.support.inputs + first.queries.inputs):
            return found
    build = builder(cell, partial(trained, store=store, most_episodes=TRAINING_EPISODES))
    precision = cell.setup.hardware.precision
    found = breaches(build, first, second, precision)
    if (continual := cell.draws.continual) and not found:
        packed = (delivery.pack(e, bool(memory), cell.draws) for e in episodes[: continual.block])
        block = list(map(delivery.unpack, packed))
        return block_breaches(build, continual, block, TOLERANCE[precision])
    return found


def _trial(cell: Cell, episode: Episode) -> TrialEpisode:
    """A block's episodes are first tried alone, but a federated one is always dealt out."""
    packed = data_jobs.packer(Store(), cell)(episode)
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
