from collections import Counter

import pytest

from carbonbench.core.errors import UserError
from carbonbench.core.types import Support
from carbonbench.families.classification import Classification
from carbonbench.families.prompts import TEMPLATES, Prompt, Template, read_template

FAMILY = Classification()
TEMPLATE = Template("Q: {input}", cue="\nA:", instruction="Choose from {classes}.")


def test_a_prompt_shows_whole_demonstrations_and_leaves_braces_alone():
    support = Support(["{classes}?", "{0} {input}"], [1, 0], ["top_up", "lost card"])
    prompt = FAMILY.prompt(TEMPLATE, support, [1, 0])
    assert prompt.text("{x}", shown=2) == (
        "Choose from top up, lost card.\n"
        "Q: {0} {input}\nA: top up\nQ: {classes}?\nA: lost card\nQ: {x}\nA:"
    )
    assert prompt.turns("x", shown=1) == [
        {"role": "user", "content": "Choose from top up, lost card.\nQ: {0} {input}"},
        {"role": "assistant", "content": "top up"},
        {"role": "user", "content": "Q: x"},
    ]


@pytest.mark.parametrize("classes", [["top_up", "top up"], ["_", "a_b"]])
def test_names_keep_their_underscores_where_they_need_them(classes):
    assert FAMILY.prompt(TEMPLATE, Support(["a", "b"], [0, 1], classes), []).answers == classes


@pytest.mark.parametrize(
    ("answers", "needed"),
    [(["top up", "card", "Top up failed"], True), (["1", "2", "10"], True), (["ab", "ac"], False)],
)
def test_answers_get_an_end_only_where_one_begins_another(answers, needed):
    assert Prompt(TEMPLATE, [], answers).answers_need_an_end == needed


def test_any_first_demonstrations_are_balanced_and_favour_no_class():
    labels = [0] * 4 + [1] * 4 + [2] * 2
    support = Support([str(i) for i in range(10)], labels, ["a", "b", "c"])
    firsts = Counter()
    for seed in range(600):
        order = FAMILY.demonstrations(support, seed)
        assert sorted(order) == list(range(10))
        assert {labels[i] for i in order[:3]} == {labels[i] for i in order[3:6]} == {0, 1, 2}
        firsts[labels[order[0]]] += 1
    assert min(firsts.values()) > 160


def test_a_tie_goes_to_the_first_class_and_is_counted():
    predictions = FAMILY.predict([[0.0, 2.0, 2.0], [1.0, 1.0, 3.0]], None, None, {"kept": 1})
    assert (predictions.labels, predictions.artefacts) == ([1, 2], {"kept": 1, "ties": 1})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("input: {input}", "not TOML"),
        ("", "does not hold {input}"),
        ('input = "{text}"', "does not hold {input}"),
        ('input = "{input}"\ninstructions = "x"', "Did you mean 'instruction'"),
        ("input = 3", "is not text"),
        ('paraphrases = ["x"]', "not a list of tables"),
    ],
)
def test_a_wrong_template_is_explained(text, message, tmp_path):
    path = tmp_path / "mine.TOML"
    path.write_text(text)
    with pytest.raises(UserError, match=message) as caught:
        read_template(str(path))
    assert caught.value.place == path


@pytest.mark.parametrize("path", sorted(TEMPLATES.glob("*.toml")), ids=lambda path: path.stem)
def test_each_shipped_template_has_three_paraphrases_that_a_support_picks(path):
    template = read_template(path.stem)
    texts = [
        FAMILY.prompt(template, Support(["x"], [0], ["a"], phrasing=n), [0]).text("y", 1)
        for n in range(7)
    ]
    assert len(set(texts)) == 4 and texts[1:4] == texts[4:]
