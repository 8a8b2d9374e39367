from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from model_bench import QUERIES, SUPPORT, cost, load, prepare, run
from references import torch_flops
from tiny_models import tiny_encoder, tiny_lm
from tiny_seq2seq import tiny_seq2seq

from carbonbench.core.errors import UserError
from carbonbench.core.types import Support
from carbonbench.families.registry import FAMILIES
from carbonbench.methods.common.tuning import Rates, TuningMethod
from carbonbench.methods.finetune import Finetune
from carbonbench.methods.icl import Icl
from carbonbench.methods.lora import Lora

OTHER_SUPPORT = replace(SUPPORT, labels=[2, 1, 0, 2, 1, 0])
TEXTS = ["my card", "the dog lay down", "exchange rate for euros"]
SUPPORTS = {
    "classification": SUPPORT,
    "generation": Support(TEXTS, [["lost"], ["by the door"], ["the fee"]], []),
    "tagging": Support(
        TEXTS, [["O", "B-top"], ["O"] * 4, ["B-fee", "I-fee", "O", "O"]], ["top", "fee"]
    ),
    "regression": Support(TEXTS, [1.0, 5.0, 3.0], [], range=(1.0, 5.0)),
    "decision": Support(TEXTS, [[0, 1.0], [1, 0.0], [1, 1.0]], ["card", "rate"]),
}
MODELS = {
    "llama": {},
    "llama-chat": {"chat": True},
    "gpt2": {},
    "bloom": {},
    "t5": None,
    "bart": None,
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    def build(name, config):
        folder, architecture = tmp_path_factory.mktemp(name), name.split("-")[0]
        if config is None:
            return tiny_seq2seq(folder, architecture)
        return tiny_lm(folder, architecture, **config)

    return {name: build(name, config) for name, config in MODELS.items()}


def on_family(family, method_class, backbone, **knobs):
    method = prepare(method_class, backbone, template=FAMILIES[family].template, **knobs)
    method.context = replace(method.context, family=FAMILIES[family])
    return method


def support_loss(method, support=OTHER_SUPPORT):
    scores = run(method, support, support.inputs).scores
    return -np.mean([row[label] for row, label in zip(scores, support.labels, strict=True)])


@pytest.mark.parametrize("name", ["llama-chat", "t5"])
def test_zero_steps_equal_icl_without_demonstrations(name, folders):
    for family, support in SUPPORTS.items():
        plain, tuned = load(folders[name]), load(folders[name])
        expected = run(on_family(family, Icl, plain, demos=0, max_tokens=4), support)
        got = run(on_family(family, Lora, tuned, steps=0, max_tokens=4), support)
        assert (got.labels, got.scores) == (expected.labels, expected.scores)
        assert got.artefacts["prompts"] == expected.artefacts["prompts"]
        assert cost(tuned, "tokens") == cost(plain, "tokens")
        assert cost(tuned, "params") == cost(tuned, "backward_passes") == 0


@pytest.mark.parametrize("name", ["llama-chat", "gpt2", "bloom", "t5", "bart"])
def test_every_adapter_moves_the_loss_falls_and_nothing_survives(name, folders):
    backbone = load(folders[name])
    pretrained = {weight: weight.clone() for weight in backbone.model.parameters()}
    method = prepare(Lora, backbone, steps=0)
    before = support_loss(method)
    drawn = [weight.clone() for weight in method.tuner.weights]
    method.knobs = Lora.Knobs(steps=4, lr=0.01)
    first = run(method)

    assert support_loss(method) < before - 1
    assert not any(map(torch.equal, drawn, method.tuner.weights))
    assert run(method) == first
    assert all(torch.equal(weight, copy) for weight, copy in pretrained.items())


@pytest.mark.parametrize("name", ["llama", "llama-chat", "t5"])
def test_a_tuned_model_writes_its_supports_answers_and_stops(name, folders):
    method = on_family("generation", Lora, load(folders[name]), steps=50, lr=0.01)
    predictions = run(method, SUPPORTS["generation"], TEXTS)
    assert predictions.labels == ["lost", "by the door", "the fee"]
    assert predictions.artefacts["cut_off_replies"] == 0


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_packed_training_equals_training_on_each_example_alone(name, folders):
    packed, alone = load(folders[name]), load(folders[name], batch_tokens=1)
    if name == "t5":
        alone.packs = False
    else:
        alone.scorer.packed_tokens = 0
    got, expected = (run(prepare(Lora, model, steps=3, lr=1e-3)) for model in (packed, alone))
    np.testing.assert_allclose(got.scores, expected.scores, atol=2e-3)
    assert cost(packed, "backward_passes") < cost(alone, "backward_passes")
    adapt = [model.ledger.read() for model in (packed, alone)]
    assert adapt[0]["tokens_stateless_adapt"] == adapt[1]["tokens_adapt"]


@pytest.mark.parametrize(
    ("adds", "chat", "starts"), [("", False, 0), ("<s> $A </s>", False, 1), ("<s> $A", True, 1)]
)
@pytest.mark.parametrize("packed", [True, False])
def test_training_sends_the_start_token_exactly_as_asked(adds, chat, starts, packed, tmp_path):
    backbone = load(tiny_lm(tmp_path, adds=adds, chat=chat))
    backbone.scorer.packed_tokens *= packed
    sent = []
    backbone.model.get_input_embeddings().register_forward_pre_hook(
        lambda _, inputs: sent.append(inputs[0][0].tolist()) if torch.is_grad_enabled() else None
    )
    run(prepare(Lora, backbone, steps=1))
    assert len(sent) == (1 if packed else len(SUPPORT.inputs))
    assert {(ids.count(0), ids[0] == 0) for ids in sent} == {(starts, bool(starts))}
    assert chat or not any(2 in ids for ids in sent)


@pytest.mark.parametrize(
    ("name", "method"),
    # test_tuning_methods.py checks Finetune on llama and t5.
    [*product(["llama", "t5"], [Lora]), *product(["bloom", "bart"], [Lora, Finetune])],
)
def test_backward_flops_are_within_5_percent_of_torchs_counter(name, method, folders, monkeypatch):
    monkeypatch.setattr(
        "carbonbench.backbones.neural.pretrained.use_fastest_linears", lambda _: "torch"
    )
    backbone = load(folders[name])
    prepared = prepare(method, backbone, steps=2)
    counted = torch_flops(backbone, lambda: run(prepared, queries=QUERIES[:1]))
    assert cost(backbone, "flops") == pytest.approx(counted, rel=0.05)


@pytest.mark.parametrize("name", ["llama", "t5"])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_learns_too(name, precision, folders):
    method = prepare(Lora, load(folders[name], precision=precision), steps=0)
    before = support_loss(method)
    method.knobs = Lora.Knobs(steps=4, lr=0.01)
    assert support_loss(method) < before - 1


def test_the_default_rate_goes_by_the_kind_of_backbone(folders, tmp_path):
    class Rated(Lora):
        rates = Rates(text_encoder=2e-3, causal_lm=3e-3, seq2seq_lm=4e-3)

    rates = {tiny_encoder(tmp_path): 2e-3, folders["llama"]: 3e-3, folders["t5"]: 4e-3}
    for folder, rate in rates.items():
        method = prepare(Rated, load(folder), steps=1)
        by_default = run(method)
        assert by_default.artefacts["lr"] == rate
        method.knobs = Lora.Knobs(steps=1, lr=rate)
        assert run(method) == by_default
        method.knobs = Lora.Knobs(steps=1, lr=2 * rate)
        assert run(method).scores != by_default.scores


def test_a_log_without_a_reward_trains_nothing(folders):
    backbone = load(folders["llama"])
    unrewarded = replace(SUPPORTS["decision"], labels=[[0, 0.0], [1, 0.0], [1, 0.0]])
    assert len(run(on_family("decision", Lora, backbone), unrewarded).labels) == len(QUERIES)
    assert cost(backbone, "backward_passes") == 0


def test_a_support_example_that_cannot_fit_is_an_error(folders):
    support = replace(SUPPORT, inputs=["my card " * 2000, *SUPPORT.inputs[1:]])
    with pytest.raises(UserError, match=r"The support example 'my card .*reads 2,048"):
        run(prepare(Lora, load(folders["llama"])), support)


def test_weights_that_never_reach_the_output_are_an_error(folders):
    class Unused(TuningMethod):
        def inject(self, model):
            model.unused = torch.nn.Linear(2, 2)

    with pytest.raises(UserError, match="nothing to train"):
        run(prepare(Unused, load(folders["llama"])))
