"""The episodes of a block, under each drift schedule."""

from functools import partial

import pytest
from example_sets import grid, pools_of, sentences
from project import tickets

from carbonbench.core.block_settings import Continual
from carbonbench.core.errors import UserError
from carbonbench.core.hashing import digest
from carbonbench.episodes.blocks import BlockSampler, BlockShifter
from carbonbench.episodes.settings import Sampling
from carbonbench.episodes.shift_settings import Shift
from carbonbench.episodes.shifts import Shifter

# Translations: example n of a class is one group in all three languages.
PARALLEL = [
    example._replace(language=example.domain, group=example.input.split(" ", 2)[2])
    for example in grid(classes=9, each=8, domains=("de", "en", "it"))
]


def drawer(examples=PARALLEL, shift=None, family="classification", sampling=None, **continual):
    pool = pools_of(examples, family=family, dev=0, **continual.pop("split", {}))["test"]
    shape = Sampling(**{"ways": 3, "shots": 2, "queries": 2, **(sampling or {})})
    sampler = BlockSampler(pool, shape, 0, family, Continual(**{"block": 6, **continual}))
    shifter = BlockShifter(Shift(**shift or {}), lambda s: Shifter(s, 0, family, {}, None, None))
    return partial(shifter.episode, sampler)


def blocks(count=8, **settings):
    draw = drawer(**settings)
    return [[draw(6 * block + position) for position in range(6)] for block in range(count)]


def language(example):
    return example.input.split()[1]


def group(example):
    return example.input.split(" ", 2)[2]


@pytest.mark.parametrize("pace", ["abrupt", "gradual"])
@pytest.mark.parametrize("drift", ["language", "domain", "classes"])
def test_classes_keep_their_index_and_no_query_is_in_any_support(drift, pace):
    for number, block in enumerate(blocks(drift=drift, pace=pace, sampling={"unlabelled": 1})):
        assert [(e.round, e.position) for e in block] == [(number, p) for p in range(6)]
        for example in (x for e in block for x in (*e.support, *e.queries)):
            assert block[-1].classes[example.label] == example.input.split()[2]
        shown = {group(x) for e in block for x in (*e.support, *e.unlabelled)}
        assert not shown & {group(x) for e in block for x in e.queries}


def test_a_block_that_strands_a_later_stage_is_drawn_again():
    """German has just enough of each class, which the English episodes may put on one side."""
    uneven = [e for e in PARALLEL if e.domain == "en" or (e.domain == "de" and e.input[-1] < "4")]
    shape = {"ways": 2, "shots": 2, "queries": 1}
    for block in blocks(examples=uneven, sampling=shape, drift="language", order=["en", "de"]):
        shown = {group(x) for e in block for x in e.support}
        assert not shown & {group(x) for e in block for x in e.queries}


def test_a_topic_shift_rises_too():
    topics = grid(each=24, topic=lambda n: "late" if n >= 12 else "early")
    settings = {"examples": topics, "split": {"topics": ["late"]}, "drift": "shift"}
    (block,) = blocks(1, shift={"topic": 1.0}, **settings)
    late = [{int(x.input.split("n")[-1]) >= 12 for x in e.support + e.queries} for e in block]
    assert late == [{False}] * 3 + [{True}] * 3


@pytest.mark.slow
def test_the_shortest_study_on_real_languages(project, mirror):
    drifting = {"dataset": "xsid", "continual": {"block": 10, "drift": "language"}}
    project.study |= {"tasks": {"drifting": drifting}, "methods": {"reset": {"backbone": "tfidf"}}}
    assert project.plan().tasks["drifting"].round_size == 10


def test_a_tagged_sentence_stays_on_one_side_too():
    for block in blocks(3, examples=sentences(), family="tagging"):
        assert len({tuple(e.classes) for e in block}) == 1
        assert not {x.id for e in block for x in e.support} & {
            x.id for e in block for x in e.queries
        }


def test_an_episode_is_the_same_in_whatever_order_it_is_drawn():
    settings = {"drift": "language", "pace": "gradual"}
    in_turn = [episode for block in blocks(2, **settings) for episode in block]
    draw = drawer(**settings)
    assert [draw(index) for index in (9, 3, 3, 1, 11)] == [in_turn[i] for i in (9, 3, 3, 1, 11)]
    # If this fails because blocks were meant to change, raise `blocks.VERSION`.
    assert digest([episode.content_hash() for episode in in_turn]) == "90d6a18a135421a25d24ac93"


def test_a_later_stage_never_changes_an_earlier_episode():
    (one,), (other,) = (blocks(1, drift="language", order=["en", to]) for to in ("de", "it"))
    assert one[:3] == other[:3] and one[3:] != other[3:]


def test_abrupt_stages_are_drawn_for_each_block_or_given_in_order():
    courses = {tuple(e.language for e in block) for block in blocks(drift="language", stages=3)}
    assert len(courses) > 1
    assert all(c[::2] == c[1::2] and len(set(c)) == 3 for c in courses)
    (block,) = blocks(1, drift="language", order=["en", "de", "en"])
    assert [e.language for e in block] == ["en", "en", "de", "de", "en", "en"]
    assert all({language(x) for x in e.support + e.queries} == {e.language} for e in block)


def test_a_gradual_drift_mixes_in_a_rising_share():
    drawn = blocks(30, drift="language", order=["en", "de"], pace="gradual")
    shares = [
        sum(language(x) == "de" for b in drawn for x in b[p].support + b[p].queries) / (30 * 12)
        for p in range(6)
    ]
    assert (shares[0], shares[-1]) == (0, 1)
    assert shares == pytest.approx([0, 0.2, 0.4, 0.6, 0.8, 1], abs=0.07)
    assert [e.language for e in drawn[0]] == ["en", None, None, None, None, "de"]


@pytest.mark.parametrize(
    ("pace", "known"), [("abrupt", [3, 3, 6, 6, 9, 9]), ("gradual", [3, 4, 5, 7, 8, 9])]
)
def test_a_support_teaches_the_newest_classes_and_queries_ask_for_all(pace, known):
    (block,) = blocks(1, drift="classes", stages=3, pace=pace)
    for episode, count in zip(block, known, strict=True):
        assert len(episode.classes) == count
        assert {x.label for x in episode.support} == set(range(count - 3, count))
        assert sorted(x.label for x in episode.queries) == sorted([*range(count)] * 2)


def test_a_shift_rises_from_clean_to_its_severity_on_the_same_draws():
    (clean,), (full,) = blocks(1), blocks(1, shift={"typos": 0.5})
    (rising,) = blocks(1, shift={"typos": 0.5}, drift="shift", pace="gradual")
    (partly,) = blocks(1, shift={"typos": 0.2})
    assert [rising[0], rising[2], rising[5]] == [clean[0], partly[2], full[5]]
    assert clean[2] != partly[2] != full[2]


@pytest.mark.parametrize("drift", ["language", "classes"])
def test_a_class_is_renamed_once_a_block(drift):
    for block in blocks(3, drift=drift, shift={"labels": "permuted"}):
        names = {pair for e in block for pair in zip(e.true_classes, e.classes, strict=True)}
        assert len(names) == len(block[-1].classes) and all(true != seen for true, seen in names)


@pytest.mark.parametrize(
    ("task", "continual", "message"),
    [
        ({"episodes": 5}, {}, "no whole number of blocks of 2. Set episodes .* such as 6"),
        ({"queries": "all"}, {}, "Give `shots` and `queries` as numbers"),
        ({"stratify": True}, {}, "Remove `stratify`"),
        ({}, {"drift": "shift"}, "no shift that can rise"),
        ({}, {"drift": "language"}, "the data has none. Name its column in dataset.language"),
        ({}, {"drift": "domain"}, "found to share at most 0"),
        ({}, {"drift": "domain", "order": ["x", "yy"]}, "no usable domain 'yy'"),
        ({}, {"drift": "domain", "stages": 3, "block": 4}, "needs 3 domains"),
        ({}, {"drift": "classes"}, "need 4 classes, but there are 2"),
        ({"family": "decision"}, {"drift": "classes"}, "only arrive in classification"),
        ({}, {"drift": "classes", "stages": 3}, "3 stages do not fit"),
        ({}, {"pace": "gradual"}, "Set `drift`"),
    ],
)
def test_a_mistake_is_refused_before_any_job(task, continual, message, project):
    rows = (f"{text},{label},{'xy'[label < 'm']}\n" for text, label in tickets())
    project.write("tickets.csv", "text,label,shop\n" + "".join(rows))
    project.task |= {"dataset": {"path": "tickets.csv", "domain": "shop"}, "ways": 2, **task}
    project.task["continual"] = {"block": 2, **continual}
    project.study["methods"] = {"reset": {"backbone": "tfidf"}}
    with pytest.raises(UserError, match=message):
        project.plan()


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({}, "'guess' cannot serve .* does not support the continual track. Use a method with"),
        ({"methods": {"running_means": {"backbone": "tfidf"}}}, "their sums do not add"),
        (
            {"gates": {"g": {"actions": ["guess"], "lambdas": [1]}}},
            "A gate chooses for each episode alone",
        ),
    ],
)
def test_what_cannot_run_in_blocks_is_refused_before_any_job(study, message, project):
    project.task["continual"] = {"block": 2}
    project.study |= study
    with pytest.raises(UserError, match=message):
        project.plan()
