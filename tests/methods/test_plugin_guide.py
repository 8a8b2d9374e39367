"""The guide's examples of base classes, and the mistakes that a plug-in's author may make."""

import ast
import os
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Protocol

import numpy as np
import pytest
from model_bench import SUPPORT, load, prepare, run
from project import example_plugin
from pydantic import BaseModel
from tiny_models import tiny_encoder, tiny_lm

import carbonbench
from carbonbench import CanEmbed, CanScore, LinearMethod, Method, UserError, built_in
from carbonbench.methods.registry import check_class

ONE_SHOT = replace(SUPPORT, inputs=SUPPORT.inputs[::2], labels=SUPPORT.labels[::2])
TYPED = Path(__file__).parents[1] / "typed"


@pytest.fixture(scope="module")
def examples():
    exec(example_plugin("base_classes"), names := {})
    return names


def test_the_median_of_one_example_is_its_mean(examples):
    ours, theirs = (
        run(prepare(method, load("tfidf")), ONE_SHOT).scores
        for method in (examples["Medians"], built_in("simpleshot"))
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_a_prompting_method_shows_the_support_and_scores_each_class(examples, tmp_path):
    found = run(prepare(examples["Backwards"], load(tiny_lm(tmp_path))))
    assert all(text in found.artefacts["prompts"][0] for text in SUPPORT.inputs)
    assert found.labels == np.argmax(found.scores, axis=1).tolist()
    assert np.shape(found.scores) == (3, 3)


def test_a_built_in_method_can_be_varied(examples, tmp_path):
    folder = tiny_encoder(tmp_path)
    ours, theirs = (
        run(prepare(method, load(folder), rank=4, steps=2)).artefacts["losses"]
        for method in (examples["RankStabilised"], built_in("lora"))
    )
    assert ours[0] == theirs[0] and ours[1] < theirs[1]  # its updates count twice at rank 4


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"Knobs": BaseModel}, r"Mine.Knobs lacks pairs.*subclass of LinearMethod\.Knobs"),
        ({"Knobs": None}, r"subclass of LinearMethod\.Knobs"),
        ({"Knobs": dict}, "not a pydantic model"),
        ({"is_transductive": lambda self, knobs: True}, "Mine.is_transductive.*@classmethod"),
        ({"__init__": lambda self, k: None}, "needs arguments.*`setup`"),
    ],
)
def test_a_malformed_class_is_refused_with_its_fix(body, message):
    with pytest.raises(UserError, match=message):
        check_class(type("Mine", (LinearMethod,), body))


def test_the_typed_sample_finds_class_means():
    source, names = (TYPED / "sample_plugin.py").read_text(), {}
    exec(source, names)
    check_class(names["Centroids"])
    ours = run(prepare(names["Centroids"], load("tfidf"), temperature=0.5), ONE_SHOT).scores
    theirs = run(prepare(built_in("simpleshot"), load("tfidf")), ONE_SHOT).scores
    np.testing.assert_allclose(ours / 2, theirs, atol=1e-6)


@pytest.mark.slow
def test_strict_mypy_passes_the_sample_and_finds_each_mistake(tmp_path):
    """As a user runs it, without this project's settings. `make lint` checks the same files."""
    pytest.importorskip("mypy")
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", TYPED]
    source = {"MYPYPATH": str(Path(carbonbench.__file__).parents[1])}
    found = subprocess.run(command, cwd=tmp_path, env=os.environ | source, capture_output=True)
    assert found.returncode == 0, found.stdout.decode()


def test_a_checker_sees_the_names_that_python_does():
    nodes = ast.walk(ast.parse(Path(carbonbench.__file__).read_text()))
    imports = (node for node in nodes if isinstance(node, ast.ImportFrom))
    seen = {(node.module, alias.asname) for node in imports for alias in node.names if alias.asname}
    assert {name for _, name in seen} == set(carbonbench.__all__)
    for module, name in seen:
        assert getattr(carbonbench, name) is getattr(import_module(module), name)


def test_needs_must_cover_the_backbones_type():
    class Both(CanEmbed, CanScore, Protocol): ...

    class Mine(Method[Both]):
        needs = ("features",)

    with pytest.raises(UserError, match=r"Mine calls its backbone as CanScore.*Add 'score'"):
        check_class(Mine)
    Mine.needs = ("features", "score")
    check_class(Mine)
