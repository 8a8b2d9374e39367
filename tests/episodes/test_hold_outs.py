"""`queries: natural`."""

import re
from collections import Counter

import pytest
from example_sets import grid, pools_of, sentences, texts, twin
from pydantic import ValidationError

from carbonbench.core.errors import UserError
from carbonbench.data.examples import Example
from carbonbench.episodes.feasibility import Feasibility
from carbonbench.episodes.sampler import Sampler
from carbonbench.episodes.settings import Sampling
from carbonbench.methods.common.meta import MetaTrain
from carbonbench.study.task import Task
from carbonbench.study.training import dev_sampling

SIZES = {"common": 60, "some": 20, "few": 7, "two": 2, "one": 1}


def uneven(sizes=SIZES):
    return [Example(f"{name} {n}", name) for name, size in sizes.items() for n in range(size)]


def drawn(examples, count=20, family="classification", split=None, **sampling):
    """The episodes, and the warnings."""
    pools = pools_of(examples, family=family, **(split or {"dev": 0}))
    settings = Sampling(queries="natural", **sampling)
    feasibility = Feasibility(pools, settings, family=family)
    feasibility.check("test", count)
    sampler = Sampler(pools["test"], settings, 0, family)
    return [sampler.draw(index) for index in range(count)], feasibility.warnings


def by_class(episode, side):
    return Counter(episode.classes[example.label] for example in getattr(episode, side))


def test_queries_keep_the_class_shares_and_the_support_keeps_every_class():
    episodes, [warning] = drawn(uneven(), 300)
    for episode in episodes:
        asked, shown = by_class(episode, "queries"), by_class(episode, "support")
        assert asked + shown == SIZES and set(shown) == set(SIZES)
        assert asked.total() == 18
        assert all(abs(asked[name] - SIZES[name] * 18 / 89) < 1 for name in SIZES)
    times = Counter(query.input for episode in episodes for query in episode.queries)
    assert len(times) == 89 and min(times.values()) > 38 and max(times.values()) < 85
    assert "never tested: 'one'" in warning and "1 of the 90" in warning


def test_groups_and_repeats_never_cross_and_no_class_leaves_the_support():
    examples = grid(4, 12, group=lambda n: f"customer {n // 2}")
    examples += [twin(examples[0], label="c1", group=""), twin(examples[5])]
    examples += [Example(f"rare {n}", "rare", group=f"customer {n}") for n in (3, 4)]
    group = {example.input: example.group or "customer 0" for example in examples}
    for episode in drawn(examples, 60, holdout=0.5)[0]:
        sides = [{group[e.input] for e in side} for side in (episode.support, episode.queries)]
        assert not sides[0] & sides[1] and not texts(episode.support) & texts(episode.queries)
        assert len(by_class(episode, "support")) == 5
        assert len(set(episode.query_units.values())) == len(sides[1])


def test_caps_share_their_queries_and_nest_their_supports():
    caps = [{"max": 2}, {"max": 5}, "all"]
    for two, five, whole in zip(*(drawn(uneven(), 5, shots=cap)[0] for cap in caps), strict=True):
        assert two.queries == five.queries == whole.queries
        assert set(two.support) < set(five.support) < set(whole.support)
        assert by_class(five, "support") == {"common": 5, "some": 2, "few": 1, "two": 1, "one": 1}


def test_a_cap_keeps_the_class_shares_and_leaves_the_unlabelled_inputs():
    [episode], _ = drawn(uneven({"a": 300, "b": 75, "c": 25}), 1, shots={"max": 24}, unlabelled=12)
    assert by_class(episode, "support") == {"a": 24, "b": 6, "c": 2}
    assert Counter(e.input.split()[0] for e in episode.unlabelled) == {"a": 12, "b": 3, "c": 1}
    assert not texts(episode.unlabelled) & texts([*episode.support, *episode.queries])


def test_domains_are_pooled_and_the_order_of_the_rows_plays_no_part():
    examples = grid(2, 10, domains=("mail", "chat"))
    episodes, _ = drawn(examples, 3)
    assert episodes == drawn(examples[::-1], 3)[0] and episodes[0].domain is None
    assert Counter(query.input.split()[1] for query in episodes[0].queries) == {
        "mail": 4,
        "chat": 4,
    }


def test_tagged_sentences_without_an_entity_are_asked_too():
    episodes, _ = drawn(sentences(100), 3, "tagging")
    assert all((len(e.support), len(e.queries)) == (80, 20) for e in episodes)
    assert any(set(query.label) == {"O"} for query in episodes[0].queries)


def test_the_official_test_part_is_the_hold_out():
    examples = grid(2, 10, part=lambda n: "test" if n < 3 else "train")
    [episode], _ = drawn(examples, 1, split={"official": True})
    assert texts(episode.queries) == texts(e for e in examples if e.part == "test")
    assert len(episode.support) == 14
    with pytest.raises(UserError, match="train part has no example of 'new'"):
        drawn([*examples, Example("x", "new", part="test")], split={"official": True})


@pytest.mark.parametrize(
    ("sizes", "message"), [({"a": 1, "b": 1}, "Nothing can be held out"), ({"a": 9}, "has 1 class")]
)
def test_data_that_gives_no_hold_out(sizes, message):
    with pytest.raises(UserError, match=message):
        drawn(uneven(sizes))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"shots": "all", "queries": 5}, "Set queries: natural"),
        ({"shots": 8, "queries": "natural"}, "shots: {max: 8}"),
        ({"shots": {"most": 8}}, "Write it as {max: 20}"),
        ({"shots": {"max": 0}}, "Write it as {max: 20}"),
        ({"shots": "all", "ways": 5}, "Remove `ways`"),
        ({"shots": "all", "unlabelled": 5}, "no example to be unlabelled"),
        ({"holdout": 0.3}, "is the share of `queries: natural`"),
        ({"shots": "all", "split": {"later": 0.5}, "shift": {"time": 1}}, "Give `queries` a num"),
    ],
)
def test_settings_that_disagree(given, message):
    with pytest.raises(ValidationError, match=re.escape(message)):
        Task(dataset="a.csv", **given)


def test_meta_training_can_have_a_few_shot_shape_of_its_own():
    task = Sampling(shots={"max": 9})
    assert dev_sampling(MetaTrain().use(), task) == task == Sampling(**task.model_dump())
    assert dev_sampling(MetaTrain(shots=2).use(), task) == Sampling(ways="all", shots=2)
