"""Tiny random models of today's families, each held to transformers' own result."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from model_bench import QUERIES, SUPPORT, cost, load, prepare, run
from references import own_replies, whole_text_scores
from tiny_models import tiny_lm, tiny_multimodal

from carbonbench.backbones import registry
from carbonbench.backbones.spec import Runtime
from carbonbench.backbones.tuning.adapter_sites import roles
from carbonbench.core.store import Store
from carbonbench.metering.ledger import Ledger
from carbonbench.methods.adapter import Adapter
from carbonbench.methods.bitfit import BitFit
from carbonbench.methods.finetune import Finetune
from carbonbench.methods.ia3 import Ia3
from carbonbench.methods.icl import Icl
from carbonbench.methods.lora import Lora
from carbonbench.methods.prompt_score import PromptScore

# Every prompt below is longer than this.
WINDOW = {"sliding_window": 24, "head_dim": 8}
MIXED = WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}
LONGROPE = {
    "original_max_position_embeddings": 24,
    "rope_parameters": {
        "rope_type": "longrope",
        "rope_theta": 1e4,
        "original_max_position_embeddings": 24,
        "short_factor": [1.0] * 4,
        "long_factor": [4.0] * 4,
    },
}
# Each is narrower than the model, as today's experts are.
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    "head_dim": 8,
    **dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim"], 8),
    **dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads"], 2),
}
MAMBA = {"state_size": 4, "num_key_value_heads": "unset", "max_position_embeddings": "unset"}
FAMILIES = {
    "llama": ({}, "packed"),
    "qwen3": ({"head_dim": 8}, "packed"),
    "gemma3_text": (MIXED, "packed"),
    "gemma3": (MIXED, "packed"),
    "phi3": (LONGROPE, "packed"),
    "mistral": (WINDOW, "packed"),
    "qwen3_moe": (EXPERTS, "packed"),
    "gpt_oss": (MIXED | {"num_local_experts": 4, "num_experts_per_tok": 2}, "packed"),
    "qwen3_5_text": (DELTA_NET, "branched"),
    "mamba": (MAMBA, "branched"),
    "lfm2": ({"layer_types": ["conv", "full_attention"]}, "branched"),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    def build(name):
        builder = tiny_multimodal if name == "gemma3" else tiny_lm
        return builder(tmp_path_factory.mktemp(name), name, **FAMILIES[name][0])

    return {name: build(name) for name in FAMILIES}


@pytest.fixture(scope="module")
def dense_tokens(folders):
    backbone = load(folders["llama"])
    run(prepare(Icl, backbone))
    return cost(backbone, "tokens")


@pytest.mark.parametrize("name", FAMILIES)
def test_icl_gives_the_models_own_results_and_runs_the_prefix_once(name, folders, dense_tokens):
    backbone = load(folders[name])
    assert backbone.describe()["path"] == FAMILIES[name][1]

    scored = run(prepare(Icl, backbone))
    prompts, candidates = scored.artefacts["prompts"], scored.artefacts["candidates"]
    expected = whole_text_scores(folders[name], prompts, candidates)
    np.testing.assert_allclose(scored.scores, expected, atol=1e-3)
    assert cost(backbone, "tokens") <= 1.05 * dense_tokens
    assert cost(backbone, "flops") > 0

    backbone.ledger.reset()
    with backbone.ledger.phase("infer"):
        replies = backbone.generate(prompts, 4)
    assert replies == [text for text, _, _ in own_replies(backbone, prompts, 4)]
    assert cost(backbone, "tokens") <= 1.05 * dense_tokens


def test_a_hybrid_is_right_with_one_branch_a_pass_and_for_queries_that_leave_the_prefix(folders):
    backbone = load(folders["qwen3_5_text"], batch_tokens=1)
    backbone.max_tokens = 130  # the longer a query, the fewer demonstrations fit
    queries = [*QUERIES, QUERIES[1], "my card " * 20]
    predictions = run(prepare(Icl, backbone), queries=queries)
    record = predictions.artefacts
    assert len(set(record["dropped_by_query"])) > 1
    expected = whole_text_scores(folders["qwen3_5_text"], record["prompts"], record["candidates"])
    np.testing.assert_allclose(predictions.scores, expected, atol=1e-3)
    assert cost(backbone, "tokens") < 0.8 * cost(backbone, "tokens_stateless")


@pytest.mark.parametrize("name", ["gemma3", "qwen3_5_text"])
def test_the_prefix_pass_gives_each_demonstrations_loss(name, folders):
    backbone = load(folders[name])
    job = prepare(PromptScore, backbone)
    from_the_prefix = job.seen(job.adapt(SUPPORT, 0)).losses
    backbone.scorer.packed_tokens, backbone.branches = 0, False
    assert from_the_prefix == pytest.approx(job.seen(job.adapt(SUPPORT, 0)).losses, abs=1e-3)


def test_a_window_that_the_model_does_not_apply_is_not_applied_to_a_pack(tmp_path):
    backbone = load(tiny_lm(tmp_path, "llama", sliding_window=24))
    assert backbone.describe()["path"] == "packed up to 24 tokens, then branched"
    scored = run(prepare(Icl, backbone))
    expected = whole_text_scores(tmp_path, *map(scored.artefacts.get, ("prompts", "candidates")))
    np.testing.assert_allclose(scored.scores, expected, atol=1e-3)


def test_a_multimodal_checkpoint_keeps_only_its_language_model(folders):
    whole, text = (load(folders[name]).model for name in ("gemma3", "gemma3_text"))
    assert whole.num_parameters() == text.num_parameters()


@pytest.mark.parametrize("name", ["gemma3", "qwen3_moe", "gpt_oss", "qwen3_5_text"])
@pytest.mark.parametrize("method", [Lora, Adapter, Ia3, BitFit])
def test_tuning_starts_from_the_model_and_moves_each_part_of_each_block(name, method, folders):
    untouched = run(prepare(Icl, load(folders[name]), demos=0)).scores
    backbone = load(folders[name])
    tuning = prepare(method, backbone, steps=0, lr=0.01)
    np.testing.assert_allclose(run(tuning).scores, untouched, atol=1e-3)

    before = backbone.learned()
    tuning.knobs = tuning.knobs.model_copy(update={"steps": 2})
    losses = run(tuning).artefacts["losses"]
    assert losses[1] < losses[0]
    moved = [key for key, now in backbone.learned().items() if not np.array_equal(now, before[key])]
    mixer = "linear_attn" if name == "qwen3_5_text" else "self_attn"
    feed_forward = "experts" if name in ("qwen3_moe", "gpt_oss") else "mlp"
    for part in (f"0.{mixer}.", "1.self_attn.", f"{feed_forward}."):
        assert any(part in key for key in moved), part


def test_bitfit_gives_a_hybrid_a_bias_on_each_layer_and_leaves_its_step_sizes(folders):
    backbone = load(folders["qwen3_5_text"])
    run(prepare(BitFit, backbone, steps=1))
    linear = [m for m in backbone.model.model.modules() if isinstance(m, torch.nn.Linear)]
    assert cost(backbone, "params") == sum(layer.out_features for layer in linear)


def test_a_narrow_experts_last_layer_is_its_output(folders):
    fresh = load(folders["qwen3_moe"])
    fresh.trainable(lambda model: model.requires_grad_())
    outputs = roles(fresh.model).feed_forward_outputs
    assert len(outputs) == 2 * 4 and all(name.endswith("down_proj") for name in outputs)


def test_an_export_from_before_version_3_keeps_the_sites_that_it_has_weights_for(tmp_path):
    config = DELTA_NET | EXPERTS | {"shared_expert_intermediate_size": 8}
    spec = registry.resolve(str(tiny_lm(tmp_path, "qwen3_5_moe_text", **config)), Store(tmp_path))
    stored = replace(spec, capabilities=spec.capabilities | {"trainable": 2})
    backbone = registry.load(stored, Runtime(), Ledger())
    prepare(Adapter, backbone)
    trained = (name for name, weight in backbone.model.named_parameters() if weight.requires_grad)
    sites = {name.split(".", 3)[3].partition(".bottleneck")[0] for name in trained}
    shared = {"mlp.shared_expert.gate_proj", "mlp.shared_expert.up_proj"}
    assert sites == {"self_attn.o_proj", "linear_attn.in_proj_z", *shared}


@pytest.mark.parametrize(
    ("name", "config"),
    [("mamba", MAMBA), ("llama4_text", {"head_dim": 8, "intermediate_size_mlp": 64})],
)
def test_lora_passes_over_the_layers_that_peft_cannot_wrap(name, config, tmp_path):
    backbone = load(tiny_lm(tmp_path, name, **config))
    first, second = run(prepare(Lora, backbone, steps=2)).artefacts["losses"]
    assert second < first


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(("name", "resumes"), [("mamba", False), ("qwen3_5_text", True)])
def test_a_pass_that_forgets_the_state_is_noticed_at_any_precision(
    name, resumes, precision, folders
):
    assert load(folders[name], precision=precision).scorer.resumes is resumes


def test_granites_mixers_and_shared_layers_get_adapters(tmp_path):
    mixer = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 8, "num_local_experts": 0}
    config = {"layer_types": ["mamba", "attention"], "shared_intermediate_size": 8}
    found = roles(load(tiny_lm(tmp_path, "granitemoehybrid", **mixer, **config)).model)
    assert "model.layers.0.mamba.out_proj" in found.attention_outputs
    assert {name.split(".", 3)[3] for name in found.feed_forward_outputs} == {
        "shared_mlp.output_linear"
    }


def test_full_tuning_trains_the_experts_as_they_are_fused(folders):
    backbone = load(folders["qwen3_moe"])
    method, name = prepare(Finetune, backbone, steps=1), "model.layers.0.mlp.experts.down_proj"
    before = backbone.learned()[name]
    run(method)
    assert not np.array_equal(backbone.learned()[name], before)
