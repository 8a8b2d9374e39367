"""How a backbone travels: from a folder, from the hub, from a GPU, or not at all."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from exports import contents, exported
from project import tickets
from tiny_models import tiny_encoder, tiny_lm

import carbonbench
from carbonbench.backbones.files import hub
from carbonbench.backbones.files.model_files import files_in
from carbonbench.core.errors import UserError
from carbonbench.deploy.manifest import ModelManifest

TEXTS = ["refund my invoice", "the parcel is late"]


@pytest.mark.slow
def test_pickled_weights_become_safetensors(project):
    import torch
    from safetensors.torch import load_file

    weights = tiny_encoder(Path("encoder")) / "model.safetensors"
    exported(project, {"method": "simpleshot", "backbone": "encoder"}, "safe", holdout=False)
    torch.save(load_file(weights), "encoder/pytorch_model.bin")
    weights.unlink()
    assert not any(".bin" in name for name in exported(project, holdout=False).files)
    scores = [carbonbench.load(name).scores(TEXTS) for name in ("model", "safe")]
    np.testing.assert_array_equal(*scores)


def test_a_hub_model_is_pinned_or_included(project, monkeypatch):
    snapshot, commit, asked = tiny_encoder(project.folder / "cache"), "a" * 40, []
    found = hub.Snapshot(commit, files_in(snapshot), snapshot)
    monkeypatch.setattr(hub, "inspect", lambda *_: found)
    monkeypatch.setattr(hub, "cached", lambda *pin: asked.append(pin[:2]) or snapshot)
    pinned = exported(project, {"method": "simpleshot", "backbone": "acme/tiny"}, holdout=False)
    assert not any(name.startswith("backbones") for name in pinned.files)
    assert commit in Path("model/README.txt").read_text()
    exported(project, out="whole", with_backbone=True, holdout=False)
    asked.clear()
    monkeypatch.delattr(hub, "inspect")
    scores = carbonbench.load("model").scores(TEXTS)
    assert set(asked) == {("acme/tiny", commit)}
    shutil.rmtree(snapshot)
    np.testing.assert_array_equal(carbonbench.load("whole").scores(TEXTS), scores)


@pytest.mark.slow
def test_a_fit_in_half_precision_on_a_gpu_loads_on_a_cpu(project):
    """The folder is made on the CPU, and then says otherwise. Its output layer was untied."""
    import torch

    if torch.cuda.is_available():
        pytest.skip("needs a machine without a GPU")
    project.study["hardware"] = {"precision": "bf16"}
    lm = str(tiny_lm(Path("lm"), tie_word_embeddings=True))
    entry = {"method": "finetune", "backbone": lm, "steps": 2, "lr": 0.01}
    exported(project, entry, shots=2, holdout=False)
    expected, folder = carbonbench.load("model").scores(TEXTS), Path("model")
    parts = json.loads((folder / "setup.json").read_text())
    parts["setup"]["hardware"]["gpu_model"] = "NVIDIA H100"
    (folder / "setup.json").write_text(json.dumps(parts))
    ModelManifest.model_validate_json((folder / "manifest.json").read_text()).write(folder)
    state = torch.get_rng_state()
    scores = carbonbench.load(folder).scores(TEXTS)
    assert 0 < np.abs(scores - expected).max() < 0.3 and torch.equal(state, torch.get_rng_state())
    with pytest.raises(UserError, match="finds no GPU"):
        carbonbench.load(folder, device="cuda")


def test_a_prompt_that_cannot_hold_all_rows_says_so_and_keeps_only_those_shown(project):
    lm = str(tiny_lm(Path("lm"), max_position_embeddings=256))
    template = project.write("mine.toml", 'input = "Ticket: {input}"\ncue = " =>"')
    entry = {"method": "icl", "backbone": lm, "template": "mine.toml"}
    manifest = exported(project, entry, holdout=False)
    shown = sum(text.encode() in contents("model") for text, _ in tickets())
    assert 0 < shown < 48
    assert f"room for {shown} examples, and leaves out {48 - shown}" in " ".join(
        manifest.differences
    )
    template.unlink()
    model = carbonbench.load("model")
    before = model.scores(TEXTS)
    with pytest.raises(UserError, match="Shorten the input"):
        model.predict(["late " * 300])
    assert np.isfinite(model.scores(["", " \n"])).all()
    np.testing.assert_array_equal(model.scores(TEXTS), before)
