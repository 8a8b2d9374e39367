"""`group: auto`."""

import csv
import random
from pathlib import Path

import pytest
from project import Project

from carbonbench.core.errors import UserError
from carbonbench.data.examples import content_hash
from carbonbench.data.items import distinct_items
from carbonbench.data.loading import load
from carbonbench.data.settings import Dataset


def sentences(count, words=8, seed=0):
    rng = random.Random(seed)
    letters = "abcdefghijklmnopqrstuvwxyz"
    known = ["".join(rng.choices(letters, k=rng.randint(3, 8))) for _ in range(600)]
    return [" ".join(rng.sample(known, words)) for _ in range(count)]


def table(texts, labels=None, name="t.csv", **columns):
    labels = labels or [f"class{row % 3}" for row in range(len(texts))]
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        rows = zip(texts, labels, *columns.values(), strict=True)
        csv.writer(file).writerows([["text", "label", *columns], *rows])


def read(path="t.csv", **keys):
    """The sets of several texts that stay on one side, and what is said of them."""
    data, units = load(Dataset(path=path, **keys)), {}
    for item in distinct_items(data.examples, False, lambda _: False):
        units.setdefault(item.unit, set()).add(item.input)
    return {frozenset(unit) for unit in units.values() if len(unit) > 1}, " ".join(data.warnings)


def sets(*columns):
    return set(map(frozenset, zip(*columns, strict=True)))


@pytest.mark.parametrize("words", [6, 400])
@pytest.mark.parametrize("copy", ["Re: {}", "Hello, {}. Thanks!", "FWD: {}???"])
def test_a_copy_stays_with_its_original(copy, words):
    texts = sentences(60, words)
    copies = [copy.format(text) for text in texts[:30]]
    table(texts + copies)
    joined, said = read()
    assert joined == sets(texts[:30], copies)
    assert "Near-duplicates stay on one side: 60 rows in 30 groups of up to 2" in said
    assert read(group="none") == read(near_duplicates=False) == (set(), "")


def test_texts_without_spaces_or_without_letters():
    rng = random.Random(0)
    texts = ["".join(chr(0x4E00 + rng.randrange(500)) for _ in range(14)) for _ in range(30)]
    table([*texts, f"回复：{texts[0]}", "?", "!!", "😀"])  # noqa: RUF001
    assert read()[0] == {frozenset([texts[0], f"回复：{texts[0]}"])}  # noqa: RUF001


def test_unrelated_rows_are_left_as_they_are():
    table(sentences(90), ticket_id=range(90), category_id=[0, 1, 2] * 30, user=["me"] * 90)
    assert load(Dataset(path="t.csv")) == load(Dataset(path="t.csv", group="none"))


def test_the_order_of_the_rows_changes_nothing():
    rng, texts = random.Random(0), sentences(40)
    texts += [" ".join(rng.sample(text.split(), 7)) for text in texts * 3]
    rows = [(text, f"class{n % 4}", n // 2 if n < 20 else "") for n, text in enumerate(texts)]
    found = set()
    for _ in range(3):
        texts, labels, threads = zip(*rng.sample(rows, len(rows)), strict=True)
        table(texts, labels, thread=threads)
        data = load(Dataset(path="t.csv"))
        found.add((content_hash(data.examples), *data.warnings))
    assert len(found) == 1
    assert "Near-duplicates" in data.warnings[-1]


@pytest.mark.parametrize("size", [12, 200])
def test_a_template_does_not_make_its_class_one_group(size):
    [template] = sentences(1, 40, seed=1)
    alerts = [f"{template} {detail}" for detail in sentences(size, 2, seed=2)]
    others = sentences(10 * size)
    table([*alerts, f"Re: {alerts[0]}", *others], ["alert"] * (size + 1) + ["a", "b"] * 5 * size)
    joined, said = read()
    assert joined == {frozenset([alerts[0], f"Re: {alerts[0]}"])}
    assert "follow a template" in said


@pytest.mark.parametrize("name", ["thread_id", "Customer", "ConversationId", "source_id"])
def test_a_column_of_threads_is_found(name):
    texts = sentences(64)
    table(texts, **{name: [*range(30), *range(30), "", "", "unknown", "Unknown"]})
    joined, said = read()
    assert joined == sets(texts[:30], texts[30:60])
    assert f"share their {name} stay on one side: 60 rows in 30 groups of up to 2" in said
    assert read(group="duplicates") == (set(), "")


def test_threads_customers_and_copies_are_joined_together():
    texts = sentences(60)
    texts[3] = f"Re: {texts[2]}"
    table(texts, thread=[1, 1, *[""] * 58], customer=["", "ann", "ann", *[""] * 57])
    assert read()[0] == {frozenset(texts[:4])}
    assert read(group="thread")[0] == {frozenset(texts[:2]), frozenset(texts[2:4])}


def test_a_thread_may_span_files(tmp_path):
    texts = sentences(20)
    table(texts[:10], name="train.csv", thread_id=range(10))
    table(texts[10:], name="test.csv", thread_id=range(10))
    assert read(str(tmp_path))[0] == sets(texts[:10], texts[10:])


def test_similar_texts_do_not_chain_all_customers_together():
    texts = sentences(100)
    for row in range(4, 99, 5):
        texts[row + 1] = f"{texts[row]} thanks"
    table(texts, customer=[row // 5 for row in range(100)])
    joined, said = read()
    assert joined == {frozenset(texts[start : start + 5]) for start in range(0, 100, 5)}
    assert "19 sets of similar texts lie in different groups" in said


@pytest.mark.parametrize(
    ("name", "values", "doubt"),
    [
        ("author", [row % 4 for row in range(60)], "only 4 groups"),
        ("user_id", [max(row, 39) for row in range(60)], "one group of 40 of the 60 rows"),
        ("source", [row % 6 for row in range(60)], "one group each"),
        ("product_id", [row // 3 for row in range(60)], "the name does not tell"),
    ],
)
def test_what_cannot_be_decided_is_asked(name, values, doubt):
    table(sentences(60), [f"class{row % 6}" for row in range(60)], **{name: values})
    with pytest.raises(UserError, match=f"{doubt}.*`group: {name}`.*`group: duplicates`"):
        read()
    assert read(group=name)[0]
    assert not read(group="duplicates")[0]


def test_a_channel_is_no_group():
    table(sentences(60), source=["mail", "chat"] * 30)
    joined, said = read()
    assert not joined
    assert "taken for a channel" in said


def test_a_study_discloses_it_and_an_official_split_is_left_alone(tmp_path):
    project, texts = Project(tmp_path), sentences(30)
    table(
        texts + [f"Re: {text}" for text in texts],
        name="tickets.csv",
        split=["train"] * 30 + ["test"] * 30,
        thread_id=[*range(30), *range(30)],
    )
    [warning] = project.plan().warnings
    assert "Rows that share their thread_id stay on one side" in warning
    project.task["split"] = "official"
    assert not project.plan().warnings


@pytest.mark.parametrize("name", ["Thread #", "thread_ts", "customer_ref", "order_number", "url"])
def test_a_thread_is_known_by_its_other_names(name):
    texts = sentences(60)
    table(texts, **{name: [*range(30)] * 2})
    assert read()[0] == sets(texts[:30], texts[30:])


def test_a_column_of_any_name_is_asked_about_if_it_tells_the_label():
    texts, telling, idle = sentences(90), [*range(30)] * 3, [row // 3 for row in range(90)]
    table(texts, batch=telling)
    with pytest.raises(UserError, match=r"Rows share their batch.*`group: batch`"):
        read()
    table(texts, day=idle, subcategory=telling)
    assert read() == (set(), "")


def test_one_name_for_many_customers_joins_nothing_or_is_asked_about():
    texts = sentences(100)
    table(texts, customer=["Guest"] * 40 + [*range(60)])
    assert read()[0] == set()
    table(texts, customer=["Walk-in"] * 40 + [*range(60)])
    with pytest.raises(UserError, match="one group of 40 of the 100 rows"):
        read()
