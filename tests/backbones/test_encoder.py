import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from model_bench import QUERIES, SUPPORT, cost, load, prepare, run
from references import mean_embeddings
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import (
    Dense,
    Normalize,
    Pooling,
    Transformer,
)
from tiny_models import tiny_encoder, tiny_lm

from carbonbench.backbones import registry
from carbonbench.backbones.encoders.text_encoder import cheapest_rows
from carbonbench.backbones.neural.kernels import use_onednn
from carbonbench.backbones.spec import Runtime
from carbonbench.core.errors import UserError
from carbonbench.core.store import Store
from carbonbench.metering.ledger import Ledger
from carbonbench.methods.simpleshot import SimpleShot

TEXTS = SUPPORT.inputs + QUERIES
ARCHITECTURES = {
    "bert": ({}, "packed"),
    "roberta": ({}, "packed"),
    "distilbert": ({"hidden_dim": 64}, "packed"),
    "albert": ({"embedding_size": 16}, "packed"),
    "mpnet": ({}, "padded"),
    "modernbert": ({"local_attention": 8, "cls_token_id": 0, "sep_token_id": 2}, "padded"),
    "deberta-v2": ({"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}, "padded"),
    "convbert": ({"embedding_size": 32}, "single"),  # its convolutions read the padding
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_embeddings_equal_the_models_own_on_each_text_alone(name, tmp_path):
    config, fastest = ARCHITECTURES[name]
    backbone = load(tiny_encoder(tmp_path, name, **config))
    expected = mean_embeddings(tmp_path, TEXTS)

    assert backbone.describe()["path"] == fastest
    paths = ["packed", "padded", "single"]
    for backbone.path in paths[paths.index(fastest) :]:
        np.testing.assert_allclose(backbone.embed(TEXTS), expected, atol=1e-5)


@pytest.mark.parametrize("lengths", [[5], [200, 10, 10, 12], [*range(8, 30), 9, 9, 61], [7] * 99])
def test_a_pack_holds_each_text_once_and_wastes_little(lengths):
    rows = cheapest_rows(lengths, most_rows=16)
    width = max(sum(lengths[at] for at in row) for row in rows)
    assert sorted(at for row in rows for at in row) == list(range(len(lengths)))
    assert len(rows) * width <= 1.05 * sum(lengths)
    assert width <= max(80, 1.2 * max(lengths))


def test_inputs_are_prepared_a_few_at_a_time(folder, monkeypatch):
    backbone, sizes = load(folder), []
    expected, prepare = backbone.embed(TEXTS), backbone.prepare
    monkeypatch.setattr(backbone, "prepare", lambda part: sizes.append(len(part)) or prepare(part))
    backbone.prepared_at_once = 4
    np.testing.assert_allclose(backbone.embed(TEXTS), expected, atol=1e-6)
    assert sizes == [4, 4, 1]


def test_the_encoder_half_of_t5_is_a_text_encoder(folder, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.save_pretrained(tmp_path)
    sizes = {"d_model": 16, "d_kv": 4, "d_ff": 32, "num_layers": 1, "num_heads": 4}
    config = transformers.T5Config(vocab_size=len(tokenizer), **sizes)
    transformers.T5EncoderModel(config).save_pretrained(tmp_path)
    expected = mean_embeddings(tmp_path, TEXTS, transformers.T5EncoderModel)
    np.testing.assert_allclose(load(tmp_path).embed(TEXTS), expected, atol=1e-5)


def test_minilm_equals_sentence_transformers_on_every_path():
    backbone = load("sentence-transformers/all-MiniLM-L6-v2")
    texts = [*TEXTS[:4], "My card is late. " * 80]
    expected = SentenceTransformer(backbone.model.name_or_path, device="cpu").encode(texts)

    assert (backbone.path, backbone.max_tokens) == ("packed", 256)
    for backbone.path in ("packed", "padded", "single"):
        np.testing.assert_allclose(backbone.embed(texts), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("modes", "dense", "prefix", "pool_prefix"),
    [
        ("cls", {}, None, True),
        ("mean", None, "query: ", True),
        ("lasttoken", {"activation_function": None, "bias": False}, None, True),
        (("max", "mean_sqrt_len_tokens"), {"use_residual": True}, None, True),
        (("weightedmean", "cls", "mean"), None, "query: ", False),
    ],
)
def test_a_declared_recipe_is_followed(modes, dense, prefix, pool_prefix, folder, tmp_path):
    pooling = Pooling(32, modes, include_prompt=pool_prefix)
    modules = [Transformer(str(folder), max_seq_length=24), pooling]
    if dense is not None:
        modules += [Normalize(), Dense(pooling.get_embedding_dimension(), 8, **dense)]
    prompts = {"prompts": {"query": prefix}, "default_prompt_name": "query"} if prefix else {}
    SentenceTransformer(modules=modules, device="cpu", **prompts).save(
        str(tmp_path), create_model_card=False
    )
    reference = SentenceTransformer(str(tmp_path), device="cpu")
    expected = reference.encode(TEXTS, normalize_embeddings=True)
    np.testing.assert_allclose(load(tmp_path).embed(TEXTS), expected, atol=1e-5)


def saved_with(source, folder, prefix=None, truncate_dim=None, **module):
    modules = [Transformer(str(source), **module), Pooling(32, "lasttoken")]
    prompts = {"prompts": {"query": prefix}, "default_prompt_name": "query"} if prefix else {}
    model = SentenceTransformer(modules=modules, device="cpu", truncate_dim=truncate_dim, **prompts)
    model.save(str(folder), create_model_card=False)
    return folder


@pytest.mark.parametrize(
    ("chat", "settings"),
    [
        (False, {"truncate_dim": 8}),
        (False, {"processing_kwargs": {"text": {"max_length": 6}}}),
        (True, {"max_seq_length": 30}),
        (
            True,
            {
                "prefix": "Find its topic.",
                "processing_kwargs": {"chat_template": {"add_generation_prompt": True}},
            },
        ),
    ],
)
def test_newer_parts_of_a_recipe_are_followed(chat, settings, tmp_path):
    saved = saved_with(tiny_lm(tmp_path / "lm", chat=chat), tmp_path / "saved", **settings)
    expected = SentenceTransformer(str(saved), device="cpu").encode(TEXTS, batch_size=1)
    backbone = load(saved)
    assert bool(backbone.recipe.message) is chat
    np.testing.assert_allclose(backbone.embed(TEXTS, unit=False), expected, atol=1e-5)


def test_an_export_from_before_those_parts_were_followed_keeps_its_vectors(folder, tmp_path):
    spec = registry.resolve(str(saved_with(folder, tmp_path, truncate_dim=8)), Store(tmp_path))
    stored = replace(spec, capabilities=spec.capabilities | {"embed": 2})
    assert registry.load(stored, Runtime(), Ledger()).embed(TEXTS).shape == (len(TEXTS), 32)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"processing_kwargs": {"text": {"padding": "max_length"}}}, "processing_kwargs.text.pad"),
        ({"processing_kwargs": {"common": {"add_special_tokens": False}}}, "add_special_tokens"),
        ({"modality_config": {"text": {"method": "get_text_features"}}}, "modality_config.text"),
        ({"transformer_task": "fill-mask"}, "transformer_task"),
        ({"config_args": {"is_causal": False}}, "config_args"),
    ],
)
def test_any_other_setting_is_refused_by_name(settings, named, folder, tmp_path):
    path = saved_with(folder, tmp_path) / "sentence_bert_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    with pytest.raises(UserError, match=named):
        registry.resolve(str(tmp_path), Store(tmp_path))


@pytest.mark.parametrize(("name", "limit"), [("bert", 40), ("roberta", 38)])
def test_long_inputs_are_cut_at_the_models_limit_and_counted(name, limit, tmp_path, caplog):
    backbone = load(tiny_encoder(tmp_path, name, max_position_embeddings=40))
    method = prepare(SimpleShot, backbone)

    run(method, queries=["my card " * 50])
    assert method.backbone.notes() == {"truncated_inputs": 1}
    assert backbone.ledger.read()["tokens_infer"] == limit
    assert f"first {limit} tokens" in caplog.text
    run(method, queries=["my card"])
    assert method.backbone.notes() == {"truncated_inputs": 0}


def test_padding_costs_flops_but_no_tokens(folder):
    backbone = load(folder)
    method = prepare(SimpleShot, backbone)
    tokens = sum(len(backbone.tokenizer.encode(text)) for text in TEXTS)
    flops = {}
    for backbone.path in ("packed", "padded", "single"):
        run(method)
        assert cost(backbone, "tokens") == cost(backbone, "tokens_stateless") == tokens
        flops[backbone.path] = cost(backbone, "flops")
    assert flops["padded"] > flops["single"]
    assert cost(backbone, "forward_passes") == len(TEXTS)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_keeps_the_packed_path(folder, precision):
    backbone = load(folder, precision=precision)
    embeddings = backbone.embed(TEXTS)
    assert (backbone.path, embeddings.dtype) == ("packed", np.float32)
    np.testing.assert_allclose(embeddings, mean_embeddings(folder, TEXTS), atol=0.02)


def test_missing_or_damaged_weights_are_refused(tmp_path):
    file = tiny_encoder(tmp_path) / "model.safetensors"
    weights = load_file(file)
    del weights["encoder.layer.1.output.dense.weight"]
    save_file(weights, file)
    with pytest.raises(UserError, match=r"lacks the weights encoder\.layer\.1\.output"):
        load(tmp_path)
    file.write_bytes(b"not weights")
    with pytest.raises(UserError, match="cannot be loaded"):
        load(tmp_path)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN here")
@pytest.mark.parametrize("packed_up_to", [0, 10**9])
@pytest.mark.parametrize("name", ["bert", "gpt2"])
def test_onednn_gives_torchs_outputs_and_gradients(name, packed_up_to, tmp_path, monkeypatch):
    monkeypatch.setattr("carbonbench.backbones.neural.kernels.MAX_PACKED_PARAMETERS", packed_up_to)
    model = transformers.AutoModel.from_pretrained(tiny_encoder(tmp_path, name))
    model.requires_grad_(False)
    inputs, direction = torch.randn(2, 2, 5, 32, generator=torch.Generator().manual_seed(0))

    def outputs_and_gradients():
        outputs = model(inputs_embeds=inputs.requires_grad_()).last_hidden_state
        return outputs, torch.autograd.grad((outputs * direction).sum(), inputs)

    expected = outputs_and_gradients()
    use_onednn(model)
    torch.testing.assert_close(outputs_and_gradients(), expected, atol=1e-4, rtol=1e-4)
