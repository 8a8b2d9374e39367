"""What each kind of memory gives, and what each degradation takes away."""

from collections import Counter
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from memories import keyed, memory_of, unit
from PIL import Image

from carbonbench.core import artefacts, media
from carbonbench.core.errors import UserError
from carbonbench.core.hashing import digest
from carbonbench.core.inputs import Media
from carbonbench.core.types import Queries, Support
from carbonbench.data.examples import Example
from carbonbench.data.items import Item, content_key
from carbonbench.data.split_settings import Split
from carbonbench.data.splits import Splitter
from carbonbench.metering.ledger import Ledger
from carbonbench.retrieval.corpus import Corpus, corpus_items
from carbonbench.retrieval.index import Index, bitmap_of
from carbonbench.retrieval.recall import recall_curve
from carbonbench.retrieval.settings import SELECTORS, VERSION, IndexSettings, Request

CLASSES, ROWS, WIDTH = 6, 50, 10
ASKED = [4, 1, 2]
POINTS = np.eye(WIDTH)[np.repeat(range(CLASSES), ROWS)]
POINTS += np.random.default_rng(0).normal(scale=0.1, size=POINTS.shape)
ITEMS = [Item(f"{n:03}", tuple(x), f"c{n // ROWS}", "", n) for n, x in enumerate(POINTS.tolist())]
SUPPORT = keyed(Support(np.eye(WIDTH)[ASKED].tolist(), [0, 1, 2], [f"c{n}" for n in ASKED]))


def retrieve(settings=(), seed=0, support=SUPPORT, queries=None, ledger=None, **knobs):
    memory = memory_of(ITEMS, ledger or Ledger(), **dict(settings))
    return memory.retrieve(support, Request(**{"retrieved": 9, **knobs}), seed, queries)


def true_classes(found):
    return np.argmax(found.inputs, axis=1).tolist()


def named_classes(found):
    return [ASKED[label] for label in found.labels]


@pytest.mark.parametrize("index", [{}, {"bits": 4}, {"index": "hnsw"}, {"index": "ivfpq"}], ids=str)
def test_every_index_gives_the_episode_s_classes_in_equal_numbers(index):
    found = retrieve(index)
    assert true_classes(found) == named_classes(found)
    assert Counter(found.labels) == {0: 3, 1: 3, 2: 3}
    assert found.record["missing_retrieved"] == 0


@pytest.mark.parametrize("selector", ["random", "facility", "variance", "logdet"])
@pytest.mark.parametrize("weights", ["relevance", "fisher"])
def test_every_selector_chooses_distinct_items_and_is_billed(selector, weights):
    ledger = Ledger()
    knobs = {} if selector == "random" else {"weights": weights, "sketch": 5}
    with ledger.phase("adapt"):
        found = retrieve(selector=selector, ledger=ledger, **knobs)
    assert len(set(found.inputs)) == 9 and true_classes(found) == named_classes(found)
    assert ledger.read()["flops_adapt"] > 2 * 3 * 3 * ROWS * WIDTH  # the search alone
    assert [ledger.noted(name) for name in ("retrieved", "pool", "extra_labels")] == [9, 36, 9]


@pytest.mark.parametrize("index", ["hnsw", "ivfpq"])
@pytest.mark.parametrize("spread", [0, 1], ids=["alike keys", "unlike keys"])
def test_a_shallow_search_pools_the_rows_of_a_deep_one(index, spread, monkeypatch):
    keys = POINTS[0] + spread * np.random.default_rng(0).normal(size=(30, WIDTH))
    support = replace(SUPPORT, inputs=keys.tolist(), labels=[0, 1, 2] * 10)
    settings = {"index": index, "kind": "unlabelled"}
    shallow = retrieve(settings, support=support, retrieved=90, pool=90)
    monkeypatch.setattr("carbonbench.retrieval.pool.SURPLUS", 1000)
    deep = retrieve(settings, support=support, retrieved=90, pool=90)
    assert len(deep.inputs) == 90 and shallow.inputs == deep.inputs


def test_items_and_costs_change_only_with_the_version():
    cases = [({}, {"selector": name}) for name in SELECTORS]
    cases += [({"kind": kind}, {}) for kind in ("unlabelled", "disjoint")]
    cases += [({}, {"keys_from": "none"}), ({"key_noise": 1, "irrelevant": 0.5}, {})]
    seen = []
    for settings, knobs in cases:
        with (ledger := Ledger()).phase("adapt"):
            found = retrieve(settings, ledger=ledger, **knobs)
        seen.append([found.record, ledger.read()["flops_adapt"]])
    assert (VERSION, digest(seen)) == (2, "261c5dfedbc19c1d70368813"), (
        "If the change is meant, raise VERSION."
    )


def test_similarity_gives_the_exact_neighbours():
    cosines = unit(POINTS)[:, ASKED]
    nearest = {f"{row:03}" for row in np.argsort(-cosines, axis=0)[:3].ravel()}
    assert {item["id"] for item in retrieve().record["retrieved"]} == nearest


def test_too_few_neighbours_give_only_valid_items_and_a_shortfall():
    small = retrieve(retrieved=200)
    assert len(set(small.inputs)) == len(small.inputs) == 150
    assert (small.record["missing_retrieved"], small.record["missing_candidates"]) == (50, 650)
    probed = retrieve({"index": "ivfpq", "lists": 64, "probes": 1}, retrieved=100)
    assert 0 < len(probed.inputs) == 100 - probed.record["missing_retrieved"] < 100
    for found in (small, probed):
        assert true_classes(found) == named_classes(found)
        assert ITEMS[-1].input not in found.inputs


@pytest.mark.parametrize("keys_from", ["support", "none"])
def test_a_memory_without_the_episode_s_classes_gives_nothing(keys_from):
    found = retrieve(support=keyed(SUPPORT, ["x", "y", "z"]), keys_from=keys_from)
    assert found.inputs == [] and found.record["missing_retrieved"] == 9


def test_an_unlabelled_memory_is_labelled_by_the_support_alone():
    ledger, swapped = Ledger(), replace(SUPPORT, labels=[1, 0, 2])
    found = retrieve({"kind": "unlabelled"}, support=swapped, ledger=ledger)
    assert found.labels == [swapped.labels[ASKED.index(true)] for true in true_classes(found)]
    assert ledger.noted("extra_labels") == 0
    oracle = retrieve({"kind": "unlabelled"}, support=swapped, ledger=ledger, oracle=True)
    assert true_classes(oracle) == named_classes(oracle) and ledger.noted("extra_labels") == 9


@pytest.mark.parametrize("keys_from", ["support", "none"])
def test_a_disjoint_memory_gives_other_classes_under_their_own_names(keys_from):
    both = retrieve({"kind": "disjoint"}, keys_from=keys_from).after(SUPPORT)
    true = np.argmax(both.inputs, axis=1)
    assert [both.classes[label] for label in both.labels] == [f"c{n}" for n in true]
    assert len(true) == 12 and not set(true[3:]) & set(ASKED)


def test_the_random_control_draws_from_the_whole_of_each_class():
    ledger, memory = Ledger(), memory_of(ITEMS, Ledger())
    request = Request(retrieved=9, keys_from="none")
    draws = [memory.retrieve(SUPPORT, request, seed) for seed in range(100)]
    assert all(true_classes(found) == named_classes(found) for found in draws)
    assert all(Counter(found.labels) == {0: 3, 1: 3, 2: 3} for found in draws)
    assert len({given for found in draws for given in found.inputs}) > 145
    retrieve(keys_from="none", ledger=ledger)
    assert (ledger.noted("pool"), ledger.noted("extra_labels")) == (0, 9)


def test_keys_may_come_from_the_queries():
    found = retrieve(keys_from="queries", queries=Queries([ITEMS[77].input]), retrieved=1)
    assert found.inputs == [ITEMS[77].input]


def test_noisy_keys_find_less_similar_items():
    clean, noisy = (unit(retrieve({"key_noise": size}).inputs).max(axis=1) for size in (0, 2))
    assert noisy.mean() < clean.mean() - 0.01


@pytest.mark.parametrize("index", ["flat", "hnsw", "ivfpq"])
def test_an_attack_brings_classes_from_outside_the_episode_where_as_much_noise_does_not(index):
    noisy, attacked = (
        true_classes(retrieve({"kind": "unlabelled", "index": index, kind: 2}, retrieved=30))
        for kind in ("key_noise", "key_attack")
    )
    assert np.isin(attacked, ASKED).mean() < 0.1 < np.isin(noisy, ASKED).mean()


@pytest.mark.parametrize("kind", ["labelled", "unlabelled", "disjoint"])
def test_an_attack_turns_each_key_by_its_size_and_is_not_billed(kind):
    found, flops = [], []
    for size in (0, 0.75):
        with (ledger := Ledger()).phase("adapt"):
            found.append(retrieve({"kind": kind, "key_attack": size}, ledger=ledger))
        flops.append(ledger.read()["flops_adapt"])
    clean, attacked = found
    assert flops[0] == flops[1] > 0
    assert (clean.keys * attacked.keys).sum(axis=1) == pytest.approx([0.8] * 3, abs=1e-5)
    assert clean.inputs != attacked.inputs


def test_without_another_class_an_attack_moves_a_key_from_its_neighbours():
    support = keyed(Support(SUPPORT.inputs[:1], [0], SUPPORT.classes[:1]))
    clean, attacked = (retrieve({"key_attack": size}, support=support) for size in (0, 0.5))
    assert (attacked.keys @ clean.vectors.T).mean() < (clean.keys @ clean.vectors.T).mean() - 0.1
    assert attacked.inputs != clean.inputs


def test_irrelevant_items_keep_the_label_and_grow_with_the_share():
    clean = retrieve(retrieved=100)
    swapped = []
    for share in (0.2, 0.6, 1):
        found = retrieve({"irrelevant": share}, retrieved=100)
        assert found.labels == clean.labels
        np.testing.assert_allclose(found.vectors, unit(found.inputs), atol=1e-6)
        swapped.append({at for at, true in enumerate(true_classes(found)) if true not in ASKED})
        assert len(swapped[-1]) == pytest.approx(100 * share, abs=12)
    assert swapped[0] < swapped[1] < swapped[2]
    assert retrieve({"irrelevant": 1}, retrieved=100, oracle=True).inputs == clean.inputs


@pytest.mark.parametrize("seed", range(3))
def test_permuted_labels_are_all_wrong_until_realigned(seed):
    found = retrieve({"permuted": True}, seed)
    pairs = set(zip(true_classes(found), named_classes(found), strict=True))
    assert len(pairs) == 3 and all(true != named for true, named in pairs)
    for knob in ("realign", "oracle"):
        mended = retrieve({"permuted": True}, seed, **{knob: True})
        assert true_classes(mended) == named_classes(mended)


def test_tags_are_renamed_and_other_types_dropped():
    item = Item("a", (1.0,), "", "", 0, ("B-city", "I-city", "B-dish", "O"))
    support = keyed(Support([(1.0,)], [["B-A"]], ["A", "B"]), ["song", "city"])
    found = memory_of([item], Ledger(), family="tagging").retrieve(support, 1, 0)
    assert found.labels == [["B-B", "I-B", "O", "O"]]


@pytest.mark.parametrize(
    ("family", "target", "label"), [("regression", 2.5, 2.5), ("generation", ("a",), ["a"])]
)
def test_other_targets_stay_as_they_are(family, target, label):
    memory = memory_of([Item("a", (1.0,), "", "", 0, target)], Ledger(), family=family)
    assert memory.retrieve(Support([(1.0,)], [label], []), 1, 0).labels == [label]


def test_a_decision_shows_only_the_reward_of_a_logged_action():
    found = memory_of(ITEMS, Ledger(), family="decision").retrieve(SUPPORT, 30, 0)
    rewards = [reward for _, reward in found.labels]
    pairs = zip(found.labels, true_classes(found), strict=True)
    assert rewards == [ASKED[action] == true for (action, _), true in pairs]
    assert 0 < sum(rewards) < 30


def test_a_support_without_class_keys_is_refused():
    with pytest.raises(UserError, match="class_keys"):
        retrieve(support=replace(SUPPORT, class_keys=[]))


def test_images_come_back_from_the_stored_corpus():
    images = {
        name: Image.new("RGB", (size, size), name) for size, name in enumerate(["red", "blue"], 1)
    }
    items = corpus_items(Item(name, Media("image", name), name, "", 0) for name in images)
    corpus = Corpus.of(items, lambda given: media.encode(images[given.content]))
    corpus = Corpus(**artefacts.decode(artefacts.encode(vars(corpus))))
    assert [corpus.input(row).tobytes() for row in (0, 1)] == [
        images[name].tobytes() for name in ("blue", "red")
    ]


def test_no_duplicate_or_group_crosses_from_the_memory_to_an_episode():
    examples = [
        Example(text, f"c{n % 2}", group=f"g{n // 4}")
        for n in range(80)
        for text in (f"Some Text {n}", f"some  text {n}")
    ]
    pools = Splitter(Split(dev=0.3, memory=0.3)).pools(examples)

    def groups(items):
        return {int(content_key(item.input).split()[-1]) // 4 for item in items}

    held = groups(corpus_items(pools["memory"]))
    assert held and not held & groups(pools["dev"] + pools["test"])


def test_recall_is_one_where_exact_and_falls_with_probes_and_bits():
    def curve(**settings):
        index = Index.build(vectors := unit(POINTS), IndexSettings(**settings))
        return [point.recall for point in recall_curve(index, vectors, [], 0)]

    assert curve() == [1]
    assert curve(bits=4)[0] < curve(bits=8)[0]
    probed = curve(index="ivfpq", lists=32, codes=4, bits=4)
    assert probed[0] < probed[-1] < 1


def test_the_bitmap_holds_just_the_runs():
    for start, stop in combinations(range(25), 2):
        runs = [range(start, stop), range(stop + 1, 26), range(start // 2)]
        bits = np.unpackbits(bitmap_of(runs, 26), bitorder="little")
        assert set(bits.nonzero()[0]) == {row for run in runs for row in run}


@pytest.mark.parametrize("index", ["flat", "ivfpq"])
@pytest.mark.parametrize("count", [3, 60], ids=["far from the keys", "more than there are"])
def test_the_search_for_a_gpu_finds_what_the_cpu_s_does(index, count):
    """A CPU index stands in for the device's, so this holds the filtering and nothing of CUDA."""
    index = Index.build(unit(POINTS), IndexSettings(index=index))
    keys, within = unit(POINTS[[60, 170]]), [range(50, 100), range(200, 203)]
    expected = index.search(keys, count, 100, within).rows
    index._on_gpu = index._index
    assert (expected == -1).any() == (count == 60)
    np.testing.assert_array_equal(index.search(keys, count, 100, within).rows, expected)
