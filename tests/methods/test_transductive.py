"""TIM, PT-MAP and LaplacianShot, held to their papers' objectives.

benchmarks/transductive_vs_easyfsl.py holds them to a peer's predictions.
"""

import numpy as np
import pytest
import torch
from model_bench import load, prepare, run
from scipy.spatial.distance import cdist
from scipy.special import softmax
from tiny_models import tiny_encoder

from carbonbench import Support, built_in
from carbonbench.families.registry import FAMILIES
from carbonbench.methods import laplacian_shot
from carbonbench.runtime.predict import unit_length

NAMES = ["tim", "pt_map", "laplacian_shot"]
WAYS = 4


def episode(seed=0, shots=1, queries=10):
    """Support, its one-hot labels, queries and their classes, around a mean that is not 0."""
    rng = np.random.default_rng(seed)
    classes = np.tile(np.arange(WAYS), shots + queries)
    rows = rng.normal(size=(WAYS, 32))[classes] + rng.normal(0.3, 1.4, (len(classes), 32))
    known, asked = np.split(unit_length(rows), [WAYS * shots])
    return known, np.eye(WAYS)[classes[: len(known)]].T, asked, classes[len(known) :]


def method(name, **knobs):
    return prepare(built_in(name), load("identity"), **knobs)


def test_tim_follows_adam_on_the_papers_loss():
    known, labels, asked, _ = episode(shots=2)
    weights = torch.tensor(labels @ known / 2, requires_grad=True)

    def logits(rows):
        return 15 * torch.tensor(rows) @ torch.nn.functional.normalize(weights).T

    adam = torch.optim.Adam([weights], lr=0.01)
    for _ in range(20):
        p = logits(asked).softmax(1)
        information = (
            torch.special.entr(p.mean(0)).sum() - 0.1 * torch.special.entr(p).sum(1).mean()
        )
        fit = torch.nn.functional.cross_entropy(logits(known), torch.tensor(labels.T))
        adam.zero_grad()
        (0.1 * fit - information).backward()
        adam.step()
    found = method("tim", steps=20, lr=0.01).assign(known, labels, asked)
    assert found == pytest.approx(logits(asked).detach().numpy().T, abs=1e-6)


@pytest.mark.parametrize("knobs", [{}, {"normalise": False}, {"sharpness": 1e4}], ids=str)
def test_pt_map_gives_each_query_one_unit_and_each_class_its_share(knobs):
    known, labels, asked, _ = episode(queries=3)
    plan = np.exp(method("pt_map", **knobs).assign(known, labels, asked[:-1]))
    assert plan.sum(0) == pytest.approx(1)
    assert plan.sum(1) == pytest.approx(11 / WAYS, rel=0.01)


def test_pt_map_keeps_what_negative_features_say():
    known, labels, asked, _ = episode()
    assign = method("pt_map").assign
    assert assign(-known, labels, -asked) == pytest.approx(assign(known, labels, asked))


def test_laplacian_shot_ends_at_a_fixed_point_of_its_bound(monkeypatch):
    monkeypatch.setattr(laplacian_shot, "_BLOCK", 7)
    known, labels, asked, _ = episode()
    unary = method("laplacian_shot", weight=0.0).assign(known, labels, asked).T
    logits = method("laplacian_shot", neighbours=3, steps=500).assign(known, labels, asked).T
    nearest = cdist(asked, asked).argsort(1)[:, 1:4]
    assert logits == pytest.approx(unary + 0.7 * softmax(logits, 1)[nearest].sum(1), abs=1e-3)


@pytest.mark.parametrize("name", NAMES)
def test_it_gains_from_many_queries_and_does_not_need_them(name):
    assign, right = method(name).assign, []
    for known, labels, asked, truth in map(episode, range(5)):
        alone = np.hstack([assign(known, labels, row[None]) for row in asked])
        scores = known @ asked.T, assign(known, labels, asked), alone
        right.append([(own.argmax(0) == truth).mean() for own in scores])
    nearest, together, alone = np.mean(right, axis=0)
    assert together > nearest + 0.05 and alone > nearest - 0.15


@pytest.mark.parametrize("name", NAMES)
def test_a_class_without_examples_and_rows_of_zeros_give_numbers(name):
    support = Support(inputs=[(0.0, 0.0), (1.0, 0.0)], labels=[0, 1], classes=["a", "b", "c"])
    scores = run(method(name), support, [(0.0, 0.0), (1.0, 0.1), (1.0, 0.1)]).scores
    assert np.isfinite(scores).all()
    assert built_in(name).obstacle({}, FAMILIES["multi_label"])


def test_they_read_the_table_of_embeddings_and_are_marked(project):
    backbone = str(tiny_encoder(project.folder / "encoder"))
    project.study["methods"] = {name: {"backbone": backbone} for name in NAMES}
    project.study["protocol"] = {"metered": 0}
    project.task["episodes"] = 20
    plan = project.plan()
    assert len({run.cell.table.key for run in plan.runs}) == 1
    [advice] = (line for line in plan.advice if line.startswith("Transductive"))
    assert all(name in advice for name in NAMES)
