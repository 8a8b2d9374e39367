"""How an episode's examples are dealt to clients."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pytest
from example_sets import grid, pools_of

from carbonbench.episodes.federation import FederatedSampler
from carbonbench.episodes.federation_settings import Federation
from carbonbench.episodes.sampler import Sampler
from carbonbench.episodes.settings import Sampling

POOL = pools_of(grid(each=30), dev=0)["test"]
ACROSS = pools_of(grid(each=8, domains="abcd"), dev=0)["test"]
SHAPE = Sampling(ways=3, shots=6, queries=4, unlabelled=2)


def drawn(count=20, pool=POOL, shape=SHAPE, **settings):
    sampler = FederatedSampler(pool, shape, 0, "classification", Federation(**settings))
    return [sampler.draw(index) for index in range(count)]


def held(episode, side):
    return list(zip(getattr(episode, side), episode.layout["clients"][side], strict=True))


def agreement(episodes, first, second):
    """The chance that two examples of one class, from these sides, have one client."""
    return np.mean(
        [
            one == other
            for episode in episodes
            for a, one in held(episode, first)
            for b, other in held(episode, second)
            if a.label == b.label and a is not b
        ]
    )


@pytest.mark.parametrize("partition", ["even", "dirichlet"])
def test_dealing_leaves_the_episode_as_it_was_drawn(partition):
    episodes = drawn(3, partition=partition)
    plain = Sampler(POOL, SHAPE, 0)
    assert [replace(e, layout={}) for e in episodes] == [plain.draw(index) for index in range(3)]
    assert episodes[2] == drawn(3, partition=partition)[2]
    assert episodes[0].content_hash() != plain.draw(0).content_hash()


def test_even_spreads_each_class_and_the_whole():
    for episode in drawn(clients=4):
        assert set(Counter(client for _, client in held(episode, "support")).values()) == {4, 5}
        by_class = Counter((e.label, client) for e, client in held(episode, "support"))
        assert len(by_class) == 12 and set(by_class.values()) == {1, 2}


@pytest.mark.parametrize("alpha", [0.5, 5.0])
def test_label_skew_has_the_dirichlets_second_moment_on_both_sides(alpha):
    episodes = drawn(200, clients=3, partition="dirichlet", alpha=alpha, queries="per_client")
    expected = pytest.approx((alpha + 1) / (3 * alpha + 1), abs=0.03)
    assert agreement(episodes, "support", "support") == expected
    assert agreement(episodes, "support", "queries") == expected


def test_a_global_querys_client_does_not_follow_its_class():
    episodes = drawn(200, clients=3, partition="dirichlet", alpha=0.01)
    assert agreement(episodes, "support", "queries") == pytest.approx(1 / 3, abs=0.03)


@pytest.mark.parametrize("clients", [7, 18])
def test_no_client_is_left_without_an_example(clients):
    for episode in drawn(clients=clients, partition="dirichlet", alpha=0.01):
        assert set(episode.layout["clients"]["support"]) == set(range(clients))


@pytest.mark.parametrize("clients", [2, 4])
def test_a_domain_stays_whole_with_one_client(clients):
    shape = Sampling(ways=3, shots=2, queries=2, unlabelled=1)
    episodes = drawn(20, ACROSS, shape, clients=clients, partition="domain", queries="per_client")
    assert [episode.index for episode in episodes] == list(range(20))
    for episode in episodes:
        owners = defaultdict(set)
        for side in ("support", "queries", "unlabelled"):
            for example, client in held(episode, side):
                owners[example.input.split()[1]].add(client)
        assert {len(own) for own in owners.values()} == {1}
        assert set(episode.layout["clients"]["support"]) == set(range(clients))
        if clients == 4:
            named = [{place["domain"]} for place in episode.layout["places"]]
            assert named == [{d for d in owners if c in owners[d]} for c in range(4)]
