"""The jobs that store a task's pool and its episodes."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

from carbonbench.core.episode import WARM_UP, Episode
from carbonbench.core.inputs import Media
from carbonbench.core.media_files import MediaFiles
from carbonbench.core.simulator_settings import Simulation
from carbonbench.core.source_hash import loaded_shared_code
from carbonbench.core.store import Store
from carbonbench.data.items import Item
from carbonbench.data.splits import Splitter
from carbonbench.episodes.blocks import BlockSampler, BlockShifter
from carbonbench.episodes.federation import FederatedSampler
from carbonbench.episodes.sampler import Sampler
from carbonbench.episodes.shift_settings import Shift
from carbonbench.episodes.shifts import Shifter
from carbonbench.harness.jobs.entries import frozen, once
from carbonbench.study.data_specs import Draws, Pool, Span, pool_address
from carbonbench.study.summary import EntrySummary

if TYPE_CHECKING:
    from carbonbench.study.task_data import TaskData


def store_pool(store: Store, key: str) -> None:
    from carbonbench.study.task_data import data_changed

    pool = frozen(store, Pool, key)

    def make() -> tuple[object, EntrySummary]:
        if pool.dataset is None:
            return {"dev": [], **pool.model_dump(include={"simulation"})}, EntrySummary(
                shared_code=[]
            )
        data = _load(pool)
        if data.content() != pool.content:
            raise data_changed(pool.dataset.path)
        pools = data.pools(Splitter(pool.split, pool.regime, pool.family))
        ran = _shared_code("data/split", "data/items", "data/examples", "families/")
        return pools, EntrySummary(shared_code=ran)

    once(store, pool_address(key), make)


def store_episodes(store: Store, key: str, span: Span) -> None:
    draws = frozen(store, Draws, key)

    def make() -> tuple[object, EntrySummary]:
        pools = store.read(pool_address(draws.pool))
        if "simulation" in pools:
            return _simulated(Simulation(**pools["simulation"]), draws, span)
        pool = list(map(Item.from_json, pools[draws.split]))
        drawn = list(map(_drawer(store, draws, pool), (WARM_UP, *span.episodes)))
        media = sorted({name for episode in drawn for name in episode.files.values()})
        episodes = [vars(replace(episode, range=draws.range)) for episode in drawn]
        ran = _shared_code("episodes/", "core/episode", "families/")
        return episodes, EntrySummary(shared_code=ran, media=media)

    once(store, draws.address(span), make)


def _drawer(store: Store, draws: Draws, pool: list[Item]) -> Callable[[int], Episode]:
    read, write = media_reader(store, draws.pool), MediaFiles.of(store).write

    def shifter(shift: Shift) -> Shifter:
        return Shifter(shift, draws.seed, draws.family, draws.descriptions, read, write)

    settings = (pool, draws.sampling, draws.seed, draws.family)
    if draws.continual:
        blocks = BlockSampler(*settings, draws.continual)
        return partial(BlockShifter(draws.shift, shifter).episode, blocks)
    dealt = draws.federated and FederatedSampler(*settings, draws.federated)
    return partial(shifter(draws.shift).episode, dealt or Sampler(*settings))


def _simulated(settings: Simulation, draws: Draws, span: Span) -> tuple[object, EntrySummary]:
    # A shard's supervisor imports this module, and needs no NumPy.
    from carbonbench.episodes.simulator import Simulator

    simulator = Simulator(settings, draws.sampling, draws.seed, draws.split)
    episodes = [vars(simulator.episode(index)) for index in (WARM_UP, *span.episodes)]
    return episodes, EntrySummary(shared_code=_shared_code("episodes/simulator"))


def read_episodes(store: Store, draws: Draws, span: Span) -> tuple[Episode, list[Episode]]:
    """The warm-up episode, and the span's."""
    warm_up, *episodes = map(Episode.from_json, store.read(draws.address(span)))
    return warm_up, episodes


def media_reader(store: Store, pool: str) -> Callable[[Media], bytes]:
    """Only images and audio need the user's files again, so those are opened at the first call."""
    data = cache(lambda: _load(frozen(store, Pool, pool)))
    return lambda media: data().read(media)


def _load(pool: Pool) -> "TaskData":
    # The readers' libraries are slow to import, and a shard job needs none of them.
    from carbonbench.study.task_data import TaskData

    assert pool.dataset, "a simulator has no files"
    return TaskData.load(pool.dataset, pool.source, pool.family, pool.regime)


def _shared_code(*prefixes: str) -> list[tuple[str, str | None]]:
    return list(loaded_shared_code(*prefixes).items())
