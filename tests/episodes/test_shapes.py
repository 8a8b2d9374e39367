"""Episodes of every family and shape."""

from collections import Counter

import pytest
from example_sets import entity_types, episodes_of, grid, pools_of, sentences, texts

from carbonbench.core.errors import UserError
from carbonbench.data.examples import Example
from carbonbench.episodes.feasibility import Feasibility
from carbonbench.episodes.settings import Sampling

POOLS = pools_of(grid(), dev=0)


def shots(episode):
    return Counter(example.label for example in episode.support)


def test_all_ways_and_all_queries_use_every_example_once():
    for episode in episodes_of(POOLS, ways="all", queries="all"):
        assert len(episode.classes) == 6 and set(shots(episode).values()) == {2}
        assert sorted(e.id for e in episode.support + episode.queries) == sorted(
            item.id for item in POOLS["test"]
        )


def test_all_queries_leave_out_the_supports_groups():
    pools = pools_of(grid(group=lambda n: f"speaker {n % 4}"), dev=0)
    for episode in episodes_of(pools, queries="all"):
        support, queries = (
            {int(e.input.rpartition("n")[2]) % 4 for e in side}
            for side in (episode.support, episode.queries)
        )
        assert not support & queries and len(episode.queries) == 3 * 5 * (4 - len(support)) > 0


@pytest.mark.parametrize("imbalance", [False, True])
def test_variable_episodes_cover_their_ranges(imbalance):
    variable = {"ways": [2, 4], "shots": [1, 3], "imbalance": imbalance}
    episodes = episodes_of(POOLS, variable=variable, count=100)
    assert {len(episode.classes) for episode in episodes} == {2, 3, 4}
    assert {count for episode in episodes for count in shots(episode).values()} == {1, 2, 3}
    assert any(len(set(shots(episode).values())) > 1 for episode in episodes) == imbalance
    assert all(len(episode.queries) == 2 * len(episode.classes) for episode in episodes)


def test_a_round_visits_every_domain_once():
    episodes = episodes_of(pools_of(grid(domains="abcd")), stratify=True)
    assert Counter((e.round, e.domain) for e in episodes) == {
        (lap, domain): 1 for lap in range(5) for domain in "abcd"
    }


def test_an_episode_has_one_language():
    examples = grid(language=lambda n: ("de", "en")[n % 2])
    language = {example.input: example.language for example in examples}
    episodes = episodes_of(pools_of(examples))
    assert {episode.as_seen()[0].language for episode in episodes} == {"de", "en"}
    assert all({language[x.input] for x in e.support + e.queries} == {e.language} for e in episodes)


def test_unlabelled_examples_are_extra_and_hide_their_class():
    more = episodes_of(POOLS, unlabelled=4)
    for plain, episode in zip(episodes_of(POOLS), more, strict=True):
        assert (plain.support, plain.queries) == (episode.support, episode.queries)
        assert plain.content_hash() != episode.content_hash()
        given = episode.as_seen()[0].unlabelled
        assert Counter(text.split()[1] for text in set(given)) == dict.fromkeys(episode.classes, 4)
        assert not texts(episode.unlabelled) & texts(episode.support + episode.queries)
    assert len({e.classes.index(e.unlabelled[0].input.split()[1]) for e in more}) == 3


def test_tagging_gives_each_type_its_shots_with_no_sentence_to_spare():
    for episode in episodes_of(pools_of(sentences(), family="tagging"), "tagging", shots=3):
        assert not texts(episode.support) & texts(episode.queries)
        for side, need in ((episode.support, 3), (episode.queries, 2)):
            counts = Counter(kind for e in side for kind in entity_types(e.label))
            assert set(counts) == set(episode.classes) and min(counts.values()) >= need
            for example in side:
                assert min(counts[kind] for kind in entity_types(example.label)) == need
                words = example.input.split(" ")
                assert [tag[2:] for tag in example.label] == [
                    word[0] if word[0] in episode.classes else "" for word in words
                ]


@pytest.mark.parametrize(
    ("family", "target", "label"),
    [
        ("regression", float, float),
        ("generation", lambda n: (f"{n}", "x"), lambda n: [f"{n}", "x"]),
    ],
)
def test_without_classes_the_counts_are_per_episode(family, target, label):
    examples = [Example(f"{n}", target=target(n)) for n in range(40)]
    for episode in episodes_of(pools_of(examples, family=family), family, shots=7, queries=4):
        assert (episode.classes, len(episode.support), len(episode.queries)) == ([], 7, 4)
        assert all(e.label == label(int(e.input)) for e in episode.support + episode.queries)


def test_a_decision_logs_a_uniform_action_and_only_its_reward():
    logged = Counter()
    decisions = episodes_of(POOLS, "decision", count=300)
    for decision, labelled in zip(decisions, episodes_of(POOLS, count=300), strict=True):
        for entry, example in zip(decision.support, labelled.support, strict=True):
            action, reward = entry.label
            assert entry.input == example.input and reward == (action == example.label)
            logged[action, example.label] += 1
        assert decision.truth == [[a == label for a in range(3)] for label in labelled.truth]
    assert len(logged) == 9 and all(abs(count - 200) < 45 for count in logged.values())


def test_small_classes_can_be_skipped_with_a_warning():
    pools = pools_of([*grid(), Example("only one", "rare")], dev=0)
    with pytest.raises(UserError, match=r"'rare' has 1 .* needs 4.*small_classes: skip"):
        episodes_of(pools)
    feasibility = Feasibility(pools, Sampling(small_classes="skip"))
    feasibility.check("test", 1)
    assert feasibility.warnings == ["Too small for test episodes, and skipped: 'rare'."]
    assert len(episodes_of(pools, ways="all", small_classes="skip")[0].classes) == 6


OFFICIAL = pools_of(grid(part=lambda n: "train" if n < 17 else "test"), official=True)
NUMBERS = pools_of([Example(f"{n}", target=float(n)) for n in range(10)], family="regression")
TAGGED = pools_of(sentences(), family="tagging")


@pytest.mark.parametrize(
    ("pools", "settings", "message"),
    [
        (POOLS, {"unlabelled": 17}, r"'c0' has 20 .* needs 21 \(2 shots \+ 17 unlabelled \+ 2 q"),
        (POOLS, {"variable": {"shots": [1, 19]}}, r"needs 21 \(19 shots"),
        (POOLS, {"variable": {"ways": [2, 7]}}, "has 6 classes, but ways is 7"),
        (POOLS, {"shots": 30, "small_classes": "skip"}, "'c0' has 20 .* needs 32"),
        (POOLS, {"stratify": True}, "only one domain"),
        (pools_of(grid(domains="abc")), {"stratify": True}, "multiple of 3, such as 21"),
        (OFFICIAL, {"queries": 4}, r"3 of them among the official test .* needs 4 \(4 queries\)"),
        (NUMBERS, {"family": "regression", "shots": 6}, "data has 10 .* 7 of them .* needs 8"),
        (TAGGED, {"family": "tagging", "shots": 20}, r"entity type 'F' has \d+ .* needs 22"),
        (TAGGED, {"family": "tagging", "ways": 7}, "has 6 entity types, but ways is 7"),
    ],
)
def test_a_refusal_names_the_class_its_size_and_the_need(pools, settings, message):
    with pytest.raises(UserError, match=message):
        episodes_of(pools, **settings)


def test_uneven_groups_are_divided_whenever_they_can_be():
    def with_a_group_of(size):
        examples = grid(each=10)
        return pools_of(
            [e._replace(group=e.label * (n % 10 < size)) for n, e in enumerate(examples)], dev=0
        )

    for episode in episodes_of(with_a_group_of(4), ways=6, shots=5, queries=5):
        for side in (episode.support, episode.queries):
            grouped = Counter(e.label for e in side if int(e.input[-1]) < 4)
            assert len(side) == 30 and set(grouped.values()) <= {4}
    with pytest.raises(UserError, match=r"'c0' has 10 .* groups cannot fill.*finer groups"):
        episodes_of(with_a_group_of(6), shots=5, queries=5)
