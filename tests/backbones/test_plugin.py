"""A user's own backbone is keyed, metered, checked and exported like a built-in one."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from exports import contents, exported
from model_bench import QUERIES, cost, episode, load, prepare, run
from project import tickets
from tiny_static import tiny_static

import carbonbench
from carbonbench.backbones import registry
from carbonbench.core.errors import UserError
from carbonbench.core.store import Store
from carbonbench.deploy.restoring import restore
from carbonbench.methods.simpleshot import SimpleShot

NAME = "my_models.py:Letters"
SOURCE = """
import numpy as np

from carbonbench import BackbonePlugin


class Letters(BackbonePlugin[str]):
    files = ["weights/table.npy"]

    def load(self):
        self.table = np.load(self.path("weights/table.npy"))

    def embed(self, inputs):
        with open("embedded.txt", "a") as log:
            print(len(inputs), file=log)
        rows = np.stack([self.table[list(text.encode())].mean(axis=0) for text in inputs])
        return rows


class Counted(Letters):
    def flops(self, inputs):
        return 1000 * len(inputs)

    def tokens(self, inputs):
        return 7 * len(inputs)
"""


@pytest.fixture
def own(project):
    project.write("my_models.py", SOURCE)
    (project.folder / "weights").mkdir()
    np.save("weights/table.npy", np.random.default_rng(0).normal(size=(256, 32)))
    project.study["methods"] = {"it": {"method": "simpleshot", "backbone": NAME}}
    project.in_process = True
    return project


def keys(project):
    return {run.cell.key for run in project.plan().runs if run.method == "it"}


def test_its_key_follows_the_source_that_it_reaches_and_its_files(own):
    first = keys(own)
    own.edit("my_models.py", "1000", "2000")  # in another class
    Path("my_models.py").rename("moved.py")
    own.study["methods"]["it"]["backbone"] = "moved.py:Letters"
    assert keys(own) == first
    assert any("class Letters" in text for text in own.plan().plugins.values())

    spec = registry.resolve("moved.py:Letters", Store())
    assert not registry.is_edited(spec)
    np.save("weights/table.npy", np.ones((256, 32)))
    assert registry.is_edited(spec) and (second := keys(own)) != first
    own.edit("moved.py", ".mean(", ".sum(")
    assert keys(own) not in (first, second)


def test_its_files_are_found_beside_it_from_any_folder(own, monkeypatch):
    here = registry.resolve(NAME, Store())
    (own.folder / "other").mkdir()
    monkeypatch.chdir("other")
    assert registry.resolve(f"../{NAME}", Store()).identity == here.identity
    assert load(f"../{NAME}").embed(QUERIES).shape == (3, 32)


def test_a_study_shares_its_calls_and_knows_only_the_costs_that_it_declares(own):
    own.task["episodes"] = 24
    own.study["protocol"] = {"metered": 4}
    grid = {"backbone": [NAME, "my_models.py:Counted"]}
    own.study["methods"] = {"simpleshot": {"grid": grid}, "ridge": {"grid": grid}}
    log = own.run_jobs()
    assert set(log["status"]) == {"ok"} and log["utility"].mean() > 0.45
    assert len(own.plan().trainings) == 2  # a table each

    metered = log[log["metered"] & log["method"].isin(["simpleshot", "ridge"])]
    counted = metered["config"].str.contains("Counted")
    assert metered.loc[~counted, ["flops", "tokens", "forward_passes"]].isna().all(axis=None)
    assert (metered["seconds"] > 0).all() and metered["joules"].notna().all()
    assert set(metered.loc[counted, "tokens_infer"]) == {7 * 6}
    assert (metered.loc[counted, "flops_infer"] > 6000).all()
    # Both methods are billed one measurement of each call.
    assert (metered.groupby(["config", "episode"])["seconds_embedding"].std() < 1e-9).all()
    # Unmetered episodes look their 12 inputs up.
    assert sum(map(int, Path("embedded.txt").read_text().split())) < 2 * 20 * 12


FAULTS = {
    "rows[:, 0]": r"returns the shape \[12\] for 12 inputs",
    "rows.T": r"returns the shape \[32, 12\] for 12 inputs",
    "rows[:, :len(inputs)]": r"shape \[1, 1\] for 1 input. Return \[1, 12\]",
    "None": "returns NoneType, which is no dense array",
    "[list(text.encode()) for text in inputs]": "returns list, which is no dense array",
    "rows * np.nan": "returns NaN or infinity for '",
    "rows + np.random.normal(size=rows.shape)": "a different answer each time",
    "rows - rows.mean(axis=0)": "depends on the batch",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_check_names_a_fault(own, fault):
    own.edit("my_models.py", "return rows", f"return {fault}")
    output = " ".join(own.cli("check", "study.yaml", "--method", "it", status=1).split())
    assert re.search(f"'{NAME}'.*{FAULTS[fault]}", output), output
    assert not list(Store().addresses("shards"))


@pytest.mark.parametrize("fault", ["rows.T", "rows * np.nan", "rows - rows.mean(axis=0)"])
def test_a_fault_fails_metered_and_unmetered_episodes(own, fault):
    own.edit("my_models.py", "return rows", f"return {fault}")
    own.task["episodes"], own.study["protocol"] = 8, {"metered": 2}
    log = own.run_jobs().query("method == 'it'")
    assert set(log["status"]) == {"error"} and log["error"].str.contains(NAME).all()


@pytest.mark.slow
def test_nan_for_one_input_fails_only_its_episodes(own):
    own.edit("my_models.py", "return rows", "return rows / [['case3b' not in t] for t in inputs]")
    own.task |= {"episodes": 12, "split": {"dev": 0}}
    with np.errstate(divide="ignore"):
        log = own.run_jobs().query("method == 'it'")
    assert set(log["status"]) == {"ok", "error"}
    assert log["error"].dropna().str.contains("case3b").all()


def test_weights_that_differ_at_each_load_are_named_and_never_scored(own):
    drawn = "np.random.default_rng().normal(size=(256, 32))"
    own.edit("my_models.py", 'np.load(self.path("weights/table.npy"))', drawn)
    assert "each time that it is loaded" in own.cli("check", "study.yaml", status=1)
    own.study["protocol"]["meter_support"] = False  # The support comes from a table.
    log = own.run_jobs().query("method == 'it'")
    assert log["error"].str.contains("each time that it is loaded").all()


def test_check_passes_a_sound_one_and_holds_its_flops_to_torch(own):
    assert "FAIL" not in own.cli("check", "study.yaml")
    own.edit("my_models.py", "import numpy as np", "import numpy as np\nimport torch")
    own.edit("my_models.py", "return rows", "return torch.tensor(rows) @ torch.eye(32).double()")
    own.study["methods"]["it"]["backbone"] = "my_models.py:Counted"
    assert "Torch ran 2.46e+04 FLOPs" in own.cli("check", "study.yaml", status=1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('["weights/table.npy"]', '["gone.npy"]', "declares 'gone.npy', which is missing"),
        ('["weights/table.npy"]', '"weights/table.npy"', "no list of paths"),
        ("    files =", "    modality = 'images'\n    files =", "Use one of: text"),
        ("    files =", "    modality = 'image'\n    files =", "reads images, and the task has"),
        ("    files =", "    batch_size = 0\n    files =", "from 1 up"),
        ("def embed", "def encode", "lacks embed"),
        ("(BackbonePlugin[str])", "", "subclass of carbonbench.BackbonePlugin"),
        ("def load(self)", "def __init__(self, size)", "needs arguments"),
    ],
)
def test_a_mistake_in_the_class_stops_the_plan(own, old, new, message):
    own.edit("my_models.py", old, new)
    with pytest.raises(UserError, match=message):
        own.plan()


def test_a_file_that_it_does_not_declare_cannot_be_found_by_path(own):
    own.edit("my_models.py", '["weights/table.npy"]', "[]")
    with pytest.raises(UserError, match="not among its `files`"):
        load(NAME)


@pytest.mark.parametrize(
    ("modality", "row"),
    [
        ("image", "np.asarray(x.resize((4, 4))).ravel() - 127.0"),
        ("audio", "abs(np.fft.rfft(x.samples, 64))"),
        ("features", "x"),
        ("image_text", "[len(x.text), *x.image.size]"),
    ],
)
def test_it_reads_any_modality_in_batches(project, modality, row):
    source = f"""
import numpy as np
from carbonbench import BackbonePlugin

class Own(BackbonePlugin):
    modality, batch_size = "{modality}", 4
    def embed(self, inputs):
        assert len(inputs) <= 4
        return [{row} for x in inputs]
"""
    project.write("reads.py", source)
    backbone, (support, queries) = load("reads.py:Own"), episode(modality)
    expected = np.array([eval(row, {"np": np, "x": x}) for x in support.inputs])
    assert backbone.embed(support.inputs, unit=False) == pytest.approx(expected)
    assert len(run(prepare(SimpleShot, backbone), support, queries).labels) == 3
    assert cost(backbone, "flops") is None and backbone.describe()["flop_estimator"] is None


def test_it_can_be_averaged_with_a_built_in_encoder(own):
    static = tiny_static(own.folder / "static")
    both, alone = load(f"{NAME} + {static}"), [load(NAME), load(static)]
    cosines = [(rows := one.embed(QUERIES)) @ rows.T for one in (both, *alone)]
    assert cosines[0] == pytest.approx((cosines[1] + cosines[2]) / 2, abs=1e-5)
    assert both.notes() == {"truncated_inputs": 0} and both.spec.plugins == [NAME]


@pytest.mark.parametrize(
    "declared", ["weights/table.npy", pytest.param("weights", marks=pytest.mark.slow)]
)
def test_an_export_holds_its_code_and_files_and_runs_only_with_trust(own, declared, monkeypatch):
    if declared == "weights":
        own.edit("my_models.py", 'path("weights/table.npy")', 'path("weights") / "table.npy"')
        own.edit("my_models.py", '["weights/table.npy"]', '["weights"]')
    manifest = exported(own)
    assert manifest.contains_code and manifest.backbones[0]["included"]
    assert b"case3b" not in contents("model")
    texts = ["invoice refund fee", "password locked signin"]
    expected = carbonbench.load("model", trust_code=True).predict_proba(texts)

    shutil.move("model", elsewhere := own.folder / "elsewhere" / "model")
    shutil.rmtree("weights")
    Path("my_models.py").unlink()
    monkeypatch.chdir(elsewhere.parent)
    with pytest.raises(UserError, match=r"my_models\.py:Letters.*trust_code"):
        carbonbench.load("model")
    found = carbonbench.load("model", trust_code=True).predict_proba(texts)
    assert np.array(found) == pytest.approx(np.array(expected))


@pytest.mark.slow
def test_fit_takes_it_though_its_study_runs_in_another_folder(own):
    own.write_table(tickets(30))
    model = carbonbench.fit("tickets.csv", backbone=NAME, budget={"latency_p95": 1}, progress=False)
    assert list(model.predict(["invoice refund fee"])) == ["billing"]
    log = model.results.episodes
    assert set(log["status"]) == {"ok"} and log.query("metered")["flops"].isna().any()


def test_an_export_cannot_convert_it(own):
    with pytest.raises(UserError, match="converts no plug-in"):
        exported(own, runtime="int8")


def test_a_plug_in_deep_inside_a_folders_backbone_still_needs_trust(own):
    exported(own)
    parts = json.loads(Path("model/setup.json").read_text())
    for _ in range(2):
        inner = parts["setup"]["backbone"]
        parts["setup"]["backbone"] = inner | {"kind": "averaged", "plugin": "", "parts": [inner]}
    Path("model/setup.json").write_text(json.dumps(parts))
    with pytest.raises(UserError, match="trust_code"):
        restore(Path("model"))
