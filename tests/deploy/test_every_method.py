"""Every built-in classifier, exported and loaded, against itself fitted in this process."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from exports import contents, exported
from project import tickets
from tiny_media import clips, images, tiny_audio_encoder, tiny_image_encoder
from tiny_models import tiny_encoder, tiny_lm
from tiny_seq2seq import tiny_seq2seq

import carbonbench
from carbonbench.backbones.tuning.tuner import TorchTuner
from carbonbench.core import artefacts
from carbonbench.core.seeding import seed_global_generators
from carbonbench.core.store import Store
from carbonbench.core.types import Queries
from carbonbench.deploy.inputs import read_inputs
from carbonbench.deploy.rows import TaskRows
from carbonbench.harness.worker.building import build_method, stored_artefact
from carbonbench.harness.worker.runner import IndependentRunner
from carbonbench.metering.ledger import Ledger
from carbonbench.methods.common.knobs import declared_knobs
from carbonbench.methods.common.members import Composite
from carbonbench.methods.common.probabilities import scores_of
from carbonbench.methods.common.score_job import ScoreJob
from carbonbench.methods.registry import BUILT_IN, load_method

HOLDS = dict.fromkeys(("kernel_ridge", "blend"), "a vector for each; its vocabulary")
HOLDS |= dict.fromkeys(("tim", "pt_map", "laplacian_shot"), "a vector for each")
TUNERS = ("finetune", "lora", "adapter", "ia3", "bitfit")
# Beyond each method at its defaults. `holds` is what the folder must own up to.
OTHER_PATHS = [
    ("simpleshot", {"backbone": "tfidf", "centre": "support", "holds": "vocabulary"}),
    ("ridge", {"backbone": "tfidf", "transductive": True, "holds": "a vector for each"}),
    ("blend", {"backbone": "tfidf", "holds": "vocabulary"}),
    ("ridge", {"backbone": "tfidf", "whiten": "support", "holds": "vocabulary"}),
    ("linear_probe", {"backbone": "identity"}),
    ("blend", {"backbone": "standardised", "holds": "a vector for each"}),
    ("ridge", {"retrieved": 3, "keys_from": "queries", "holds": "memory"}),
    ("lora", {"backbone": "lm"}),
    ("simpleshot", {"backbone": "conv4-28"}),
]
SLOW_PATHS = [
    ("simpleshot", {"transductive": True, "holds": "a vector for each"}),
    ("hybrid", {"backbone": "lm", "retrieved": 2, "holds": "prompt"}),
    ("ridge", {"retrieved": 3}),
    *((name, {"backbone": kind}) for name in TUNERS for kind in ("seq2seq", "vit")),
    *((name, {"backbone": "lm"}) for name in TUNERS if name != "lora"),
    ("lora", {"backbone": "lm", "precision": "bf16"}),
    *((name, {"backbone": "conv4-28"}) for name in ("protonet", "maml", "anil", "finetune")),
    *((name, {"backbone": kind}) for name in ("ridge", "lora") for kind in ("whisper", "joined")),
    ("simpleshot", {"centre": "dev"}),
    ("ridge", {"whiten": "support"}),
    *(("blend", {"runtime": runtime}) for runtime in ("onnx", "int8")),
    ("lda", {"runtime": "static"}),
    ("ridge", {"runtime": "int8", "backbone": "vit"}),
    ("ridge", {"runtime": "int8", "transductive": True, "holds": "a vector for each"}),
    ("protonet", {"backbone": "identity"}),
    ("adapter", {"start": "meta", "meta_train": {"episodes": 2}}),
    ("icl", {"votes": 2, "calibration": "contextual"}),
    ("icl", {"calibration": "temperature", "demos": 4, "prefix_cache": False}),
    ("icl", {"decoding": "generate", "max_tokens": 2}),
    ("icl", {"backbone": "seq2seq", "demos": 4}),
    ("icl", {"demos": 0, "holds": None}),
    ("icl", {"retrieved": 2, "order": "diversity"}),
    ("icl", {"retrieved": 2, "demos": 2, "keys_from": "queries", "holds": "memory"}),
    ("hybrid", {"retrieved": 3}),
    ("hybrid", {"retrieved": 2, "backbone": "lm", "keys_from": "queries", "holds": "memory"}),
    ("retrieved_lora", {"retrieved": 3, "keys_from": "none"}),
    ("ridge", {"backbone": "vit", "retrieved": 3, "keys_from": "queries", "holds": "memory"}),
]
MODALITIES = {
    "identity": "features",
    "standardised": "features",
    "whisper": "audio",
    "joined": "image_text",
}
MODALITIES |= dict.fromkeys(("conv4-28", "vit"), "image")
MAKERS = {"encoder": tiny_encoder, "lm": tiny_lm, "seq2seq": tiny_seq2seq}
MAKERS |= {"vit": tiny_image_encoder, "whisper": tiny_audio_encoder}


def is_a_classifier(name):
    cls = load_method(BUILT_IN[name]).cls
    simulated_only = "hidden" in cls.needs
    apart = issubclass(cls, ScoreJob | Composite)  # test_cascade.py exports the second kind
    return not (apart or simulated_only) and "independent" in cls.tracks({})


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    """Copies a tiny model into the working directory, so that a test can take it away again."""
    made = tmp_path_factory.mktemp("models")

    def named(kind):
        if kind == "joined":
            return f"{named('vit')} + {named('encoder')}"
        if kind not in MAKERS:
            return kind
        if not (made / kind).exists():
            MAKERS[kind](made / kind)
        return str(shutil.copytree(made / kind, f"models/{kind}", dirs_exist_ok=True))

    return named


def write_data(project, modality):
    """Returns three inputs as a program would pass them."""
    rows = tickets(9)
    texts = [text for text, _ in rows]
    if modality == "features":
        values = np.random.default_rng(0).normal(size=(len(rows), 3)).round(3).tolist()
        lines = [f"{a},{b},{c},{label}" for (a, b, c), (_, label) in zip(values, rows, strict=True)]
        project.write("tickets.csv", "\n".join(["a,b,c,label", *lines]))
        return values[:3]
    if modality == "text":
        project.write_table(rows)
        return texts[:3]
    names = [f"{at}.wav" if modality == "audio" else f"{at}.png" for at in range(len(rows))]
    if modality == "audio":
        for name, clip in zip(names, clips(len(rows)), strict=True):
            soundfile.write(name, clip.samples, clip.rate)
    else:
        for at, name in enumerate(names):
            images(8)[at % 8].rotate(at).save(name)
    lines = [f"{name},{text},{label}" for name, (text, label) in zip(names, rows, strict=True)]
    project.write("tickets.csv", "\n".join(["file,text,label", *lines]))
    columns = ["file", "text"] if modality == "image_text" else ["file"]
    project.task["dataset"] = {"path": "tickets.csv", "input": columns}
    return list(zip(names, texts, strict=True))[:3] if columns[1:] else names[:3]


def as_in_an_episode(plan, inputs):
    cell, ledger = plan.runs[0].cell, Ledger()
    method = build_method(cell.setup, cell.family, ledger)
    method.setup()
    if cell.training:
        method.load_artefact(artefacts.decode(stored_artefact(cell.training, Store())))
    support, queries = TaskRows(plan.tasks["tickets"], 0, None).support, Queries(inputs)
    seed_global_generators(0)
    returned = IndependentRunner(method, ledger).run(support, queries, 0)
    return method.context.family.check(returned, support, queries)


@pytest.mark.parametrize(
    ("name", "knobs"),
    [(name, {}) for name in filter(is_a_classifier, BUILT_IN)]
    + OTHER_PATHS
    + [pytest.param(*path, marks=pytest.mark.slow) for path in SLOW_PATHS],
    ids=str,
)
def test_it_loads_elsewhere_with_the_scores_of_its_fit(name, knobs, project, backbone, monkeypatch):
    cls, entry = load_method(BUILT_IN[name]).cls, {"method": name, **knobs}
    kind = knobs.get("backbone", "lm" if "prompting" in cls.needs else "encoder")
    holds = entry.pop("holds", "prompt" if "prompting" in cls.needs else HOLDS.get(name))
    project.study["hardware"] = {"device": "cpu", "precision": entry.pop("precision", "fp32")}
    given = write_data(project, MODALITIES.get(kind, "text"))
    project.task.update(shots=1, queries=1)
    if cls.needs:
        entry["backbone"] = backbone(kind)
    if {"steps", "lr"} <= {*declared_knobs(cls)}:
        entry |= {"steps": 2, "lr": 0.05}
    if "retrieved" in knobs:
        project.task["split"] = {"dev": 0, "memory": 0.5}
        encoder = backbone("vit" if kind == "vit" else "encoder")
        project.study["memories"] = {"it": {"kind": "labelled", "backbone": encoder}}
        listed = [{"name": encoder, "source": "a test", "licence": "none"}]
        project.study["track"] = {"data": "open", "resources": listed}
    # A hold-out would keep rows back from a prompt of them all, and so change its fit.
    shows_all = holds == "prompt" and "demos" not in knobs
    holdout = name == "simpleshot" or ((name, knobs) in SLOW_PATHS and not shows_all)
    manifest = exported(project, entry, holdout=holdout)
    expected = as_in_an_episode(project.plan(), list(read_inputs(given, manifest.inputs)))

    shutil.move("model", "moved")
    for folder in ("results", "models"):
        shutil.rmtree(folder, ignore_errors=True)
    monkeypatch.delattr(TorchTuner, "_train")
    monkeypatch.setattr(cls, "adapt", None)
    model = carbonbench.load("moved")
    np.testing.assert_allclose(model.scores(given), scores_of(expected, 4), atol=1e-5)
    assert model.predict(given) == [
        at if at is None else model.classes[at] for at in expected.labels
    ]
    np.testing.assert_allclose(model.predict_proba(given).sum(axis=1), 1)
    assert not Path("results").exists()
    if manifest.inputs.modality == "text":
        np.testing.assert_allclose(model.predict_proba(["", "\N{ZERO WIDTH SPACE}"]).sum(axis=1), 1)

    needs_no_torch = "runtime" in knobs or kind in ("tfidf", "identity", "standardised")
    assert manifest.is_portable == (
        needs_no_torch and name != "protonet" and "transductive" not in knobs
    )
    assert manifest.contains_examples == bool(holds), manifest.examples
    assert (holds or "") in "; ".join(manifest.examples)
    quoted = any(text.encode() in contents("moved") for text, _ in tickets(9))
    assert quoted == (holds in ("prompt", "memory") and kind != "vit")
