"""The heads on `tfidf`'s sparse rows, against themselves on the same rows as arrays."""

import random
import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from model_bench import cost, load, prepare, run
from project import tickets

from carbonbench import built_in
from carbonbench.core.types import Support
from carbonbench.families.registry import FAMILIES
from carbonbench.methods.common import sparse, whitening
from carbonbench.methods.common.sparse import SparseRows

ROWS = tickets(10)[7:]
NAMES = sorted({label for _, label in ROWS})
TEXTS, LABELS = [text for text, _ in ROWS], [NAMES.index(label) for _, label in ROWS]
QUERIES = ["refund my invoice", "the parcel is late", "broken password", "日本語"]
CLASSIFIED = Support(TEXTS, LABELS, NAMES, unlabelled=[text for text, _ in tickets(13)[::5]])
SUPPORTS = {
    "classification": CLASSIFIED,
    "regression": Support(TEXTS, [1.0 + label for label in LABELS], [], range=(0, 5)),
    "decision": Support(TEXTS, [[at % 3, float(c % 2)] for at, c in enumerate(LABELS)], NAMES),
    "tagging": Support(TEXTS, [[f"B-{name}", "O", "O", "O"] for _, name in ROWS], NAMES),
}
FEATURE_KNOBS = [
    {},
    {"centre": "unlabelled"},
    {"centre": "support", "normalise": False, "transductive": True},
    {"whiten": "unlabelled", "damping": 0.05, "transductive": True},
    {"pairs": True},
]
# How far the scores may lie from the direct fit's. Those of the probe are logits.
ITERATED = {"simpleshot": 1e-5, "ridge": 1e-3, "linear_probe": 3e-2}
CASES = [
    *(("simpleshot", "classification", knobs) for knobs in FEATURE_KNOBS),
    *(
        (name, family, knobs)
        for name in ("ridge", "linear_probe")
        for family, knobs in [
            *(("classification", knobs) for knobs in FEATURE_KNOBS),
            ("classification", {"class_weight": "balanced"}),
            ("classification", {"regulariser": "consistency", "centre": "support"}),
            ("classification", {"regulariser": "squared_output", "class_weight": "balanced"}),
            *((family, {}) for family in ("regression", "decision", "tagging")),
        ]
    ),
]


def plug_in(name):
    class Mine(built_in(name)):
        def fit(self, features, *others):
            assert type(features) is np.ndarray
            return super().fit(features, *others)

    return Mine


def finished(adapt, support, seed):
    """The state of a federated method that sends nothing."""
    with pytest.raises(StopIteration) as ended:
        next(adapt(support, seed))
    return ended.value.value


def episode(cls, family="classification", support=None, **knobs):
    method, support, queries = (
        prepare(cls, load("tfidf"), **knobs),
        support or SUPPORTS[family],
        QUERIES,
    )
    method.context = replace(method.context, family=FAMILIES[family])
    if knobs.get("pairs"):
        support = replace(support, inputs=[text.replace(" ", "\n", 1) for text in support.inputs])
        queries = [f"{text}\nlate fee" for text in queries]
    found = run(method, support, queries)
    return found.scores or found.labels, method.backbone


@pytest.mark.parametrize("direct_rows", [2000, 0], ids=["direct", "iterated"])
@pytest.mark.parametrize(("name", "family", "knobs"), CASES, ids=str)
def test_sparse_rows_give_the_scores_of_dense_ones(name, family, knobs, direct_rows, monkeypatch):
    monkeypatch.setattr(sparse, "MOST_DIRECT_ROWS", direct_rows)
    expected, on_arrays = episode(plug_in(name), family, **knobs)
    ours, backbone = episode(built_in(name), family, **knobs)
    if family == "tagging":
        assert ours == expected
    else:
        np.testing.assert_allclose(ours, expected, atol=1e-5 if direct_rows else ITERATED[name])
    assert cost(backbone, "params") == cost(on_arrays, "params")


@pytest.mark.parametrize("name", ["shared_means", "fedavg_head"])
def test_a_client_that_learns_alone_keeps_them_sparse_too(name):
    class Alone(built_in(name)):
        def adapt(self, support, seed):
            return finished(super().adapt, support, seed)

    expected, on_arrays = episode(Alone, mode="local")
    method = prepare(built_in(name), load("tfidf"), mode="local")
    method.adapt = partial(finished, method.adapt)
    np.testing.assert_allclose(run(method, CLASSIFIED, QUERIES).scores, expected, atol=1e-5)
    assert cost(method.backbone, "flops") < cost(on_arrays, "flops") / 2


@pytest.mark.parametrize("name", ["simpleshot", "ridge", "linear_probe"])
def test_rows_that_centring_leaves_empty_score_as_zeros(name):
    support = Support(["late fee"] * 3, [0, 1, 1], NAMES[:2])
    ours, _ = episode(built_in(name), support=support, centre="support", whiten="support")
    np.testing.assert_allclose(ours, [ours[0]] * len(QUERIES), atol=1e-6)


def test_whitening_many_rows_keeps_the_leading_axes(monkeypatch):
    knobs = {"centre": "support", "whiten": "support", "damping": 0.3}
    exact, _ = episode(built_in("ridge"), **knobs)
    unwhitened, _ = episode(built_in("ridge"), centre="support")
    monkeypatch.setattr(whitening, "MOST_CELLS", 0)
    monkeypatch.setattr(whitening, "LEADING_AXES", 20)
    ours, _ = episode(built_in("ridge"), **knobs)
    assert 0 < abs(np.subtract(ours, exact)).max() < abs(np.subtract(unwhitened, exact)).max() / 5


@pytest.mark.parametrize("name", ["simpleshot", "ridge", "linear_probe"])
def test_the_flops_are_those_of_the_sparse_products_that_ran(name, monkeypatch):
    multiply, counted = SparseRows.__matmul__, []

    def counting(x, other):
        counted.append(2 * (x.values.nnz + x.left.size + x.right.size) * other[0].size)
        return multiply(x, other)

    monkeypatch.setattr(SparseRows, "__matmul__", counting)
    monkeypatch.setattr(sparse, "MOST_DIRECT_ROWS", 0)
    # Many rows of few n-grams, so that the products outweigh the solver's own updates.
    _, backbone = episode(built_in(name), support=Support(TEXTS * 20, LABELS * 20, NAMES))
    costs, counts = backbone.ledger.read(), backbone.embed_sparse(QUERIES[:3]).nnz
    assert costs["flops_infer"] == 6 * counts + 2 * (counts + 1) * len(NAMES)
    least = sum(counted) + 6 * backbone.embed_sparse(TEXTS * 20).nnz
    assert least < costs["flops_adapt"] + costs["flops_infer"] < 1.3 * least


@pytest.mark.parametrize(
    ("name", "knobs"),
    [
        ("simpleshot", {"centre": "support", "transductive": True}),
        ("ridge", {"class_weight": "balanced"}),
        ("linear_probe", {}),
    ],
)
def test_no_array_of_rows_by_ngrams_is_made(name, knobs, monkeypatch):
    monkeypatch.setattr(sparse, "MOST_DIRECT_ROWS", 100)
    rng, method = random.Random(0), prepare(built_in(name), load("tfidf"), **knobs)
    support = Support([rng.randbytes(4).hex() for _ in range(1000)], [0, 1] * 500, NAMES[:2])
    run(method)  # for the imports
    tracemalloc.start()
    try:
        run(method, support)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(support.inputs) * method.backbone.embed(QUERIES)[0].nbytes / 8
