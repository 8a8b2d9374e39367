"""Each kind's class is held to what its entry claims, and a new kind needs only those two."""

import inspect
import json
import re

import numpy as np
import pytest
from project import CHECKOUT
from safetensors.numpy import save_file

from carbonbench.backbones import capabilities as can
from carbonbench.backbones.files.model_files import ModelFiles
from carbonbench.backbones.kinds import KINDS, Kind
from carbonbench.backbones.registry import class_of

PROTOCOLS = {
    "embed": [can.CanEmbed],
    "embed_tokens": [can.CanEmbedTokens],
    "score": [can.CanScore, can.CanPromptLocally],
    "generate": [can.CanGenerate, can.CanPrompt],
    "trainable": [can.CanTrain],
    "contrast": [can.CanContrast],
    "learnable": [can.CanLearn],
    "rotate": [can.CanRotate],
    "hidden": [can.HasHiddenState],
}
MANUAL = (CHECKOUT / "CONTRIBUTING.md").read_text().partition("### A kind of backbone")[2]


@pytest.mark.parametrize("kind", KINDS)
def test_a_class_inherits_the_protocols_of_just_what_its_entry_claims(kind):
    """So mypy checks each signature against them and, in a final class, that none is missing."""
    cls = class_of(kind)
    inherited = {name for name, own in PROTOCOLS.items() if set(own) <= set(cls.__mro__)}
    assert inherited == set(KINDS[kind].capabilities)
    assert vars(cls).get("__final__") and not inspect.isabstract(cls)


def test_the_manuals_new_kind_is_one_file_and_one_entry(project, monkeypatch):
    source, entry = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    project.write("letters.py", source)
    monkeypatch.syspath_prepend(project.folder)  # and not in the package, so it needs no dot
    exec(entry.replace('".letters', '"letters'), names := {"Kind": Kind, "ModelFiles": ModelFiles})
    monkeypatch.setitem(KINDS, "letters", names["KINDS"]["letters"])
    # A text encoder's entry recognises this config too.
    config = project.write(
        "own/config.json", json.dumps({"model_type": "letters", "vocab_size": 256})
    )
    save_file({"table": np.eye(256, dtype=np.float32)}, config.with_name("model.safetensors"))
    project.study["methods"] = {"simpleshot": {"backbone": "own"}}
    project.in_process = True

    log = project.run_jobs()
    assert set(log["status"]) == {"ok"}
    assert log["utility"].mean() > 1 / 3 and log["tokens"].min() > 0
