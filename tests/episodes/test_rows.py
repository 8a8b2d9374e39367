"""Episodes that refer to rows: in the store, and then in a results folder."""

import json
import random
from contextlib import chdir
from dataclasses import replace

import pyarrow.parquet as pq
import pytest
from promises import storing

from carbonbench.core.episode import Episode, Labelled
from carbonbench.core.hashing import digest
from carbonbench.core.inputs import Media
from carbonbench.core.rows import Indexer, Row, pool_file, read_pool_file
from carbonbench.core.scores import pack_scores, unpack_scores
from carbonbench.core.store import DamagedEntry, Store
from carbonbench.core.types import Predictions
from carbonbench.data.splits import Splitter
from carbonbench.episodes.sampler import Sampler
from carbonbench.harness.jobs import data_jobs
from carbonbench.harness.launching import preparation
from carbonbench.results import layout
from carbonbench.results.folder import ResultsFolder
from carbonbench.results.log_rows import AnswerKey, of_answer
from carbonbench.study.data_specs import Span
from carbonbench.study.inventory import Inventory
from carbonbench.study.plan import Plan
from carbonbench.study.task_data import TaskData

ROWS, WIDTH = 60, 200


@pytest.fixture
def wide(project):
    rng = random.Random(0)
    lines = [[*(f"f{at}" for at in range(WIDTH)), "label"]]
    lines += [[*(rng.gauss(n % 3, 1) for _ in range(WIDTH)), "abc"[n % 3]] for n in range(ROWS)]
    project.write("wide.csv", "".join(",".join(map(str, line)) + "\n" for line in lines))
    project.task |= {"dataset": "wide.csv", "split": {"dev": 0}, "episodes": 100}
    project.study |= {"methods": {"trivial": {}}, "protocol": {"metered": 0}}
    project.in_process = True
    return project


def size(*paths):
    return sum(file.stat().st_size for path in paths for file in path.rglob("*") if file.is_file())


def test_features_are_kept_once_and_give_the_samplers_own_episodes(wide):
    log, plan, store = wide.run_jobs(), wide.plan(), Store()
    once = ROWS * WIDTH * 8  # The episodes show each row twenty times.
    assert size(*(store.root / kind for kind in ("data", "episodes", "media"))) < 1.3 * once
    assert size(wide.results / layout.RECORDS) < 1.5 * once

    [pool], draws = plan.pools.values(), plan.runs[0].cell.draws
    data = TaskData.load(pool.dataset, None, pool.family, pool.regime)
    items = data.pools(Splitter(pool.split, pool.regime, pool.family))["test"]
    assert data_jobs.read_pool(store, pool.key, "test") == items
    drawn = list(map(Sampler(items, draws.sampling, draws.seed).draw, range(100)))
    assert data_jobs.read_episodes(store, draws, Span(0, 100))[1] == drawn
    assert [own.episode() for own in ResultsFolder(wide.results).examples()] == drawn
    assert list(log.episode_hash) == [episode.content_hash() for episode in drawn]


def test_a_rows_number_does_not_follow_its_class(wide):
    preparation.freeze(plan := wide.plan(), Store())
    data_jobs.store_pool(Store(), plan.runs[0].cell.draws.pool)
    [address] = plan.pools
    labels = [label for _, label, *_ in sorted(Store().read(address)["test"])]
    assert len(labels) == ROWS and set(labels[:12]) == set("abc")


def test_damaged_rows_are_made_again_and_cost_no_shard(project):
    project.in_process = True
    before, plan, store = project.run_jobs(), project.plan(), Store()
    [file] = store.root.glob("media/*/*.zip")
    file.write_bytes(file.read_bytes()[:40] + b"\0" * 8 + file.read_bytes()[48:])
    with pytest.raises(DamagedEntry):
        data_jobs.read_span(store, plan.runs[0].cell.draws, Span(0, 4))
    assert set(Inventory.take(plan, store).damaged) == {*plan.pools, *plan.episode_files}
    assert project.run_jobs().equals(before)


def test_tasks_share_their_rows_but_for_the_shifted_ones(project):
    project.in_process = True
    shifted = project.task | {"shift": {"typos": 1}}
    project.study["tasks"] |= {"twin": dict(project.task), "typos": shifted}
    log, results = project.run_jobs(), ResultsFolder(project.results)
    episodes = [own.episode() for own in results.examples()]
    assert [episode.content_hash() for episode in episodes] == list(log.episode_hash)
    assert episodes[0].queries == episodes[4].queries != episodes[8].queries
    distinct = {example[:2] for own in episodes for example in (*own.support, *own.queries)}
    assert pq.read_metadata(results.path / layout.ROWS).num_rows == len(distinct)


def test_a_pool_of_the_first_format_gives_the_episodes_that_it_gave(tmp_path):
    storing.unpack(storing.ARCHIVES[0], tmp_path)
    with chdir(tmp_path):
        plan, store = Plan.frozen(tmp_path / storing.FOLDER), Store()
        for run in {run.cell.draws.key: run for run in plan.runs}.values():
            draws, span = run.cell.draws, plan.spans(run)[0]
            then = list(map(Episode.from_json, store.read(draws.address(span))))
            assert data_jobs.read_episodes(store, draws, span) == (then[0], then[1:])
            store.remove(draws.address(span))
            data_jobs.store_episodes(store, draws.key, span)
            assert data_jobs.read_episodes(store, draws, span) == (then[0], then[1:])


def test_every_kind_of_input_comes_back_from_a_pools_file(tmp_path):
    inputs = [
        "",
        "a\nb \ud800 語",
        Media("image", "abc", "a cat"),
        (0.1, -0.0, 1e300),
        (2.0,),
    ]
    rows = [Row(str(number), inputs[number % 5]) for number in range(70)]
    (path := tmp_path / "rows.zip").write_bytes(pool_file(rows))
    wanted = [69, 0, 31, 32, 33, 3, 3]
    assert repr(read_pool_file(path, wanted)) == repr({n: rows[n] for n in sorted(wanted)})


@pytest.mark.parametrize(
    "more",
    [{}, {"language": "de"}, {"phrasing": 3}, {"unlabelled": 1}, {"further": 1}, {"layout": 1}],
)
def test_the_hash_of_features_is_the_digest_of_their_json(more):
    support = [Labelled("a", (0.0, 1e-7), [0, 0.5]), Labelled("b", (-0.0, 1e-7), [1, 0.0])]
    filled = {"unlabelled": support[:1], "further": support[1:], "layout": {"position": 2}}
    more = {name: filled.get(name, value) for name, value in more.items()}
    episode = Episode(0, "d", ["é"], support, support[::-1], **more)
    sides = [episode.support, episode.queries, *filter(None, [episode.further])]
    parts = ["d", ["é"], *([example[1:] for example in side] for side in sides)]
    parts += [[["position", 2]]] * bool(episode.layout)
    last = [[e.input for e in episode.unlabelled], episode.language, None, episode.phrasing]
    assert episode.content_hash() == digest(parts + last * any(last))
    indexer = Indexer({7: Row("a", support[0].input)})
    indexed = indexer.index(replace(episode, queries=[]))
    assert indexed.rows["support"] == [7, -1] and indexer.take_own() == {-1: support[1][:2]}


@pytest.mark.parametrize("scale", [1, 1e-4, 1e-5, 1e-9, 1e15, 1e17, 1e300])
def test_scores_keep_every_bit_and_their_hash(scale):
    rng, key = random.Random(0), AnswerKey.of(Episode(0, None, [], [], []), [0, 1])
    for _ in range(200):
        scores = [[rng.uniform(-1, 1) * scale, 1.0], [-0.0, float("-inf")]]
        assert repr(unpack_scores(pack_scores(scores))) == repr(scores)
        row = of_answer("classification", "accuracy", key, Predictions([0, None], scores), False)
        assert row["output_hash"] == digest([[0, None], scores])


def test_scores_of_single_precision_take_half_the_room():
    exact, rounded = (json.dumps(pack_scores([[value] * 90])) for value in (0.1, 0.5))
    assert len(rounded) < 0.51 * len(exact)
