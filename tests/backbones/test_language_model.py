import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from model_bench import QUERIES, SUPPORT, cost, load, prepare, run
from references import counted, torch_flops, whole_text_scores
from tiny_models import tiny_lm

from carbonbench.backbones.language.token_tree import Tree
from carbonbench.core.errors import UserError
from carbonbench.methods.icl import Icl

SMOLLM = "HuggingFaceTB/SmolLM2-135M"
PROMPTS = [f"Text: {SUPPORT.inputs[2]}\nLabel: lost card\nText: {q}\nLabel:" for q in QUERIES]
CANDIDATES = [" top up", " top up failed", " lost card", " card", " Zebra crossing"]
MAMBA = {"state_size": 4, "num_key_value_heads": "unset", "max_position_embeddings": "unset"}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "original_max_position_embeddings": 48,
    "short_factor": [1.0] * 4,
    "long_factor": [4.0] * 4,
}
ARCHITECTURES = {
    "llama": ({}, "packed"),
    "llama-sentencepiece": ({"tokens": "sentencepiece", "adds": "<s> $A"}, "packed"),
    "gpt2": ({}, "packed"),
    "gpt_neox": ({}, "packed"),
    "opt": ({"ffn_dim": 64, "word_embed_proj_dim": 16}, "packed"),
    "mixtral": ({"num_local_experts": 2}, "packed"),
    "gemma2": ({"head_dim": 8, "sliding_window": 48, "final_logit_softcapping": 2.0}, "packed"),
    "mistral": ({"sliding_window": 48}, "packed"),
    "mistral-narrow": ({"sliding_window": 4}, "packed"),
    "phi3": ({"rope_parameters": LONGROPE, "original_max_position_embeddings": 48}, "packed"),
    "bloom": ({}, "branched"),
    "mamba": (MAMBA, "branched"),
    "lfm2": ({"layer_types": ["conv", "full_attention"]}, "branched"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_lm(tmp_path_factory.mktemp("lm"))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_scores_equal_the_models_own_on_each_whole_text(name, tmp_path):
    config, path = ARCHITECTURES[name]
    folder = tiny_lm(tmp_path, name.split("-")[0], **config)
    backbone = load(folder)
    lengths = [backbone.format.question(p, CANDIDATES, False).length for p in PROMPTS]
    if 48 in config.values():
        assert min(lengths) <= 48 < max(lengths)
    expected = whole_text_scores(folder, PROMPTS, CANDIDATES)

    assert backbone.describe()["path"] == path
    np.testing.assert_allclose(backbone.score(PROMPTS, CANDIDATES), expected, atol=1e-3)
    backbone.scorer.packed_tokens = 0
    for backbone.branches in (True, False):
        np.testing.assert_allclose(backbone.score(PROMPTS, CANDIDATES), expected, atol=1e-3)


@pytest.fixture(scope="module")
def smollm():
    return load(SMOLLM)


def test_labels_that_are_prefixes_of_each_other_can_both_win(smollm):
    support = replace(
        SUPPORT,
        inputs=["top up", "top up failed"] * 3,
        labels=[0, 1] * 3,
        classes=["top_up", "top_up_failed"],
    )
    method = prepare(Icl, smollm)
    assert run(method, support, ["top up", "top up failed"]).labels == [0, 1]


@pytest.mark.parametrize(
    "name", [SMOLLM, pytest.param("distilbert/distilgpt2", marks=pytest.mark.slow)]
)
def test_real_models_agree_on_every_path(name, smollm, monkeypatch):
    backbone = smollm if name == SMOLLM else load(name)
    prompts, candidates = PROMPTS[::2], CANDIDATES[:3]
    expected = whole_text_scores(backbone.model.name_or_path, prompts, candidates)

    assert backbone.describe()["path"] == "packed"
    np.testing.assert_allclose(backbone.score(prompts, candidates), expected, atol=1e-3)
    monkeypatch.setattr(backbone.scorer, "packed_tokens", 0)
    np.testing.assert_allclose(backbone.score(prompts, candidates), expected, atol=1e-3)


@pytest.mark.parametrize("batch_tokens", [1, 7, 40])
def test_the_size_of_a_pass_changes_no_score(folder, batch_tokens):
    whole, split = load(folder), load(folder, batch_tokens=batch_tokens)
    expected = run(prepare(Icl, whole)).scores
    np.testing.assert_allclose(run(prepare(Icl, split)).scores, expected, atol=1e-3)
    assert cost(split, "forward_passes") > cost(whole, "forward_passes")


def test_a_tokenizer_that_pads_on_the_left_changes_no_score(folder, tmp_path):
    settings = shutil.copytree(folder, tmp_path / "left") / "tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"padding_side": "left"}))
    backbone, expected = load(settings.parent), whole_text_scores(folder, PROMPTS, CANDIDATES)
    np.testing.assert_allclose(backbone.score(PROMPTS, CANDIDATES), expected, atol=1e-3)
    backbone.scorer.packed_tokens = 0
    np.testing.assert_allclose(backbone.score(PROMPTS, CANDIDATES), expected, atol=1e-3)


def test_the_start_up_check_catches_a_model_that_only_claims_to_take_a_mask(folder, monkeypatch):
    from transformers import LlamaModel

    forward = LlamaModel.forward
    monkeypatch.setattr(
        LlamaModel, "forward", lambda self, position_ids=None, **rest: forward(self, **rest)
    )
    backbone = load(folder)
    assert backbone.takes_any_mask
    assert backbone.describe()["path"] == "branched"


@pytest.mark.parametrize("tokens", ["bpe", "sentencepiece"])
def test_a_token_that_spans_the_join_belongs_to_the_label(tokens, tmp_path):
    backbone = load(tiny_lm(tmp_path, tokens=tokens))
    encode = backbone.tokenizer.encode
    prompt, candidates = "I lost my ", ["card", "Q"]
    assert len(encode(prompt + "card")) == len(encode(prompt))

    question = backbone.format.question(prompt, candidates, False)
    assert question.context == encode("I lost my")
    assert [question.context + ids for ids in question.continuations] == [
        encode(prompt + candidate) for candidate in candidates
    ]
    np.testing.assert_allclose(
        backbone.score([prompt], candidates), backbone.score(["I lost my"], [" card", " Q"])
    )


@pytest.mark.parametrize(
    ("adds", "chat", "starts"),
    [
        ("", False, 0),
        ("<s> $A", False, 1),
        ("<s> $A </s>", False, 1),
        ("", True, 1),
        ("<s> $A", True, 1),
    ],
)
@pytest.mark.parametrize("packed", [True, False])
def test_the_start_token_is_sent_exactly_as_asked(adds, chat, starts, packed, tmp_path):
    backbone = load(tiny_lm(tmp_path, adds=adds, chat=chat))
    backbone.scorer.packed_tokens *= packed
    sent = []
    backbone.model.get_input_embeddings().register_forward_pre_hook(
        lambda _, inputs: sent.append(inputs[0][0].tolist())
    )
    run(prepare(Icl, backbone, calibration="contextual"))
    # After a cached prefix, neither a query nor a content-free input has a start of its own.
    whole, continued = (sent[:1], sent[1:]) if packed else (sent, [])
    assert all(ids.count(0) == starts and (ids[0] == 0) == bool(starts) for ids in whole)
    assert len(sent) > 2 and not any(0 in ids for ids in continued)
    if not chat:
        assert not any(2 in ids for ids in sent)


def test_labels_that_begin_alike_share_their_nodes():
    tree = Tree.grow([1, 2, 3, 4], [[5, 6, 7], [5, 6, 8], [5, 9, 7], [9]], prefix=[1, 2, 0])
    assert (tree.cached, tree.tokens, tree.positions) == (2, [3, 4, 5, 6, 9], [2, 3, 4, 5, 5])
    assert tree.ancestry()[4].tolist() == [True, True, True, False, True]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_logits_are_fp32_at_half_precision(precision, tmp_path):
    folder = tiny_lm(tmp_path, tie_word_embeddings=True)
    backbone = load(folder, precision=precision)
    seen = []
    backbone.model.lm_head.register_forward_hook(lambda *call: seen.append(call[2].dtype))
    scores = backbone.score(PROMPTS, CANDIDATES)

    assert seen == [torch.float32]
    assert backbone.model.get_input_embeddings().weight.dtype == backbone.dtype != torch.float32
    assert backbone.describe()["path"] == "packed"
    np.testing.assert_allclose(scores, load(folder).score(PROMPTS, CANDIDATES), rtol=0.03)


def test_the_output_layer_runs_only_on_rows_that_are_read(folder):
    backbone = load(folder)
    rows = []
    backbone.model.lm_head.register_forward_hook(lambda *call: rows.append(call[2].shape[1]))
    backbone.score(PROMPTS, [" card", " lost"])
    assert rows == [len(PROMPTS)]


@pytest.mark.parametrize("name", ["llama", "gpt2", "opt", "bloom"])
@pytest.mark.parametrize("prefix_cache", [True, False])
def test_flops_are_within_5_percent_of_torchs_counter(name, prefix_cache, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "carbonbench.backbones.neural.pretrained.use_fastest_linears", lambda _: "torch"
    )
    backbone = load(tiny_lm(tmp_path, name, **ARCHITECTURES[name][0]))
    method = prepare(Icl, backbone, prefix_cache=prefix_cache)
    expected = torch_flops(backbone, lambda: run(method))
    assert cost(backbone, "flops") == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("prefix_cache", [True, False])
def test_attention_in_blocks_is_right_and_billed_as_it_runs(prefix_cache, folder, monkeypatch):
    monkeypatch.setattr("carbonbench.backbones.language.block_attention.BLOCK_ROWS", 3)
    monkeypatch.setattr("carbonbench.backbones.language.scoring.PREFIX_TOKENS", {"cpu": 50})
    backbone = load(folder)
    method = prepare(Icl, backbone, prefix_cache=prefix_cache)
    scores, in_blocks = run(method).scores, cost(backbone, "flops")
    assert in_blocks == counted(lambda: run(method))

    backbone.model.set_attn_implementation("eager")
    np.testing.assert_allclose(run(method).scores, scores, atol=1e-4)
    assert in_blocks < 0.95 * cost(backbone, "flops")


@pytest.mark.parametrize(("name", "most"), [("llama", 2), ("gemma2", 4)])
def test_logits_come_a_few_rows_at_a_time_unless_the_model_caps_them(
    name, most, tmp_path, monkeypatch
):
    monkeypatch.setattr("carbonbench.backbones.language.read_out.HELD_LOGITS", {"cpu": 0})
    monkeypatch.setattr("carbonbench.backbones.language.read_out.LEAST_ROWS", 2)
    backbone, rows = load(tiny_lm(tmp_path, name, **ARCHITECTURES[name][0])), []
    backbone.model.lm_head.register_forward_hook(lambda *call: rows.append(call[2].shape[-2]))
    asked = ["Label:"], [" top up", " top up failed", " lost card"]
    expected = whole_text_scores(tmp_path, *asked)
    np.testing.assert_allclose(backbone.score(*asked), expected, atol=1e-3)
    assert (max(rows), sum(rows)) == (most, 4)


def test_the_last_mlp_runs_only_on_rows_that_are_read(folder):
    backbone = load(folder)
    rows = []
    last = backbone.model.model.layers[-1].mlp.down_proj
    last.register_forward_hook(lambda *call: rows.append(call[2].shape[1]))
    backbone.score(PROMPTS, [" card", " lost"])
    assert rows == [1, len(PROMPTS)]  # the prefix, then the pack


@pytest.mark.parametrize("name", ["mamba", "mixtral"])
def test_flops_are_counted_by_torch_without_a_formula(name, tmp_path):
    backbone = load(tiny_lm(tmp_path, name, **ARCHITECTURES[name][0]))
    run(prepare(Icl, backbone, demos=0), queries=QUERIES[:1])
    assert cost(backbone, "flops") > 0
    assert cost(backbone, "tokens") > 0
    assert backbone.describe()["flop_estimator"] == "torch counter"


def test_score_refuses_what_it_cannot_score(folder):
    backbone = load(folder)
    with pytest.raises(TypeError, match="list of one or more strings"):
        backbone.score("One prompt", CANDIDATES)
    with pytest.raises(UserError, match="no token to continue"):
        backbone.score([""], CANDIDATES)
    with pytest.raises(UserError, match="has no tokens"):
        backbone.score(PROMPTS, [" card", ""])
    with pytest.raises(UserError, match="reads 2,048"):
        backbone.score(["my card " * 2000], CANDIDATES)
