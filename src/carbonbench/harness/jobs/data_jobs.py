"""The jobs that store a task's pool and its episodes."""

import json
from collections import ChainMap
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from carbonbench.core.episode import WARM_UP, Episode
from carbonbench.core.inputs import Media, stored_input
from carbonbench.core.media_files import MediaFiles
from carbonbench.core.rows import DrawnSpan, IndexedEpisode, Indexer, Row, pool_file, read_pool_file
from carbonbench.core.simulator_settings import Simulation
from carbonbench.core.source_hash import loaded_shared_code
from carbonbench.core.store import Store
from carbonbench.data.items import Item
from carbonbench.data.splits import Splitter
from carbonbench.episodes.blocks import BlockSampler, BlockShifter
from carbonbench.episodes.federation import FederatedSampler
from carbonbench.episodes.open_set import OpenSetSampler
from carbonbench.episodes.sampler import Sampler
from carbonbench.episodes.shift_settings import Shift
from carbonbench.episodes.shifts import Shifter
from carbonbench.harness.jobs.entries import frozen, once
from carbonbench.harness.worker import delivery
from carbonbench.harness.worker.messages import PackedEpisode
from carbonbench.study.data_specs import UNLABELLED, Draws, Pool, Span, pool_address
from carbonbench.study.specs import Cell, spec_address
from carbonbench.study.summary import EntrySummary

if TYPE_CHECKING:
    from carbonbench.study.task_data import TaskData

_FILE = "file"  # in a pool's entry and in its episodes': the name of the file of its rows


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
        pools |= {UNLABELLED: data.unlabelled} if data.target.unlabelled_inputs else {}
        ran = _shared_code("data/split", "data/items", "data/examples", "families/")
        # By id, which is a hash, since the pools' own order would tell a row's class.
        distinct = {Row(item.id, item.input) for items in pools.values() for item in items}
        numbers = {row: number for number, row in enumerate(sorted(distinct))}
        file = MediaFiles.of(store).write(pool_file(list(numbers)))
        body = {
            split: [(numbers[Row(item.id, item.input)], *item[2:]) for item in items]
            for split, items in pools.items()
        }
        return {_FILE: file, **body}, EntrySummary(shared_code=ran, media=[file])

    once(store, pool_address(key), make)


def read_pool(store: Store, key: str, split: str) -> list[Item]:
    return _items(store, store.read(pool_address(key)), split)[0]


def _items(store: Store, pool: dict[str, Any], split: str) -> tuple[list[Item], dict[int, Row]]:
    """With their rows by number, where the pool has a file of those."""
    if _FILE not in pool:  # a simulator's, or of format 1
        return list(map(Item.from_json, pool.get(split, []))), {}
    listed = pool.get(split, [])
    rows = _read_rows(store, pool[_FILE], (number for number, *_ in listed))
    return [Item.of(*rows[number], *rest) for number, *rest in listed], rows


def store_episodes(store: Store, key: str, *spans: Span) -> None:
    draws = frozen(store, Draws, key)
    source = cache(partial(_Source, store, draws))

    def make(span: Span) -> tuple[object, EntrySummary]:
        return source().entry(span)

    for span in spans:
        once(store, draws.address(span), partial(make, span))


def drawing(store: Store, pool: Pool, draws: Draws) -> Callable[[int], Episode]:
    """Gives any episode by its number, and stores only the pool."""
    store.mark_format()
    store.write(spec_address(draws.pool), pool.model_dump(mode="json"))
    store_pool(store, draws.pool)
    return _Source(store, draws).episode


class _Source:
    """A split of a pool, loaded once for all the spans that are drawn from it."""

    def __init__(self, store: Store, draws: Draws) -> None:
        pool = store.read(pool_address(draws.pool))
        items, rows = _items(store, pool, draws.split)
        unlabelled, further = _items(store, pool, UNLABELLED)
        self._rows = rows | further
        self._indexer = Indexer(self._rows)
        self._file: str | None = pool.get(_FILE)
        if "simulation" in pool:
            # A shard's supervisor imports this module, and needs no NumPy.
            from carbonbench.episodes.simulator import Simulator

            settings = Simulation(**pool["simulation"])
            self._draw = Simulator(settings, draws.sampling, draws.seed, draws.split).episode
            self._code = ["episodes/simulator"]
        else:
            draw = _drawer(store, draws, items, unlabelled)
            self._draw = lambda index: replace(draw(index), range=draws.range)
            self._code = ["episodes/", "core/episode", "families/"]

    def episode(self, index: int) -> Episode:
        """As a job would read it back."""
        stored = json.dumps(self._indexer.index(self._draw(index)).to_json())
        rows = ChainMap(self._indexer.take_own(), self._rows)
        return IndexedEpisode.from_json(json.loads(stored)).episode(rows)

    def entry(self, span: Span) -> tuple[object, EntrySummary]:
        indexer = self._indexer
        drawn = [indexer.index(self._draw(index)) for index in (WARM_UP, *span.episodes)]
        files = {name for episode in drawn for name in episode.head.files.values()}
        body = {
            _FILE: self._file,
            "own": [(number, *row) for number, row in indexer.take_own().items()],
            "episodes": [episode.to_json() for episode in drawn],
        }
        ran = _shared_code(*self._code)
        return body, EntrySummary(shared_code=ran, media=sorted(filter(None, {*files, self._file})))


def _drawer(
    store: Store, draws: Draws, pool: list[Item], unlabelled: list[Item]
) -> Callable[[int], Episode]:
    read, write = media_reader(store, draws.pool), MediaFiles.of(store).write

    def shifter(shift: Shift) -> Shifter:
        return Shifter(shift, draws.seed, draws.family, draws.descriptions, read, write)

    settings = (pool, draws.sampling, draws.seed, draws.family)
    if draws.continual:
        blocks = BlockSampler(*settings, draws.continual)
        return partial(BlockShifter(draws.shift, shifter).episode, blocks)
    if draws.out_of_scope:
        return partial(shifter(draws.shift).episode, OpenSetSampler(*settings, draws.out_of_scope))
    dealt = draws.federated and FederatedSampler(*settings, draws.federated)
    return partial(shifter(draws.shift).episode, dealt or Sampler(*settings, unlabelled))


def read_span(store: Store, draws: Draws, span: Span) -> DrawnSpan:
    body = store.read(draws.address(span))
    if isinstance(body, list):  # of format 1
        indexer = Indexer({})
        warm_up, *episodes = (indexer.index(Episode.from_json(stored)) for stored in body)
        return DrawnSpan(indexer.take_own(), warm_up, episodes)
    drawn = list(map(IndexedEpisode.from_json, body["episodes"]))
    rows = {number: Row(name, stored_input(given)) for number, name, given in body["own"]}
    used = set[int]().union(*(side for episode in drawn for side in episode.rows.values()))
    if pooled := used - rows.keys():
        rows |= _read_rows(store, body[_FILE], pooled)
    return DrawnSpan(rows, drawn[0], drawn[1:])


def read_episodes(store: Store, draws: Draws, span: Span) -> tuple[Episode, list[Episode]]:
    """The warm-up episode, and the span's."""
    drawn = read_span(store, draws, span)
    return drawn.warm_up.episode(drawn.rows), [own.episode(drawn.rows) for own in drawn.episodes]


def packer(store: Store, cell: Cell) -> Callable[[Episode], PackedEpisode]:
    """What its worker is sent of an episode. Members' support says which examples are related."""
    pool = read_pool(store, cell.draws.pool, cell.draws.split) if cell.members else []
    units = {item.id: item.unit for item in pool}

    def pack(episode: Episode) -> PackedEpisode:
        packed = delivery.pack(episode, bool(cell.setup.memories), cell.draws)
        if units:
            numbers: dict[object, int] = {}  # from 0 in each episode, so that they name no row
            own = (units.get(example.id, example.id) for example in episode.support)
            groups = [numbers.setdefault(unit, len(numbers)) for unit in own]
            packed["support"] = {**packed["support"], "groups": groups}
        return packed

    return pack


def _read_rows(store: Store, file: str, numbers: Iterable[int]) -> dict[int, Row]:
    return read_pool_file(MediaFiles.of(store).root / file, numbers)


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
