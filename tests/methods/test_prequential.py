"""`prequential` against a plain pass for each demonstration, and what it costs beside `icl`."""

import numpy as np
import pytest
from model_bench import SUPPORT, load, prepare, run
from tiny_models import tiny_lm
from tiny_seq2seq import tiny_seq2seq

from carbonbench.methods.common.live_gate import pass_name
from carbonbench.methods.icl import Icl
from carbonbench.methods.prompt_score import PromptScore

MODELS = {
    "llama": {},
    "chat": {"chat": True, "tokens": "sentencepiece", "adds": "<s> $A"},
    "scaled logits": {"architecture": "granite", "logits_scaling": 4.0},
    "nested decoder": {"architecture": "opt", "ffn_dim": 64, "word_embed_proj_dim": 32},
}


def plain_losses(backbone, demonstrations):
    """By transformers' own forward pass over each label's whole prompt."""
    import torch

    method, losses = prepare(Icl, backbone), []
    prompt = method.context.family.prompt(method.template, SUPPORT, demonstrations)
    for shown, (text, answer) in enumerate(prompt.demonstrations):
        asked = backbone.format.render(prompt, text, shown)
        label = backbone.format.candidate(prompt, answer)
        question = backbone.format.question(asked, [label], backbone.format.is_chat)
        ids = torch.tensor([question.context + question.continuations[0]])
        terms = backbone.model(input_ids=ids).logits[0, :-1].log_softmax(-1)
        losses.append(-terms.gather(1, ids[0, 1:, None])[len(question.context) - 1 :].sum().item())
    return losses


@pytest.mark.parametrize(
    ("model", "runtime"), [*((name, {}) for name in MODELS), ("llama", {"batch_tokens": 23})]
)
def test_it_is_read_from_the_pass_that_icl_makes(model, runtime, tmp_path):
    backbone = load(tiny_lm(tmp_path, **MODELS[model]), **runtime)
    order = run(prepare(Icl, backbone), seed=3).artefacts["demonstrations"]
    icl = backbone.ledger.read()
    job = prepare(PromptScore, backbone)
    run(job, seed=3)
    own, value = backbone.ledger.read(), backbone.ledger.noted("shift_score")
    for cost in ("tokens_adapt", "flops_adapt", "forward_passes_adapt"):
        assert own[cost] == icl[cost] > 0
    assert own["tokens_infer"] == own["forward_passes_infer"] == 0 < own["flops_infer"]
    expected, seen = plain_losses(backbone, order), job.seen(job.adapt(SUPPORT, 3))
    assert seen.order == order and seen.losses == pytest.approx(expected, abs=1e-3)
    assert value == pytest.approx(np.mean(expected), abs=1e-3)


def test_a_model_without_a_prefix_pass_scores_each_label_and_pays_for_it(tmp_path):
    backbone = load(tiny_lm(tmp_path))
    job = prepare(PromptScore, backbone)
    packed = job.seen(job.adapt(SUPPORT, 0)).losses
    backbone.scorer.packed_tokens = 0
    value = run(job).artefacts["shift_score"]
    assert value == pytest.approx(np.mean(packed), abs=1e-3)
    costs = backbone.ledger.read()
    assert costs["tokens_adapt"] == 0 and costs["forward_passes_infer"] == len(SUPPORT.inputs)


def test_an_encoder_decoder_gives_each_labels_loss_as_a_querys(tmp_path):
    backbone = load(tiny_seq2seq(tmp_path))
    job = prepare(PromptScore, backbone)
    seen = job.seen(job.adapt(SUPPORT, 0))
    first = seen.order[0]
    [scores] = run(prepare(Icl, backbone, demos=0), queries=[SUPPORT.inputs[first]]).scores
    assert len(seen.losses) == 6
    assert seen.losses[0] == pytest.approx(-scores[SUPPORT.labels[first]], abs=1e-3)


@pytest.mark.parametrize(
    ("knobs", "shared"),
    [
        ({}, True),
        ({"votes": 3, "calibration": "contextual"}, True),
        *(({knob: value}, False) for knob, value in [("demos", 2), ("order", "canonical")]),
        *(({knob: value}, False) for knob, value in [("prefix_cache", False), ("backbone", "b")]),
        ({"decoding": "generate"}, False),
    ],
)
def test_only_the_same_prefix_is_shared(knobs, shared):
    score = {"backbone": "a", **PromptScore.Knobs().model_dump()}
    action = {"backbone": "a", **Icl.Knobs().model_dump(), **knobs}
    assert (pass_name(PromptScore, score) == pass_name(Icl, action)) is shared


@pytest.mark.parametrize(
    ("knobs", "message"), [({"demos": 0}, "1 or more"), ({"order": "randm"}, "mean 'random'")]
)
def test_its_knobs_are_checked_as_those_of_icl(knobs, message):
    with pytest.raises(ValueError, match=message):
        PromptScore.Knobs(**knobs)
