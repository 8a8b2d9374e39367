"""A table whose columns differ in scale, from `init` to an export."""

import numpy as np
import pytest
from exports import exported

import carbonbench
from carbonbench.core.errors import UserError


def write_people(project, cents=1):
    """The class follows `age` alone."""
    rng = np.random.default_rng(0)
    rows = [(25 + 30 * (n % 2) + rng.integers(9), rng.integers(1000, 90_000)) for n in range(60)]
    lines = (f"{age},{pay * cents},7,{'old' if age > 40 else 'young'}\n" for age, pay in rows)
    project.write("tickets.csv", "age,pay,constant,label\n" + "".join(lines))
    project.in_process = True
    project.task |= {"ways": 2, "shots": 8, "queries": 8, "split": {"dev": 0}}


def test_by_default_no_feature_drowns_another(project):
    write_people(project)
    project.study["methods"] = {"ridge": {}, "raw": {"method": "ridge", "backbone": "identity"}}
    scores = project.run_jobs().groupby("method").utility.mean()
    assert scores["ridge"] == 1 and scores["raw"] < 0.7
    project.cli("init", "--data", "tickets.csv", "--out", "first.yaml")
    assert "backbone: [standardised]" in (project.folder / "first.yaml").read_text()


def test_an_export_keeps_the_scale_and_a_unit_makes_no_difference(project):
    scores = []
    for cents in (1, 100):
        write_people(project, cents)
        exported(project, {"method": "ridge"}, f"model{cents}", holdout=False)
        model, rows = carbonbench.load(f"model{cents}"), [[28, 500 * cents, 7], [60, cents, 9e9]]
        assert model.predict(rows) == ["young", "old"] and model.predict(rows[1:]) == ["old"]
        scores.append(model.scores(rows))
    assert scores[0] == pytest.approx(scores[1], abs=1e-5)


@pytest.mark.parametrize(
    ("method", "knobs", "task"),
    [
        ("protonet", {}, {}),
        ("ridge", {"centre": "dev"}, {}),
        ("ridge", {"retrieved": 2}, {}),
        ("running_means", {}, {"continual": {"block": 2}}),
        ("shared_means", {}, {"federated": {"clients": 2}}),
    ],
)
def test_what_needs_fixed_features_is_refused(project, method, knobs, task):
    write_people(project)
    project.task |= {"shots": 2, "queries": 2, "split": {"dev": 0.3, "memory": 0.2}, **task}
    project.study["methods"] = {method: knobs}
    if "retrieved" in knobs:
        project.study["memories"] = {"main": {"kind": "labelled"}}
    with pytest.raises(UserError, match="standardised"):
        project.plan()
    knobs["backbone"] = "identity"
    assert project.plan().runs
