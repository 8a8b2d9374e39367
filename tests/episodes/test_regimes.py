"""What each regime keeps apart, with duplicates planted across every boundary."""

import random
from collections import Counter
from itertools import combinations

import pytest
from example_sets import entity_types, episodes_of, grid, pools_of, sentences, texts, twin

from carbonbench.core.errors import UserError
from carbonbench.core.inputs import Media
from carbonbench.data.examples import Example
from carbonbench.data.split_settings import Split
from carbonbench.data.splits import Splitter

DOMAINS = ("art", "photo", "sketch", "toon")


def planted(examples):
    """Every fifth example comes again, under the class, domain and part of some other one."""
    rng = random.Random(0)
    others = [rng.choice(examples) for _ in examples[::5]]
    return examples + [
        twin(example, label=other.label, domain=other.domain, part=other.part)
        for example, other in zip(examples[::5], others, strict=True)
    ]


def part_of(n):
    return "train" if n < 18 else "validation" if n < 24 else "test"


def values(pool, field):
    return {getattr(item, field) for item in pool}


@pytest.mark.parametrize(
    ("regime", "split", "apart"),
    [
        ("in_domain", {}, None),
        ("in_domain", {"official": True}, None),
        ("cross_label", {}, "label"),
        ("cross_label", {"dev_classes": ["c1", "c2"]}, "label"),
        ("cross_domain", {}, "domain"),
        ("cross_domain", {"dev_domains": "photo"}, "domain"),
        ("cross_domain", {"dev_domains": "photo", "official": True}, "domain"),
    ],
)
def test_nothing_crosses_between_splits_nor_within_an_episode(regime, split, apart):
    examples = planted(grid(10, 30, DOMAINS, part=part_of))
    pools = pools_of(examples, regime, diagnostic=0.1, memory=0.2, **split)
    assert all(pools.values()) and len(pools) == 4 + (regime == "cross_domain")
    for one, other in combinations(pools.values(), 2):
        assert not texts(one) & texts(other)
    if apart:
        assert not values(pools["dev"], apart) & values(pools["test"], apart)
    if regime == "cross_domain":
        for split_name, memory in (("dev", "dev_memory"), ("test", "memory")):
            assert values(pools[memory], "domain") == values(pools[split_name], "domain")
    if regime == "cross_label":
        assert not values(pools["diagnostic"], "label") & values(pools["test"], "label")
    assert values(pools["memory"], "label") == values(examples, "label")
    for episode in episodes_of(pools, unlabelled=2, regime=regime):
        assert not texts(episode.support + episode.unlabelled) & texts(episode.queries)
    shuffled = random.Random(1).sample(examples, len(examples))
    assert pools == pools_of(shuffled, regime, diagnostic=0.1, memory=0.2, **split)


def test_each_class_gives_the_declared_shares():
    pools = pools_of(grid(each=20), dev=0.25, diagnostic=0.1, memory=0.3)
    sizes = {name: set(Counter(i.label for i in pool).values()) for name, pool in pools.items()}
    assert sizes == {"dev": {5}, "diagnostic": {2}, "memory": {6}, "test": {7}}


def test_translations_stay_out_of_the_other_domains_split():
    examples = grid(3, 40, ("de", "en"), group=lambda n: f"sentence {n}")
    splitter = Splitter(Split(dev_domains=["en"]), "cross_domain")
    pools = splitter.pools(examples)
    dev, test = ({item.input.split()[-1] for item in pools[name]} for name in ("dev", "test"))
    assert (len(dev), len(test), len(dev | test)) == (12, 28, 40)
    assert splitter.warnings[0].startswith("120 examples are left out")


def test_a_source_is_dev_and_leaves_the_target_whole():
    target = grid()
    source = [*grid(domains=("elsewhere",)), twin(target[0], domain="elsewhere")]
    pools = pools_of(target, "cross_domain", source=source)
    assert pools["test"] == pools_of(target, dev=0)["test"]
    assert len(pools["dev"]) == 120 and not texts(pools["dev"]) & texts(pools["test"])
    assert values(pools["dev"], "domain") == {"source/elsewhere"}


def test_a_source_from_the_same_files_shares_their_groups():
    target, source = (grid(domains=(name,), group=str) for name in ("de", "en"))
    splitter = Splitter(Split(), "cross_domain")
    assert len(splitter.pools(target, source)["dev"]) == 120
    with pytest.raises(UserError, match=r"shares content or a group.*dev_domains"):
        splitter.pools(target, source, same_groups=True)


def test_the_official_split_takes_support_from_train_and_queries_from_all_of_test():
    examples = grid(each=30, part=part_of)
    part = {example.input: example.part for example in examples}
    pools = pools_of([*examples, twin(examples[29], part="train")], official=True)
    assert {part[item.input] for item in pools["dev"]} == {"validation"}
    for episode in episodes_of(pools, ways="all", queries="all", shots=17, unlabelled=1):
        assert {part[e.input] for e in episode.support + episode.unlabelled} == {"train"}
        assert sorted(e.input for e in episode.queries) == sorted(
            text for text in part if part[text] == "test"
        )


def test_without_a_validation_part_dev_is_only_a_declared_share_of_train():
    examples = grid(part=lambda n: "train" if n < 10 else "test")
    assert pools_of(examples, official=True)["dev"] == []
    dev = pools_of(examples, official=True, dev=0.5)["dev"]
    assert len(dev) == 30 and texts(dev) < texts(e for e in examples if e.part == "train")
    assert episodes_of({"test": dev})


def test_official_parts_with_their_own_classes():
    parts = dict(zip(("c0", "c1", "c2"), ("train", "train", "validation"), strict=True))
    examples = [e._replace(part=parts.get(e.label, "test")) for e in grid()]
    pools = pools_of(examples, "cross_label", official=True)
    assert values(pools["dev"], "label") == set(parts)
    assert {name for e in episodes_of(pools, regime="cross_label") for name in e.classes} == {
        "c3",
        "c4",
        "c5",
    }
    with pytest.raises(UserError, match=r"no class.*regime: cross_label"):
        pools_of(examples, official=True)


def test_cross_label_tagging_keeps_types_and_sentences_apart():
    pools = pools_of(sentences(), "cross_label", "tagging")
    dev, test = (
        {t for i in pools[name] for t in entity_types(i.target)} for name in ("dev", "test")
    )
    assert (len(dev), len(test), len(dev | test)) == (2, 4, 6)
    assert not texts(pools["dev"]) & texts(pools["test"])


@pytest.mark.parametrize(
    "inputs",
    [
        lambda n: [(float(n), 0.0), (float(n), -0.0)],
        lambda n: [Media("image", f"{n}", "one caption"), Media("image", f"{n}", "another")],
    ],
)
def test_the_same_features_or_image_never_cross(inputs):
    examples = [
        Example(given, f"c{(n + i) % 3}") for n in range(30) for i, given in enumerate(inputs(n))
    ]
    pools = pools_of(examples)

    def shown(some):
        return {given.content if isinstance(given := e.input, Media) else given for e in some}

    assert pools["dev"] and not shown(pools["dev"]) & shown(pools["test"])
    assert all(not shown(e.support) & shown(e.queries) for e in episodes_of(pools))


@pytest.mark.parametrize(
    ("regime", "split", "message"),
    [
        ("cross_domain", {"dev_domains": ["foto"]}, "unknown domain, 'foto'. Did you mean 'photo'"),
        ("cross_domain", {"dev_domains": DOMAINS}, "Every domain is in split.dev_domains"),
        ("cross_label", {"dev_classes": ["c9"]}, "unknown class, 'c9'"),
        ("cross_label", {"official": True}, "test part shares classes with the others: c0"),
        ("in_domain", {"official": True, "dev": 0.2}, "has a validation part.*Remove split.dev"),
        ("in_domain", {"later": 0.5}, "needs a time for each example"),
        ("in_domain", {"topics": ["news"]}, "unknown topic, 'news'.*dataset.topic"),
    ],
)
def test_a_split_that_does_not_fit_the_data(regime, split, message):
    with pytest.raises(UserError, match=message):
        pools_of(grid(2, 30, DOMAINS, part=part_of), regime, **split)


def test_data_without_domains_or_parts():
    with pytest.raises(UserError, match="needs two domains, but the data has none"):
        pools_of(grid(), "cross_domain")
    with pytest.raises(UserError, match="no train or test part"):
        pools_of(grid(), official=True)
