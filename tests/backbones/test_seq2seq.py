import numpy as np
import pytest
from model_bench import QUERIES, SUPPORT, cost, load, prepare, run
from references import torch_flops
from tiny_seq2seq import teacher_forced_scores, tiny_seq2seq

from carbonbench.core.errors import UserError
from carbonbench.families.prompts import Prompt, Template
from carbonbench.methods.icl import Icl

PROMPTS = [f"Text: {query} Label:" for query in QUERIES]
CANDIDATES = ["top up", "top up failed", "lost card", "Zebra crossing"]
PATHS = {"t5": "packed", "mt5": "packed", "bart": "padded"}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: tiny_seq2seq(tmp_path_factory.mktemp(name), name) for name in PATHS}


@pytest.mark.parametrize("name", PATHS)
def test_scores_equal_the_models_own_loss_on_every_path_and_pass_size(name, folders):
    expected = teacher_forced_scores(folders[name], PROMPTS, CANDIDATES)
    for batch_tokens in (None, 1, 50):
        backbone = load(folders[name], batch_tokens=batch_tokens)
        assert backbone.describe()["path"] == PATHS[name]
        np.testing.assert_allclose(backbone.score(PROMPTS, CANDIDATES), expected, atol=1e-3)
        backbone.packs = False
        np.testing.assert_allclose(backbone.score(PROMPTS, CANDIDATES), expected, atol=1e-3)


@pytest.mark.slow
def test_flan_t5_agrees_with_its_own_loss_and_answers_a_question():
    backbone = load("google/flan-t5-small")
    prompts, candidates = PROMPTS[::2], CANDIDATES[:2]
    expected = teacher_forced_scores(backbone.model.name_or_path, prompts, candidates)
    assert backbone.describe()["path"] == "packed"
    assert backbone.describe()["recipe"] == {"decoder_start_tokens": ["<pad>"], "max_tokens": 512}
    np.testing.assert_allclose(backbone.score(prompts, candidates), expected, atol=1e-3)
    assert backbone.generate(["Tom lives in Paris. Where does Tom live?"], 8) == ["Paris"]
    with pytest.raises(UserError, match="'猫' and '犬' have the same tokens"):
        backbone.score(prompts, ["猫", "犬"])


@pytest.mark.parametrize("name", ["t5", "bart"])
def test_a_prompt_is_encoded_and_projected_once_however_many_labels(name, folders):
    backbone = load(folders[name])
    layers = dict(backbone.model.named_modules())
    keys = "decoder.block.0.layer.1.EncDecAttention.k", "model.decoder.layers.0.encoder_attn.k_proj"
    rows = []
    for layer in (backbone.model.get_encoder().embed_tokens, layers[keys[name == "bart"]]):
        layer.register_forward_hook(lambda *call: rows.append(call[2][..., 0].numel()))
    backbone.score(PROMPTS[:1], CANDIDATES)
    assert rows == [len(backbone.tokenizer.encode(PROMPTS[0]))] * 2


def test_tokens_are_each_prompt_once_and_each_labels_own(folders):
    backbone = load(folders["t5"])
    artefacts = run(prepare(Icl, backbone)).artefacts
    prompts, labels = (
        sum(len(backbone.tokenizer.encode(text)) for text in artefacts[part])
        for part in ("prompts", "candidates")
    )
    expected = prompts + len(QUERIES) * labels
    assert cost(backbone, "tokens") == cost(backbone, "tokens_stateless") == expected


@pytest.mark.parametrize("name", ["t5", "bart"])
def test_flops_are_within_5_percent_of_torchs_counter(name, folders, monkeypatch):
    monkeypatch.setattr(
        "carbonbench.backbones.neural.pretrained.use_fastest_linears", lambda _: "torch"
    )
    backbone = load(folders[name])
    method = prepare(Icl, backbone)
    counted = torch_flops(backbone, lambda: run(method))
    assert backbone.describe()["flop_estimator"] == "analytic"
    assert cost(backbone, "flops") == pytest.approx(counted, rel=0.05)


def test_relative_positions_let_a_query_alone_pass_the_declared_length(folders):
    backbone = load(folders["t5"])
    backbone.max_tokens = 60
    examples = [(text, "lost card") for text in SUPPORT.inputs]
    primed = backbone.prime(Prompt(Template("{input}"), examples, CANDIDATES))
    answers = backbone.answer(primed, ["my card", "my card " * 50])
    lengths = [len(backbone.tokenizer.encode(text)) for text in answers.prompts]
    assert 0 < answers.dropped[0] < answers.dropped[1] == len(examples)
    assert lengths[0] <= 60 < lengths[1]
    with pytest.raises(UserError, match="reads 2,048"):
        backbone.answer(primed, ["my card " * 1100])
    with pytest.raises(UserError, match="reads 512"):
        load(folders["bart"]).score(["my card " * 300], CANDIDATES)
