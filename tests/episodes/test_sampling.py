import os
import random
import subprocess
import sys
from collections import Counter

import pytest
from project import tickets

from carbonbench.core.errors import UserError
from carbonbench.core.text import comparable
from carbonbench.data import splits
from carbonbench.data.examples import Example
from carbonbench.data.split_settings import Split
from carbonbench.data.splits import Splitter
from carbonbench.episodes import sampler
from carbonbench.episodes.feasibility import Feasibility
from carbonbench.episodes.sampler import Sampler
from carbonbench.episodes.settings import Sampling

EXAMPLES = [Example(*row) for row in tickets()]
SAMPLING = Sampling(ways=3, shots=2, queries=3)


def draw(examples=EXAMPLES, count=200, seed=0, dev=0.3, sampling=SAMPLING):
    drawer = Sampler(Splitter(Split(dev=dev)).pools(examples)["test"], sampling, seed)
    return [drawer.draw(index) for index in range(count)]


def test_golden_episode():
    """If this changes on purpose, raise the version of the module that changed."""
    assert (splits.VERSION, sampler.VERSION, draw()[7].content_hash()) == (
        1,
        1,
        "2cc7f1bdbd723105e67a9a79",
    )


def test_every_class_has_its_shots_and_queries():
    for episode in draw():
        assert len(set(episode.classes)) == 3
        assert Counter(example.label for example in episode.support) == {0: 2, 1: 2, 2: 2}
        assert Counter(example.label for example in episode.queries) == {0: 3, 1: 3, 2: 3}
        for example in (*episode.support, *episode.queries):
            assert Example(example.input, episode.classes[example.label]) in EXAMPLES


def test_row_order_and_episode_count_change_nothing_but_the_seed_does():
    shuffled = random.Random(1).sample(EXAMPLES, len(EXAMPLES))
    assert draw(shuffled, count=5) == draw()[:5] != draw(seed=1, count=5)


@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_another_process_draws_the_same(hash_seed):
    program = (
        "from carbonbench.data.items import Item\n"
        "from carbonbench.episodes.sampler import Sampler, Sampling\n"
        f"print(Sampler({Splitter(Split()).pools(EXAMPLES)['test']}, {SAMPLING!r}, 0).draw(3))"
    )
    environment = {**os.environ, "PYTHONHASHSEED": hash_seed}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert printed.strip() == str(draw()[3])


def test_draws_are_uniform_and_query_order_hides_the_labels():
    episodes = draw(count=3000)
    for position in (0, 8):
        shares = Counter(episode.queries[position].label for episode in episodes)
        assert all(abs(count / 3000 - 1 / 3) < 0.03 for count in shares.values())
    used = Counter(example.id for episode in episodes for example in episode.support)
    assert len(used) == 32
    assert all(abs(count / (3000 * 6 / 32) - 1) < 0.15 for count in used.values())


def test_twins_in_case_spacing_or_unicode_form_never_cross():
    twins = [Example(f"  {e.input.upper().replace(' ', '   ')}", e.label) for e in EXAMPLES]
    wide = [Example(e.input.replace("e", "\uff45"), "other") for e in EXAMPLES]
    examples = EXAMPLES + twins + wide
    pools = Splitter(Split()).pools(examples)
    dev, test = ({comparable(item.input) for item in pools[name]} for name in ("dev", "test"))
    assert dev and test and not dev & test
    for episode in draw(examples):
        support = {comparable(example.input) for example in episode.support}
        assert not support & {comparable(example.input) for example in episode.queries}


@pytest.mark.parametrize("groups", [3, 12])
def test_a_group_stays_on_one_side(groups):
    rows = enumerate(tickets(per_class=24))
    examples = [Example(text, label, group=str(index % groups)) for index, (text, label) in rows]
    group = {example.input: example.group for example in examples}
    pools = Splitter(Split()).pools(examples)
    dev, test = ({group[item.input] for item in pools[name]} for name in ("dev", "test"))
    assert dev and test and not dev & test
    for episode in draw(examples):
        assert len(episode.support) == 6 and len(set(episode.queries)) == 9
        assert not {group[e.input] for e in episode.support} & {
            group[e.input] for e in episode.queries
        }


def test_an_episode_comes_from_one_domain():
    rows = enumerate(tickets(per_class=20))
    examples = [Example(text, label, domain="ab"[index % 2]) for index, (text, label) in rows]
    domain = {example.input: example.domain for example in examples}
    episodes = draw(examples)
    assert {episode.domain for episode in episodes} == {"a", "b"}
    for episode in episodes:
        assert {domain[e.input] for e in episode.support + episode.queries} == {episode.domain}


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        (EXAMPLES[:40], r"'returns' has 4 distinct examples, 3 .* test split.* needs 5"),
        (EXAMPLES[:24], r"has 2 classes, but ways is 3. Set ways to 2"),
        ([e._replace(group=e.label) for e in EXAMPLES], r"cannot fill both support and queries"),
    ],
)
def test_a_pool_that_cannot_give_the_episodes_is_refused(examples, message):
    with pytest.raises(UserError, match=message):
        Feasibility(Splitter(Split()).pools(examples), SAMPLING).check("test", 10)
