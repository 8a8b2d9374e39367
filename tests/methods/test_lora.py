from dataclasses import replace

import numpy as np
import pytest
import torch
from model_bench import QUERIES, SUPPORT, cost, load, prepare, run
from references import torch_flops
from tiny_models import tiny_encoder

from carbonbench.core.errors import UserError
from carbonbench.methods.common.tuning import TuningMethod
from carbonbench.methods.finetune import Finetune
from carbonbench.methods.lora import Lora
from carbonbench.methods.simpleshot import SimpleShot

OTHER_SUPPORT = replace(SUPPORT, labels=[2, 1, 0, 2, 1, 0])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_encoder(tmp_path_factory.mktemp("encoder"))


def weights(backbone, keep=lambda name: True):
    return {name: w.clone() for name, w in backbone.model.named_parameters() if keep(name)}


def test_zero_steps_equal_simpleshot(folder):
    plain, tuned = load(folder), load(folder)
    expected, got = run(prepare(SimpleShot, plain)), run(prepare(Lora, tuned, steps=0))
    np.testing.assert_allclose(got.scores, expected.scores, atol=1e-6)
    assert got.labels == expected.labels
    assert cost(tuned, "params") == cost(tuned, "backward_passes") == 0
    assert cost(tuned, "tokens") == cost(plain, "tokens")


@pytest.mark.parametrize(
    ("name", "config", "layers"),
    [
        ("bert", {}, 12),
        ("mpnet", {}, 12),
        ("albert", {"embedding_size": 16}, 6),
        ("modernbert", {"cls_token_id": 0, "sep_token_id": 2}, 8),
    ],
)
def test_every_adapter_of_any_architecture_moves(name, config, layers, tmp_path):
    backbone = load(tiny_encoder(tmp_path, name, **config))
    method = prepare(Lora, backbone, steps=0)
    run(method)
    before = weights(backbone, lambda name: "lora_" in name)
    method.knobs = Lora.Knobs(steps=2)
    run(method)
    after = weights(backbone)
    assert len(before) == 2 * layers
    assert not any(torch.equal(weight, after[name]) for name, weight in before.items())


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_training_fits_the_support(folder, precision):
    def fitted(steps):
        method = prepare(Lora, load(folder, precision=precision), steps=steps, lr=0.01)
        scores = torch.tensor(run(method, OTHER_SUPPORT, SUPPORT.inputs).scores)
        return torch.nn.functional.cross_entropy(10 * scores, torch.tensor(OTHER_SUPPORT.labels))

    assert fitted(10) < fitted(0) / 2


def test_nothing_survives_an_episode_even_a_failed_one(folder):
    backbone = load(folder)
    pretrained = {weight: weight.clone() for weight in backbone.model.parameters()}
    method = prepare(Lora, backbone, steps=2)
    first = run(method)
    run(method, OTHER_SUPPORT, seed=5)

    def fail(_):
        raise MemoryError

    # The first layer's gradient comes last, so the others are left holding theirs.
    hook = method.tuner.weights[0].register_hook(fail)
    with pytest.raises(MemoryError):
        run(method, OTHER_SUPPORT)
    hook.remove()

    assert run(method) == first == run(prepare(Lora, load(folder), steps=2))
    assert all(torch.equal(weight, copy) for weight, copy in pretrained.items())
    assert run(method, seed=1).scores != first.scores


def test_a_query_does_not_depend_on_the_others(folder):
    method = prepare(Lora, load(folder), steps=2)
    alone = [run(method, queries=[query]).scores[0] for query in QUERIES]
    np.testing.assert_allclose(run(method).scores, alone, atol=1e-5)


def test_every_way_to_batch_trains_alike(folder, monkeypatch):
    backbone = load(folder)
    method = prepare(Lora, backbone, steps=3, lr=1e-3)
    expected = run(method).scores
    for backbone.path in ("padded", "single"):
        np.testing.assert_allclose(run(method).scores, expected, atol=1e-3)
    backbone.path = "packed"
    monkeypatch.setattr("carbonbench.backbones.encoders.encoder.TOKENS_PER_BACKWARD", 30)
    np.testing.assert_allclose(run(method).scores, expected, atol=1e-3)
    assert cost(backbone, "backward_passes") > 3


def test_costs_follow_the_steps_and_the_rank(folder):
    backbone = load(folder)
    run(prepare(Lora, backbone, rank=2, steps=3))
    costs = backbone.ledger.read()
    per_block = 4 * (32 + 32) + 2 * (32 + 64)
    assert costs["params_adapt"] == 2 * per_block * 2 + 3 * 32
    assert costs["tokens_adapt"] == 3 * sum(map(backbone.size, backbone.prepare(SUPPORT.inputs)))
    assert costs["forward_passes_adapt"] == costs["backward_passes_adapt"] == 3
    assert costs["params_infer"] == costs["backward_passes_infer"] == 0
    assert costs["seconds_tuning"] > 0


@pytest.mark.parametrize("name", ["bert", "mpnet"])
@pytest.mark.parametrize(
    ("method", "knobs"), [(SimpleShot, {}), (Lora, {"steps": 2}), (Finetune, {"steps": 2})]
)
def test_flops_are_within_5_percent_of_torchs_counter(name, method, knobs, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "carbonbench.backbones.neural.pretrained.use_fastest_linears", lambda _: "torch"
    )
    backbone = load(tiny_encoder(tmp_path, name))
    prepared = prepare(method, backbone, **knobs)
    counted = torch_flops(backbone, lambda: run(prepared))
    assert cost(backbone, "flops") == pytest.approx(counted, rel=0.05)


def test_unfrozen_pretrained_weights_are_restored(folder):
    backbone = load(folder)
    before = weights(backbone)
    run(prepare(Finetune, backbone, steps=1))
    name = "encoder.layer.0.output.dense.weight"
    assert not torch.equal(weights(backbone)[name], before[name])
    backbone.begin_episode(SUPPORT)
    torch.testing.assert_close(weights(backbone), before, rtol=0, atol=0)


def test_tuning_that_can_change_nothing_is_an_error(folder):
    class Idle(TuningMethod):
        def inject(self, model):
            pass

    with pytest.raises(UserError, match="nothing to train"):
        prepare(Idle, load(folder))
