import numpy as np
import pytest
import torch
from given_features import Given, run, unit_rows

from carbonbench.backbones.tuning.heads import make_head
from carbonbench.core.types import Queries, Support
from carbonbench.families.registry import FAMILIES
from carbonbench.methods.ridge import Ridge
from carbonbench.methods.simpleshot import SimpleShot

ROWS, OTHERS = list(unit_rows(6, 5)), list(unit_rows(4, 5, seed=1))
LOG = [[0, 1], [0, 0], [1, 0.5], [1, 0], [0, 1], [1, 1]]
TAGGED = Support(["Ann has 3", "see Bob"], [["B-a", "O", "B-b"], ["B-a", "B-a"]], ["a", "b"])
CASES = {
    "classification": (SimpleShot, Support(ROWS, [0, 1, 2] * 2, list("abc")), OTHERS),
    "tagging": (SimpleShot, TAGGED, ["7 for Lee", "none"]),
    "regression": (Ridge, Support(ROWS, [1, 2, 2.5, 3, 5, 4], [], range=(1, 5)), OTHERS),
    "decision": (Ridge, Support(ROWS, LOG, ["a", "b", "never taken"]), OTHERS),
}


def features(name, inputs):
    return torch.tensor(FAMILIES[name].features(Given(), inputs), dtype=torch.float32)


@pytest.mark.parametrize("name", CASES)
def test_a_head_starts_as_a_method_on_frozen_features(name):
    (method, support, inputs), family = CASES[name], FAMILIES[name]
    head = make_head(family, support, features(name, support.inputs))
    given = family.predict(head(features(name, inputs)).tolist(), support, Queries(inputs))
    expected, _ = run(method, name, support, inputs)
    if name == "tagging":
        assert given.labels == expected.labels
    else:
        assert np.allclose(
            given.scores or given.labels, expected.scores or expected.labels, atol=1e-5
        )


@pytest.mark.parametrize("name", CASES)
def test_a_loss_adds_up_over_examples_and_falls_with_training(name):
    support = CASES[name][1]
    rows = features(name, support.inputs)
    head = make_head(FAMILIES[name], support, rows)
    start = head.loss(rows, support.labels)
    pairs = zip(support.inputs, support.labels, strict=True)
    parts = sum(head.loss(features(name, [given]), [label]) for given, label in pairs)
    assert parts.item() == pytest.approx(start.item(), rel=1e-4)
    start.backward()
    torch.optim.SGD(head.parameters(), lr=1e-2).step()
    assert head.loss(rows, support.labels) < start
