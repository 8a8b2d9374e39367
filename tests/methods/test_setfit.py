from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
from model_bench import QUERIES, SUPPORT, cost, load, prepare, run
from sklearn.linear_model import LogisticRegression
from tiny_models import tiny_encoder
from transformers import AutoModel, AutoTokenizer, get_linear_schedule_with_warmup

from carbonbench.methods.linear_probe import LinearProbe
from carbonbench.methods.setfit import SetFit, draw_pairs


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_encoder(tmp_path_factory.mktemp("encoder"))


def test_zero_steps_equal_linear_probe(folder):
    plain, tuned = load(folder), load(folder)
    expected, got = run(prepare(LinearProbe, plain)), run(prepare(SetFit, tuned, steps=0))
    assert got.labels == expected.labels
    np.testing.assert_allclose(got.scores, expected.scores, atol=1e-5)
    assert [cost(tuned, c) for c in ("tokens", "params")] == [
        cost(plain, c) for c in ("tokens", "params")
    ]


@pytest.mark.parametrize("held", [2048, 40])
def test_it_equals_a_plain_loop_over_padded_pairs_with_dense_adam(held, folder, monkeypatch):
    """With two pairs a step, later steps meet new tokens and leave earlier ones to momentum."""
    monkeypatch.setattr("carbonbench.backbones.encoders.encoder.TOKENS_PER_BACKWARD", held)
    monkeypatch.setattr("carbonbench.methods.setfit.MAX_GRADIENT_NORM", 0.2)
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)

    def embed(texts):
        batch = tokenizer(texts, padding=True, return_tensors="pt")
        sums = (model(**batch).last_hidden_state * batch.attention_mask[..., None]).sum(1)
        return torch.nn.functional.normalize(sums)

    adam, pairs = torch.optim.Adam(model.parameters(), 3e-3), draw_pairs(SUPPORT.labels, 0)
    decay = get_linear_schedule_with_warmup(adam, 1, 4)
    for _ in range(4):
        *sides, targets = zip(*islice(pairs, 2), strict=True)
        first, second = (embed([SUPPORT.inputs[at] for at in side]) for side in sides)
        torch.nn.functional.mse_loss((first * second).sum(1), torch.tensor(targets)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.2)
        adam.step(), decay.step(), adam.zero_grad()
    known, asked = (embed(texts).detach().numpy() for texts in (SUPPORT.inputs, QUERIES))
    expected = LogisticRegression(C=5, tol=1e-8).fit(known, SUPPORT.labels).decision_function(asked)

    backbone = load(folder)
    got = run(prepare(SetFit, backbone, steps=4, batch=2, lr=3e-3, C=5))
    np.testing.assert_allclose(backbone.embed(QUERIES), asked, atol=1e-4)
    np.testing.assert_allclose(got.scores, expected, atol=2e-3)


def test_a_step_embeds_each_distinct_text_once(folder):
    backbone = load(folder)
    run(prepare(SetFit, backbone, steps=1, batch=32))
    once = sum(map(backbone.size, backbone.prepare(SUPPORT.inputs)))
    assert backbone.ledger.read()["tokens_adapt"] == 2 * once  # the step, and the head


@pytest.mark.parametrize("labels", [[0, 0, 1, 1, 1, 2], [0, 1], [0, 0], [0]])
def test_pairs_are_right_and_balanced_for_any_support(labels):
    pairs = list(islice(draw_pairs(labels, 3), 400))
    assert all(cosine == (labels[a] == labels[b]) for a, b, cosine in pairs)
    assert sum(pair.cosine for pair in pairs) == (200 if len(set(labels)) > 1 else 400)
    times = Counter(pairs)
    assert len(times) == len(labels) * (len(labels) + 1) // 2
    for cosine in {pair.cosine for pair in pairs}:
        assert np.ptp([n for pair, n in times.items() if pair.cosine == cosine]) <= 1
