"""The guide's examples of base classes, and the mistakes that a plug-in's author may make."""

from dataclasses import replace

import numpy as np
import pytest
from model_bench import SUPPORT, load, prepare, run
from pydantic import BaseModel
from tiny_models import tiny_encoder, tiny_lm

from carbonbench import LinearMethod, UserError, built_in
from carbonbench.core.files import SHIPPED
from carbonbench.methods.registry import check_class

ONE_SHOT = replace(SUPPORT, inputs=SUPPORT.inputs[::2], labels=SUPPORT.labels[::2])


@pytest.fixture(scope="module")
def examples():
    page, names = (SHIPPED / "docs" / "plugins.md").read_text(), {}
    exec(page.partition("## Base classes")[2].split("```")[1].removeprefix("python"), names)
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
