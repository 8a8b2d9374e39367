"""The knob `runtime`, from converting a model to a study's costs."""

import json
import os
import shutil

import in_process
import numpy as np
import onnx_ir as ir
import pytest
import tiny_media
import tiny_models
import torch
from project import Project, tickets

from carbonbench import built_in
from carbonbench.backbones import registry
from carbonbench.backbones.files.hub import folder_of
from carbonbench.backbones.onnx import converting, graphs
from carbonbench.backbones.runtimes import on_runtime
from carbonbench.backbones.spec import Runtime
from carbonbench.core.errors import UserError
from carbonbench.core.store import Store
from carbonbench.harness.jobs.derive_job import recall_derived
from carbonbench.harness.launching.preparation import fetch_derived
from carbonbench.metering.ledger import Ledger
from carbonbench.results.folder import ResultsFolder
from carbonbench.runtime.predict import Graph

TEXTS = ["I lost my card", "", "When will my new card arrive? " * 40, "top up \u200b failed"]


def loaded(folder, runtime="torch", **options):
    spec = on_runtime(registry.resolve(str(folder), Store(folder.parent / "store")), runtime)
    if spec.source:
        with in_process.workers():
            fetch_derived(spec)
    return registry.load(spec, Runtime(**options), Ledger())


def billed(backbone, call, inputs):
    backbone.ledger.reset()
    with backbone.ledger.phase("infer"):
        rows = [getattr(backbone, call)([one], unit=False)[0] for one in inputs]
    costs = backbone.ledger.read()
    return rows, [costs[f"{name}_infer"] for name in ("tokens", "flops", "forward_passes")]


def assert_like_torch(folder, inputs, call="embed"):
    original, converted = loaded(folder), loaded(folder, "onnx")
    (expected, costs), (found, own) = (billed(b, call, inputs) for b in (original, converted))
    np.testing.assert_allclose(np.vstack(found), np.vstack(expected), atol=2e-4)
    assert call != "embed" or own == costs
    assert own[0] == costs[0] > 0 and converted.notes() == original.notes()


@pytest.fixture(scope="module", autouse=True)
def in_a_folder_of_its_own(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("work"))
        yield


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return tiny_models.tiny_encoder(tmp_path_factory.mktemp("models") / "encoder")


@pytest.fixture(scope="module")
def study(encoder, tmp_path_factory):
    """Half of its episodes are metered, and the others read tables of embeddings."""
    project = Project(tmp_path_factory.mktemp("study"))
    grid = {"runtime": ["torch", "onnx", "int8"]}
    project.study["methods"] = {"simpleshot": {"backbone": str(encoder), "grid": grid}}
    project.task["episodes"], project.in_process = 24, True
    project.study["protocol"] = {"metered": 4, "query_batch": 1}
    project.run_jobs()
    return project


@pytest.mark.parametrize("call", ["embed", "embed_tokens"])
def test_onnx_gives_the_vectors_and_counts_of_torch(encoder, call):
    assert_like_torch(encoder, TEXTS, call)


@pytest.mark.parametrize(
    "architecture",
    [pytest.param(a, marks=[pytest.mark.slow] * (a != "dinov2")) for a in tiny_media.IMAGE_MODELS],
)
def test_image_encoders_convert(architecture, tmp_path):
    images = tiny_media.images(3)
    folder = tiny_media.tiny_image_encoder(tmp_path / "model", architecture)
    assert_like_torch(folder, [*images, images[0].resize((3, 300)), images[1].convert("L")])


@pytest.mark.slow
@pytest.mark.parametrize(
    "architecture", ["roberta", "mpnet", "distilbert", "modernbert", "deberta-v2"]
)
def test_text_encoders_convert(architecture, tmp_path):
    assert_like_torch(tiny_models.tiny_encoder(tmp_path / "model", architecture), TEXTS)


@pytest.mark.slow
def test_a_declared_recipe_goes_into_the_graph(encoder, tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    modes = ("weightedmean", "cls", "max", "mean_sqrt_len_tokens", "lasttoken", "mean")
    pooling = modules.Pooling(32, modes, include_prompt=False)
    parts = [modules.Transformer(str(encoder), max_seq_length=24), pooling, modules.Dense(192, 8)]
    prompt = {"prompts": {"query": "Text: "}, "default_prompt_name": "query"}
    SentenceTransformer(modules=parts, device="cpu", **prompt).save(str(tmp_path / "model"))
    assert_like_torch(tmp_path / "model", TEXTS)
    assert_like_torch(tmp_path / "model", TEXTS, "embed_tokens")


def test_int8_is_near_torch_and_ignores_its_batch(encoder):
    int8 = loaded(encoder, "int8")
    rows = int8.embed(TEXTS)
    cosines = (rows * loaded(encoder).embed(TEXTS)).sum(axis=1)
    assert 0.98 < cosines.min() < 1 - 1e-6
    assert np.array_equal(rows, np.vstack([int8.embed([text]) for text in TEXTS]))
    assert np.array_equal(rows[::-1], int8.portable().embed(TEXTS[::-1]))


def test_a_tuned_encoder_is_converted_merged_and_left_as_it_was(encoder, tmp_path):
    import onnx
    from peft import LoraConfig, inject_adapter_in_model

    live, lora = loaded(encoder), LoraConfig(r=3, target_modules=["query"], init_lora_weights=False)
    frozen = live.embed(TEXTS)
    torch.manual_seed(0)
    live.trainable(lambda model: inject_adapter_in_model(lora, model))
    tuned, costs = billed(live, "embed", TEXTS)
    converted = converting.convert(live, tmp_path, "onnx")

    np.testing.assert_allclose(converted.embed(TEXTS, unit=False), tuned, atol=2e-4)
    assert abs(converted.embed(TEXTS) - frozen).max() > 0.01
    weights = onnx.load(tmp_path / "model.onnx").graph.initializer
    assert not any(sorted(weight.dims) == [3, 32] for weight in weights)
    after, own = billed(live, "embed", TEXTS)
    assert np.array_equal(after, tuned) and own == costs


@pytest.mark.slow
def test_an_adapters_hooks_go_into_the_graph(encoder, tmp_path):
    live, tuning = loaded(encoder), built_in("adapter")()
    frozen, tuning.knobs = live.embed(TEXTS), tuning.Knobs()
    for weight in live.trainable(tuning.inject).weights:
        torch.nn.init.normal_(weight, std=0.1)
    converted = converting.convert(live, tmp_path, "onnx").embed(TEXTS)
    np.testing.assert_allclose(converted, live.embed(TEXTS), atol=2e-4)
    assert abs(converted - frozen).max() > 0.01


@pytest.mark.slow
def test_what_has_no_such_form_is_refused(encoder, tmp_path):
    live = loaded(encoder)
    layer = live.model.embeddings.LayerNorm
    layer.register_forward_hook(lambda _, __, rows: torch.special.bessel_j0(rows))
    with pytest.raises(UserError, match=r"has no ONNX form .* Use `runtime: torch`"):
        converting.convert(live, tmp_path / "converted", "onnx")
    with pytest.raises(UserError, match=r"has none. Use `runtime: onnx`"):
        loaded(tiny_media.tiny_image_encoder(tmp_path / "resnet", "resnet"), "int8")


def test_attention_is_fused_and_each_layer_has_four_products(encoder):
    import onnx

    nodes = onnx.load(folder_of(loaded(encoder, "int8").spec) / "model.onnx").graph.node
    assert [len(node.input) for node in nodes if node.op_type == "Attention"] == [3, 3]
    operators = [node.op_type for node in nodes]
    assert operators.count("DynamicQuantizeMatMul") == 8
    assert not {"MatMul", "Transpose"} & set(operators)
    assert not any(node.metadata_props for node in nodes)


@pytest.mark.parametrize("smoothed", [True, False])
def test_a_large_channel_leaves_the_others_their_precision(smoothed, tmp_path):
    generator = np.random.default_rng(0)
    rows, weights = generator.normal(size=(2, 64, 64)).astype(np.float32)
    rows[:, 0] *= 100
    weights[0] /= 100
    text = "<ir_version: 10, opset_import: ['': 23]> g (float[1, n, 64] input) => (float[1, n, 64]"
    text += " vector) <float[64, 64] w> {p = MatMul(input, w) vector = Identity(p)}"
    model = ir.from_onnx_text(text.replace("'", '"'), initializers=[ir.tensor(weights, name="w")])
    graphs.quantise(model, [rows[:32] if smoothed else np.ones_like(rows)])
    graphs.save(model, tmp_path / "model.onnx")
    exact = rows[32:] @ weights
    error = Graph(tmp_path / "model.onnx").run(rows[32:]) - exact
    assert (np.linalg.norm(error) < 0.05 * np.linalg.norm(exact)) == smoothed


def test_a_gates_score_follows_the_runtime_and_shares_only_its_passes(project, encoder):
    frozen = {"backbone": str(encoder), "grid": {"runtime": ["int8", "torch"]}}
    project.study["methods"] = {"simpleshot": frozen}
    project.study["gates"] = {"gate": {"actions": ["simpleshot"], "lambdas": [1]}}
    project.task["dev_episodes"] = 2
    project.write_table(tickets(20))
    gate = project.plan().gates["gate"]
    assert gate.scores[0].knobs["runtime"] == "int8"
    sharing = [own.config for own in gate.actions if own.first_pass == gate.scores[0].first_pass]
    assert sharing == ["runtime=int8"]


def test_three_runtimes_lie_in_one_study(study):
    log = study.log()
    assert set(log["status"]) == {"ok"}
    by_runtime = dict(list(log.groupby(log["knobs"].map(lambda k: json.loads(k)["runtime"]))))
    on_torch, on_onnx, on_int8 = (by_runtime[name][:4] for name in ("torch", "onnx", "int8"))
    assert list(by_runtime["onnx"]["utility"]) == list(by_runtime["torch"]["utility"])
    for cost in ("tokens_infer", "flops_infer", "tokens_adapt"):
        assert list(on_torch[cost]) == list(on_onnx[cost]) == list(on_int8[cost])
    assert on_torch["seconds_offline"].max() == 0
    assert on_onnx["seconds_offline"].min() > 0 and on_int8["joules_offline"].min() > 0

    manifest = ResultsFolder(study.results).manifest
    assert len(manifest.embeddings) == 3
    assert sorted(own.serves[0][2] for own in manifest.trainings.values()) == [
        "runtime=int8",
        "runtime=onnx",
    ]


def test_the_knob_at_its_default_changes_no_key(study, project, encoder):
    project.study = study.study | {"methods": {"simpleshot": {"backbone": str(encoder)}}}
    keys = [run.cell.key for run in study.plan().runs]
    assert project.plan().runs[0].cell.key == keys[0] and len(set(keys)) == 3


@pytest.mark.parametrize("by_snakemake", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_second_study_imports_no_torch(by_snakemake, study, project, encoder, monkeypatch):
    """So it converts nothing either."""
    barred = project.write("barred/torch.py", "raise ImportError('torch was imported')")
    monkeypatch.setenv("PYTHONPATH", str(barred.parent), prepend=os.pathsep)
    project.write("heads.py", "import carbonbench as cb\n" + PLUG_IN)
    frozen = {"backbone": str(encoder), "runtime": "int8"}
    project.study["methods"] = {"own": {"method": "heads.py:Near", **frozen}}
    project.study["methods"] |= dict.fromkeys(["linear_probe", "ridge"] * by_snakemake, frozen)
    project.study["protocol"]["metered"], project.task["episodes"] = 2, 24
    project.cli("run", "study.yaml") if by_snakemake else project.run_jobs()
    log = project.log()
    assert set(log["status"]) == {"ok"}
    first = study.log().query("config == 'runtime=int8'")
    assert log["seconds_offline"].max() == first["seconds_offline"].max()
    if by_snakemake:
        project.cli("verify", project.results)


PLUG_IN = """
class Near(cb.Method):
    def adapt(self, support, seed):
        return self.backbone.embed(support.inputs), support.targets

    def evaluate(self, queries, state, seed):
        return [state[1][at] for at in (self.backbone.embed(queries.inputs) @ state[0].T).argmax(1)]
"""


def test_damaged_files_count_as_missing(encoder, tmp_path, monkeypatch):
    spec = loaded(encoder, "int8").spec
    shutil.copytree(folder_of(spec).parent, tmp_path / "derived")
    monkeypatch.setenv("CARBONBENCH_CACHE", str(tmp_path))
    assert recall_derived(spec)
    with (folder_of(spec) / "model.onnx").open("ab") as file:
        file.write(b"0")
    assert recall_derived(spec) is None


def test_a_conversion_that_fails_its_check_stops_the_study(project, encoder, monkeypatch):
    other = tiny_models.tiny_encoder(project.folder / "other", seed=1)
    wrong = folder_of(loaded(encoder, "onnx").spec) / "model.onnx"
    monkeypatch.setattr(converting, "_write_graph", lambda _, file, __: shutil.copy(wrong, file))
    project.study["methods"] = {"simpleshot": {"backbone": str(other), "runtime": "onnx"}}
    project.in_process = True
    with pytest.raises(UserError, match=r"off by .* the limit is 0.001. Use `runtime: torch`"):
        project.run_jobs()
    assert not Store().addresses("shards")
    assert recall_derived(project.plan().runs[0].cell.setup.backbone) is None


@pytest.mark.parametrize(
    ("entry", "changes", "message"),
    [
        ({"method": "lora"}, {}, "for frozen encoders.*trainable.*export --runtime"),
        ({"method": "protonet"}, {}, "for frozen encoders.*learnable"),
        ({"backbone": "tfidf"}, {}, "pretrained text or image encoder, and not 'tfidf'"),
        ({"method": "icl", "backbone": "lm"}, {}, "encoder, and not 'lm'"),
        ({"method": "trivial", "backbone": None}, {}, "no backbone"),
        ({"runtime": "int4"}, {}, "Did you mean 'int8'"),
        ({}, {"shift": {"rotate": {"angle": 30, "rank": 2}}}, "`rotate`.*`runtime: torch`"),
        ({}, {"hardware": {"device": "cuda", "gpu_model": "H100"}}, "on the CPU.*device: auto"),
    ],
)
def test_a_config_that_cannot_use_it_is_refused(entry, changes, message, project, encoder):
    if entry.get("backbone") == "lm":
        tiny_models.tiny_lm(project.folder / "lm")
    usual = {"method": "simpleshot", "backbone": str(encoder), "runtime": "int8"}
    project.study["methods"] = {"one": usual | entry}
    (project.task if "shift" in changes else project.study).update(changes)
    with pytest.raises(UserError, match=message):
        project.plan()


def test_a_plug_in_keeps_a_knob_of_that_name(project, encoder):
    source = PLUG_IN.replace(
        "        return self", "        self.knobs.runtime\n        return self"
    )
    project.write("heads.py", "import carbonbench as cb\n" + source)
    entry = {"method": "heads.py:Near", "backbone": str(encoder), "runtime": "short"}
    project.study["methods"] = {"own": entry}
    setup = project.plan().runs[0].cell.setup
    assert setup.knobs["runtime"] == "short" and setup.backbone.uses_torch
