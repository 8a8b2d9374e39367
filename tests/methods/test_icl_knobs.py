"""Selection, order, votes, decoding and calibration."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from model_bench import QUERIES, SUPPORT, cost, load, prepare, run
from pydantic import ValidationError
from references import whole_text_scores
from scipy.special import softmax
from tiny_models import tiny_lm
from tiny_seq2seq import tiny_seq2seq

from carbonbench.core.types import Queries, Support
from carbonbench.families.classification import brier
from carbonbench.families.registry import FAMILIES
from carbonbench.methods.common.demonstrations import SELECTIONS, draw_orders
from carbonbench.methods.common.voters import fit_temperature, folds
from carbonbench.methods.icl import Icl

LONG_QUERIES = ["my card", "my card " * 20, "my card " * 45]


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return load(tiny_lm(tmp_path_factory.mktemp("lm")))


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    return load(tiny_lm(tmp_path_factory.mktemp("lm"), "gpt2", max_position_embeddings=100))


def own_scores(backbone, prompts, candidates, **options):
    return np.array(whole_text_scores(backbone.model.name_or_path, prompts, candidates, **options))


def test_balanced_selection_covers_the_classes_and_random_selection_need_not():
    def classes(selection, seed):
        ranked = SELECTIONS[selection](FAMILIES["classification"], SUPPORT, seed)
        assert sorted(ranked) == list(range(6))
        return len({SUPPORT.labels[index] for index in ranked[:3]})

    assert {classes("balanced", seed) for seed in range(30)} == {3}
    assert {classes("random", seed) for seed in range(30)} == {2, 3}


def test_random_selection_shows_no_unrewarded_action():
    log = Support(["a", "b", "c"], [[0, 1.0], [1, 0.0], [1, 1.0]], ["x", "y"])
    assert sorted(SELECTIONS["random"](FAMILIES["decision"], log, 0)) == [0, 2]


def test_each_order_is_what_its_name_says():
    groups = [1, 0, 1, 0]

    def seen(order):
        drawn = (draw_orders(order, 1, [2, 0, 3, 1], groups, seed) for seed in range(400))
        return Counter(tuple(first) for [first] in drawn)

    assert set(seen("canonical")) == {(1, 3, 0, 2)}
    assert set(seen("reversed")) == {(2, 0, 3, 1)}
    assert len(seen("random")) == 24
    assert len(interleaved := seen("interleaved")) == 16
    assert all(groups[order[0]] != groups[order[1]] for order in interleaved)


def test_votes_add_new_orders_until_there_are_none():
    one, three, many = (draw_orders("random", n, [0, 1, 2], [0] * 3, 5) for n in (1, 3, 10))
    assert (one, three) == (many[:1], many[:3])
    assert len(set(map(tuple, many))) == len(many) == 6


@pytest.mark.parametrize("order", ["random", "interleaved", "canonical", "reversed"])
def test_an_order_changes_neither_the_selection_nor_what_fits(narrow, order):
    record = run(prepare(Icl, narrow, order=order, template="fields"), queries=["a"]).artefacts
    shown = record["demonstrations"]
    assert 3 <= len(shown) < 6
    assert set(shown) == set(FAMILIES["classification"].demonstrations(SUPPORT, 0)[: len(shown)])
    assert record["dropped_by_query"] == [6 - len(shown)]
    places = [record["prompts"][0].index(SUPPORT.inputs[index]) for index in shown]
    assert places == sorted(places)


def test_votes_average_the_probabilities_of_each_orders_logged_prompts(backbone):
    alone = run(prepare(Icl, backbone))
    stateless = cost(backbone, "tokens_stateless")
    predictions = run(prepare(Icl, backbone, votes=3))
    votes = predictions.artefacts["votes"]

    assert cost(backbone, "tokens_stateless") == 3 * stateless
    assert len({vote["prompts"][0] for vote in votes}) == 3
    assert votes[0]["prompts"] == alone.artefacts["prompts"] == predictions.artefacts["prompts"]
    each = [own_scores(backbone, vote["prompts"], vote["candidates"]) for vote in votes]
    np.testing.assert_allclose([vote["log_probabilities"] for vote in votes], each, atol=1e-3)
    np.testing.assert_allclose(np.exp(predictions.scores), softmax(each, -1).mean(0), atol=1e-3)


def test_replies_vote_and_an_unmatched_one_does_not(backbone, monkeypatch):
    replies = iter(
        ["lost card", "?", "?", "Card arrival.", "?", "?", "card arrival", "lost card", "?"]
    )
    monkeypatch.setattr(backbone.endings, "text", lambda _: next(replies))
    monkeypatch.setattr(backbone.endings, "is_end", lambda _: True)
    predictions = run(prepare(Icl, backbone, decoding="generate", votes=3))
    checked = FAMILIES["classification"].check(predictions, SUPPORT, Queries(QUERIES))
    assert (checked.labels, checked.scores) == ([0, 1, None], None)
    counts = [checked.artefacts[name] for name in ("unmatched_replies", "cut_off_replies", "ties")]
    assert counts == [5, 0, 0]


@pytest.mark.slow
def test_a_real_model_writes_labels_unless_it_is_cut_off():
    backbone = load("HuggingFaceTB/SmolLM2-135M")
    support = replace(SUPPORT, inputs=["card arrival", "lost card"] * 2, labels=[0, 1] * 2)
    queries = ["lost card", "card arrival"]
    whole = run(prepare(Icl, backbone, decoding="generate", order="random"), support, queries)
    assert whole.labels == [1, 0]
    cut = run(prepare(Icl, backbone, decoding="generate", max_tokens=1), support, queries)
    assert cut.labels == [None, None]
    assert (cut.artefacts["cut_off_replies"], cut.artefacts["unmatched_replies"]) == (2, 0)


@pytest.mark.parametrize("model", [{"adds": "<s> $A"}, {"adds": "<s> $A", "chat": True}, {}])
@pytest.mark.parametrize("prefix_cache", [True, False])
def test_contextual_calibration_divides_by_content_free_probabilities(
    model, prefix_cache, tmp_path
):
    backbone = load(tiny_lm(tmp_path, **model))
    plain = run(prepare(Icl, backbone, prefix_cache=prefix_cache))
    before = backbone.ledger.read()
    predictions = run(prepare(Icl, backbone, calibration="contextual", prefix_cache=prefix_cache))
    after, record = backbone.ledger.read(), predictions.artefacts

    [free], start = record["content_free"], {"add_special_tokens": "chat" not in model}
    prompt = record["prompts"][0]
    assert free["prompts"] == [prompt.replace(QUERIES[0], text) for text in ("N/A", "[MASK]", "")]
    # The reference sends exactly the start token that the tokenizer or the chat template asks for.
    expected = own_scores(backbone, free["prompts"], record["candidates"], **start)
    np.testing.assert_allclose(free["log_probabilities"], expected, atol=1e-3)
    bias = np.exp(expected).mean(0)
    np.testing.assert_allclose(
        predictions.scores, plain.scores - np.log(bias / bias.sum()), atol=1e-3
    )
    assert record["log_probabilities"] == plain.scores
    sent = sum(len(backbone.tokenizer.encode(text, **start)) for text in free["prompts"])
    assert sent < after["tokens_stateless_adapt"] < sent + 30  # the labels' stems
    assert after["tokens_adapt"] > before["tokens_adapt"]
    assert after["flops_adapt"] > before["flops_adapt"]
    assert after["flops_infer"] == before["flops_infer"]


def test_a_long_query_is_calibrated_by_the_demonstrations_that_it_saw(narrow):
    method = prepare(Icl, narrow, calibration="contextual", template="fields")
    together = run(method, queries=LONG_QUERIES)
    record = together.artefacts
    free = {probe["shown"]: probe for probe in record["content_free"]}
    assert free[0]["prompts"][0] == "Text: N/A\nLabel:"
    for at, query in enumerate(LONG_QUERIES):
        bias = np.exp(free[6 - record["dropped_by_query"][at]]["log_probabilities"]).sum(0)
        expected = record["log_probabilities"][at] - np.log(bias / bias.sum())
        np.testing.assert_allclose(together.scores[at], expected)
        np.testing.assert_allclose(run(method, queries=[query]).scores[0], expected, atol=1e-3)


def test_contextual_calibration_takes_a_bare_template(backbone, tmp_path):
    (path := tmp_path / "bare.toml").write_text('input = "{input}"')
    record = run(prepare(Icl, backbone, calibration="contextual", demos=0, template=str(path)))
    assert record.artefacts["content_free"][0]["prompts"] == ["N/A", "[MASK]"]


def test_the_fit_finds_a_known_temperature():
    generator = np.random.default_rng(0)
    logits = 2 * generator.normal(size=(2000, 4))
    truth = (logits + generator.gumbel(size=logits.shape)).argmax(1).tolist()
    assert fit_temperature(3 * logits, truth) == pytest.approx(3, rel=0.1)
    assert 0.3 < fit_temperature([[2.0, 0.0]] * 4, [0] * 4) < 1  # all right, and yet not certain
    assert fit_temperature([], []) == 1


def test_a_fold_takes_one_example_of_a_class_where_it_can():
    groups = [index // 5 for index in range(15)]
    dealt = folds(list(range(15))[::-1], groups)
    assert [[groups[index] for index in fold] for fold in dealt] == [[0, 1, 2]] * 5


@pytest.mark.parametrize("knobs", [{}, {"demos": 0}, {"demos": 3, "votes": 2}])
def test_temperature_is_fitted_on_held_out_support_and_moves_only_brier(
    backbone, knobs, monkeypatch
):
    plain = run(prepare(Icl, backbone, **knobs))
    before, asked, answer = backbone.ledger.read(), [], backbone.answer

    def watched(primed, texts):
        asked.extend(texts)
        assert not set(texts) & {text for text, _ in primed.prompt.demonstrations}
        return answer(primed, texts)

    monkeypatch.setattr(backbone, "answer", watched)
    method = prepare(Icl, backbone, calibration="temperature", **knobs)
    fitted = run(method)
    after, temperature = backbone.ledger.read(), fitted.artefacts["temperature"]

    assert Counter(asked) == dict.fromkeys(SUPPORT.inputs + QUERIES, knobs.get("votes", 1))
    assert fitted.labels == plain.labels
    np.testing.assert_allclose(np.multiply(fitted.scores, temperature), plain.scores)
    assert brier([0, 1, 2], fitted) != pytest.approx(brier([0, 1, 2], plain), abs=0.01)
    for name in ("tokens", "tokens_stateless", "flops"):
        assert after[f"{name}_adapt"] > before[f"{name}_adapt"]
        assert after[f"{name}_infer"] == before[f"{name}_infer"]
    assert run(method, queries=["other"]).artefacts["temperature"] == temperature


@pytest.mark.parametrize(
    "knobs", [{"calibration": "temperature"}, {"calibration": "contextual"}, {"votes": 2}]
)
def test_a_support_example_too_long_to_show_fails_nothing(narrow, knobs):
    last = FAMILIES["classification"].demonstrations(SUPPORT, 0)[-1]
    inputs = ["my card " * 99 if at == last else text for at, text in enumerate(SUPPORT.inputs)]
    record = run(prepare(Icl, narrow, **knobs), replace(SUPPORT, inputs=inputs)).artefacts
    assert last not in record["demonstrations"]
    assert record["dropped_demonstrations"] >= len(QUERIES) * knobs.get("votes", 1)


def test_replies_keep_their_room_under_votes(narrow):
    method = prepare(Icl, narrow, decoding="generate", votes=2, max_tokens=4, template="fields")
    for vote in run(method, queries=LONG_QUERIES).artefacts["votes"]:
        assert max(len(narrow.tokenizer.encode(text)) for text in vote["prompts"]) + 4 <= 100
        assert vote["dropped_by_query"][0] < vote["dropped_by_query"][2] == 6


LABELS = {
    "classification": [0, 1, 1],
    "decision": [[0, 1.0], [1, 1.0], [1, 0.0]],
    "regression": [1.0, 2.0, 4.0],
    "generation": [["one"], ["two"], ["six"]],
    "tagging": [["B-x", "O"], ["O", "B-y"], ["O", "O"]],
}


@pytest.mark.parametrize("name", LABELS)
def test_what_is_not_refused_gives_valid_predictions_in_every_family(name, backbone):
    family, support = FAMILIES[name], Support(["a b", "c d", "e f"], LABELS[name], ["x", "y"])
    support, queries = replace(support, range=(1, 5)), ["g h", "i"]
    settings = [
        {"decoding": "score", "selection": "random"},
        {"decoding": "generate", "max_tokens": 2, "order": "interleaved"},
        {"calibration": "contextual"},
        {"calibration": "temperature"},
    ]
    served = []
    for knobs in settings:
        method = prepare(Icl, backbone, votes=2, **knobs)
        served.append(Icl.obstacle(method.knobs.model_dump(), family) is None)
        if served[-1]:
            method.context = replace(method.context, family=family)
            method.setup()
            checked = family.check(run(method, support, queries), support, Queries(queries))
            assert len(json.loads(json.dumps(checked.artefacts))["votes"]) == 2
    scores = name not in ("generation", "tagging")
    assert served == [scores, True, scores, name == "classification"]


def test_a_sequence_to_sequence_model_takes_the_knobs(tmp_path):
    backbone = load(tiny_seq2seq(tmp_path))
    plain = run(prepare(Icl, backbone, demos=2))
    record = run(prepare(Icl, backbone, demos=2, votes=2, calibration="contextual")).artefacts
    assert record["votes"][0]["log_probabilities"] == plain.scores
    assert cost(backbone, "tokens_stateless") == cost(backbone, "tokens")


@pytest.mark.parametrize(
    ("knobs", "message"),
    [
        ({"order": "cannonical"}, "Did you mean 'canonical'"),
        ({"selection": "class_balanced"}, "Did you mean 'balanced'"),
        ({"votes": 0}, "greater than or equal to 1"),
        ({"votes": 3, "order": "canonical"}, "needs several orders"),
        ({"votes": 3, "demos": 1}, "needs several orders"),
        ({"decoding": "generate", "calibration": "contextual"}, "adjusts scores"),
        ({"decoding": "score", "max_tokens": 5}, "writes none"),
    ],
)
def test_knobs_that_make_no_sense_are_refused(knobs, message):
    with pytest.raises(ValidationError, match=message):
        Icl.Knobs(**knobs)
