import json
from dataclasses import replace

import numpy as np
import pytest
from model_bench import QUERIES, SUPPORT, cost, load, prepare, run
from pydantic import ValidationError
from references import whole_text_scores
from tiny_models import tiny_lm

from carbonbench.core.errors import UserError
from carbonbench.methods.icl import Icl


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return load(tiny_lm(tmp_path_factory.mktemp("lm")))


def assert_scores_follow_from_the_artefacts(folder, predictions, **options):
    prompts, candidates = (predictions.artefacts[key] for key in ("prompts", "candidates"))
    expected = whole_text_scores(folder, prompts, candidates, **options)
    np.testing.assert_allclose(predictions.scores, expected, atol=1e-3)


@pytest.mark.parametrize("model", [{}, {"tokens": "sentencepiece", "adds": "<s> $A"}])
@pytest.mark.parametrize(
    "knobs", [{}, {"demos": 0}, {"template": "instructed"}, {"prefix_cache": False}]
)
def test_scores_are_log_probabilities_of_the_logged_strings(model, knobs, tmp_path):
    predictions = run(prepare(Icl, load(tiny_lm(tmp_path, **model)), **knobs))
    assert_scores_follow_from_the_artefacts(tmp_path, predictions)
    assert predictions.labels == np.argmax(predictions.scores, axis=1).tolist()
    assert json.loads(json.dumps(predictions.artefacts)) == predictions.artefacts


def test_a_chat_model_gets_demonstrations_as_turns(tmp_path):
    backbone = load(tiny_lm(tmp_path, chat=True, adds="<s> $A"))
    support = replace(SUPPORT, classes=["top up", "top up failed", "card"])
    predictions = run(prepare(Icl, backbone, demos=1, template="fields"), support)
    (shown,) = predictions.artefacts["demonstrations"]

    assert predictions.artefacts["prompts"][0] == (
        f"<s><user>\nText: {support.inputs[shown]}</s>\n"
        f"<assistant>\n{support.classes[support.labels[shown]]}</s>\n"
        f"<user>\nText: {QUERIES[0]}</s>\n<assistant>\n"
    )
    assert predictions.artefacts["candidates"] == ["top up</s>", "top up failed</s>", "card</s>"]
    assert_scores_follow_from_the_artefacts(tmp_path, predictions, add_special_tokens=False)


def test_long_prompts_lose_whole_demonstrations(tmp_path):
    limit = 100
    backbone = load(tiny_lm(tmp_path, "gpt2", max_position_embeddings=limit))
    method, queries = (
        prepare(Icl, backbone, template="fields"),
        ["my card", "my card " * 20, "my card " * 45],
    )
    predictions = run(method, queries=queries)
    artefacts = predictions.artefacts
    dropped = artefacts["dropped_by_query"]

    assert 0 < dropped[0] < dropped[1] < dropped[2] == 6
    assert artefacts["dropped_demonstrations"] == sum(dropped)
    assert_scores_follow_from_the_artefacts(tmp_path, predictions)
    shown = [
        f"Text: {SUPPORT.inputs[at]}\nLabel:{artefacts['candidates'][SUPPORT.labels[at]]}\n"
        for at in artefacts["demonstrations"]
    ]
    for query, prompt, lost, scores in zip(
        queries, artefacts["prompts"], dropped, predictions.scores, strict=True
    ):
        assert prompt == "".join([*shown[: 6 - lost], f"Text: {query}\nLabel:"])
        if 6 - lost < len(shown):
            texts = [shown[6 - lost] + prompt + label for label in artefacts["candidates"]]
            assert max(len(backbone.tokenizer.encode(text)) for text in texts) > limit
        np.testing.assert_allclose(run(method, queries=[query]).scores, [scores], atol=1e-3)


def test_a_query_that_cannot_fit_is_an_error_and_leaves_no_trace(backbone):
    method = prepare(Icl, backbone)
    before = run(method), cost(backbone, "flops")
    with pytest.raises(UserError, match=r"With no demonstration.* reads 2,048"):
        run(method, queries=[*QUERIES, "my card " * 1100])
    assert (run(method), cost(backbone, "flops")) == before


def test_demonstrations_follow_the_seed_and_a_shortfall_is_logged(backbone):
    method = prepare(Icl, backbone, demos=10)
    first, again, other = (run(method, seed=seed).artefacts for seed in (0, 0, 1))
    assert sorted(first["demonstrations"]) == list(range(6))
    assert first["missing_demonstrations"] == 4
    assert first == again
    assert first["demonstrations"] != other["demonstrations"]


def test_the_prefix_is_billed_once_to_adapt(backbone):
    prompts = run(prepare(Icl, backbone)).artefacts["prompts"]
    cached = backbone.ledger.read()
    run(prepare(Icl, backbone, prefix_cache=False))
    uncached = backbone.ledger.read()

    prefix = len(backbone.tokenizer.encode(prompts[0].removesuffix(f"{QUERIES[0]} =>")))
    whole = sum(len(backbone.tokenizer.encode(prompt)) for prompt in prompts)
    # Each of the three labels has two tokens, and its last is only read.
    stateless = whole + 3 * len(QUERIES)
    assert (cached["tokens_adapt"], cached["tokens_infer"]) == (prefix, stateless - 3 * prefix)
    assert (uncached["tokens_adapt"], uncached["tokens_infer"]) == (0, stateless)
    assert cached["tokens_stateless_infer"] == uncached["tokens_stateless_infer"] == stateless
    assert cached["tokens_stateless_adapt"] == cached["params_adapt"] == 0
    assert cached["seconds_scoring"] > 0


def test_a_templates_text_enters_the_key_and_its_comments_do_not(tmp_path):
    path = tmp_path / "mine.toml"
    seen = []
    for text in ['input = "Q: {input}"', 'input = "Q: {input}" # note', 'input = "A: {input}"']:
        path.write_text(text)
        seen.append(Icl.resources(Icl.Knobs(template=str(path))))
    assert seen[0] == seen[1] != seen[2]


@pytest.mark.parametrize(
    ("knobs", "message"),
    [
        ({"demos": -1}, "not a count"),
        ({"demos": True}, "not a count"),
        ({"demos": "many"}, "not a count"),
        ({"template": "arow"}, "Did you mean 'arrow'"),
        ({"template": "missing.toml"}, "cannot be read"),
    ],
)
def test_wrong_knobs_are_explained(knobs, message):
    with pytest.raises(ValidationError, match=message):
        Icl.Knobs(**knobs)
