"""Episodes after the metered ones, which read a table of embeddings."""

import numpy as np
import pytest
import soundfile
from project import tickets
from tiny_media import clips, images, tiny_audio_encoder
from tiny_models import tiny_encoder

from carbonbench.backbones import registry
from carbonbench.backbones.spec import Runtime
from carbonbench.backbones.table import TableBackbone
from carbonbench.core.store import Store
from carbonbench.core.types import Support
from carbonbench.harness.records import ShardLog
from carbonbench.metering.ledger import Ledger
from carbonbench.methods.simpleshot import SimpleShot

PLUGINS = """
from carbonbench import Method, Predictions


class Nearest(Method):
    needs = ("embed",)

    def rows(self, inputs):
        return self.backbone.embed(inputs)

    def adapt(self, support, seed):
        return self.rows(support.inputs)[[support.labels.index(c) for c in range(3)]]

    def evaluate(self, queries, state, seed):
        scores = self.rows(queries.inputs) @ state.T
        return Predictions(scores.argmax(1), scores)


class Scribbles(Nearest):
    def rows(self, inputs):
        rows = self.backbone.embed(inputs, unit=False)
        rows[:, ::2] *= 0.5
        inputs.reverse()
        return rows / 8


class Rewords(Nearest):
    def rows(self, inputs):
        try:
            return self.backbone.embed([f"{text} please" for text in inputs[:2]] + inputs[2:])
        except BaseException:
            return self.backbone.embed(inputs)


class Prunes(Nearest):
    def setup(self):
        self.backbone.model.encoder.layer[0].output.LayerNorm.weight.data[::2] = 0
"""


@pytest.fixture
def project(project):
    project.in_process = True
    project.task |= {"episodes": 6, "split": {"dev": 0}}
    project.study["protocol"] = {"metered": 0}
    return project


def shards(project):
    plan, store = project.plan(), Store()
    return {
        run.method: [ShardLog.read(store, run.cell.address(span)) for span in plan.spans(run)]
        for run in plan.runs
    }


def assert_as_computed(project, tables=1):
    """Returns the unmetered shards."""
    log = project.run_jobs()
    assert set(log.status) == {"ok"}, log.error.dropna().iloc[0]
    assert not log.metered.any() and log[["joules", "seconds", "tokens"]].isna().all(axis=None)
    assert len(project.manifest().get("embeddings", ())) == tables
    looked_up = shards(project)
    project.study["protocol"]["metered"] = "all"
    assert project.run_jobs().metered.all()
    for method, [computed] in shards(project).items():
        for one, other in zip(looked_up[method][0].records, computed.records, strict=True):
            assert one.artefacts == other.artefacts
            found, expected = one.predictions.scores, other.predictions.scores
            if expected is None:
                assert one.labels == other.labels
            else:
                np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5, err_msg=method)
    return looked_up


@pytest.fixture
def loads(monkeypatch):
    """Grows whenever an unmetered worker loads its model."""
    found, load = [], TableBackbone.load_model
    monkeypatch.setattr(TableBackbone, "load_model", lambda own: found.append(load(own)))
    return found


def test_built_ins_read_the_table_and_load_no_model(project, loads):
    tiny_encoder(project.folder / "encoder", max_position_embeddings=12)
    project.task["shift"] = {"typos": 0.3}
    project.study["methods"] = {
        "simpleshot": {"backbone": "encoder", "normalise": False},
        "ridge": {"backbone": "encoder", "transductive": True},
    }
    records = assert_as_computed(project)["ridge"][0].records
    assert not loads
    assert any(record.artefacts["truncated_inputs"] for record in records)


@pytest.mark.parametrize(("name", "loaded"), [("Scribbles", 0), ("Rewords", 1), ("Prunes", 1)])
def test_a_plugin_gets_what_the_model_would_give(project, loads, name, loaded):
    tiny_encoder(project.folder / "encoder")
    project.write("plugins.py", PLUGINS)
    project.study["methods"] = {"own": {"method": f"plugins.py:{name}", "backbone": "encoder"}}
    assert_as_computed(project)
    assert len(loads) == loaded


def test_a_few_episodes_embed_only_their_own_rows(project, loads):
    tiny_encoder(project.folder / "encoder")
    project.write_table(tickets(100))
    project.task["episodes"] = 2
    project.study["methods"] = {name: {"backbone": "encoder"} for name in ("simpleshot", "ridge")}
    assert_as_computed(project, tables=0)
    assert len(loads) == 1


def test_images_under_a_shift_and_a_rotation(project, loads):
    for number, image in enumerate(images(18)):
        folder = project.folder / "pictures" / f"c{number // 2 % 3}"
        folder.mkdir(parents=True, exist_ok=True)
        image.save(folder / f"{number}.png")
    project.task |= {"dataset": "pictures", "episodes": 2, "shift": {"rotate": 60}}
    project.study["methods"] = {"simpleshot": {"backbone": "conv4-28"}}
    assert_as_computed(project)
    assert not loads


def test_clips(project, loads):
    tiny_audio_encoder(project.folder / "encoder")
    for number, clip in enumerate(clips(12)):
        folder = project.folder / "clips" / f"c{number // 2 % 3}"
        folder.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / f"{number}.wav", clip.samples, clip.rate)
    project.task |= {"dataset": "clips", "episodes": 1}
    project.study["methods"] = {"simpleshot": {"backbone": "encoder"}}
    assert_as_computed(project)
    assert not loads


def test_words(project, loads):
    tiny_encoder(project.folder / "encoder")
    sentences = [
        "".join(f"{word} {'O' if at else f'B-{label}'}\n" for at, word in enumerate(text.split()))
        for text, label in tickets(8)
    ]
    project.write("tagged.conll", "\n".join(sentences))
    project.task |= {"dataset": "tagged.conll", "family": "tagging"}
    project.study["methods"] = {"ridge": {"backbone": "encoder"}}
    assert_as_computed(project)
    assert not loads


@pytest.mark.parametrize(("fault", "status"), [(ValueError, "error"), (MemoryError, "oom")])
def test_a_fault_in_a_batch_costs_one_episode(project, monkeypatch, fault, status):
    project.study["methods"] = {"simpleshot": {"backbone": "tfidf"}}
    whole, adapt = project.run_jobs(), SimpleShot.adapt

    def failing(method, support, seed):
        if seed == whole.seed[4]:
            raise fault
        return adapt(method, support, seed)

    monkeypatch.setattr(SimpleShot, "adapt", failing)
    log = project.run_jobs("remeasure")
    assert list(log.status) == ["ok"] * 4 + [status, "ok"]
    assert log.output_hash.drop(4).equals(whole.output_hash.drop(4))


def test_tfidf_gives_the_same_rows_from_remembered_counts():
    texts = [text for text, _ in tickets()] + ["Ünïcode ÜNÏCODE 字", "zzz", "a"]
    spec = registry.resolve("tfidf", Store())
    plain, quick = (registry.load(spec, Runtime(), Ledger()) for _ in range(2))
    quick.stop_metering()
    for support in (texts[:10], texts[40:-2], texts[5:20]):
        for backbone in (plain, quick):
            backbone.begin_episode(Support(support, [], []))
        for inputs in (texts, support):
            np.testing.assert_allclose(quick.embed(inputs), plain.embed(inputs), atol=1e-6)


@pytest.mark.slow
def test_a_worker_with_a_table_imports_no_torch_and_loading_is_no_timeout(project):
    project.in_process = False
    tiny_encoder(project.folder / "encoder")
    project.write("plugins.py", PLUGINS)
    project.study["protocol"]["timeout_s"] = 1
    project.study["methods"] = {
        "simpleshot": {"backbone": "encoder"},
        "own": {"method": "plugins.py:Rewords", "backbone": "encoder"},
    }
    assert set(project.run_jobs().status) == {"ok"}
    torch = {name: "torch" in log.jobs[0].versions for name, [log] in shards(project).items()}
    assert torch == {"simpleshot": False, "own": True}
