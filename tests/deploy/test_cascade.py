"""A cascade's export."""

import importlib.util
import shutil
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from exports import planned
from project import TOPICS, tickets
from staged import is_even, with_stages
from tiny_models import tiny_encoder, tiny_lm

import carbonbench
from carbonbench.api.candidates import Embedder, candidates
from carbonbench.data.loading import load
from carbonbench.data.settings import Dataset
from carbonbench.deploy import timing
from carbonbench.deploy.exporting import Options, export
from carbonbench.deploy.rows import TaskRows
from carbonbench.harness.worker.building import ready_method
from carbonbench.metering.ledger import Ledger
from carbonbench.methods.common.members import AdaptedMethod

# No one word tells the class of these, so a linear stage cannot learn them.
PAIRS = {"red up": "billing", "red low": "login", "tan up": "login", "tan low": "billing"}
ROWS = tickets(20) + [(f"{text} {at}", label) for text, label in PAIRS.items() for at in range(10)]
NEW = ["refund invoice fee", "red up", "password locked reset", "tan up", "sunny in paris"]


def exported(project, **options):
    planned(project)
    return export(project.results, "cascade", Path("model"), options=Options(**options))


def in_the_study(project, texts):
    plan = project.plan()
    support = TaskRows(plan.tasks["tickets"], 0, None).support
    method = ready_method(next(run for run in plan.runs if run.members).cell, Ledger())
    return AdaptedMethod.fit(method, support, 0).predict(texts, support, 0)


def on_ngrams(project, last):
    project.write_table(ROWS)
    with_stages(project, last, tolerance=0.03)["early"] = {"method": "ridge", "backbone": "tfidf"}


def own_runtime():
    spec = importlib.util.spec_from_file_location("its_own", "model/predict.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_it_is_portable_where_its_stages_are_and_predicts_as_in_the_study(project):
    on_ngrams(project, {"method": "kernel_ridge", "backbone": "tfidf"})
    manifest, expected = exported(project, appraise=True), in_the_study(project, NEW)
    assert manifest.is_portable and set(expected.artefacts["answered_by"]) == {0, 1}
    assert sum(stage.share for stage in manifest.staging.stages) == pytest.approx(1)
    assert "loses at most 3% of accuracy against last alone" in str(manifest)
    for model in (carbonbench.load("model"), own_runtime().load("model")):
        np.testing.assert_allclose(model.scores(NEW), expected.scores, atol=1e-4)
        assert model.predict(NEW[::2], abstain=True) == ["billing", "login", None]


def test_a_later_stage_loads_when_an_input_first_reaches_it(project):
    with_stages(project)
    project.edit(
        "stages.py",
        "    def adapt(",
        "    def setup(self):\n        self.log('setup')\n\n    def adapt(",
    )
    assert exported(project).contains_code
    with pytest.raises(carbonbench.UserError, match="trust_code"):
        carbonbench.load("model")
    Path("asked-1.txt").unlink()
    model, stale = (carbonbench.load("model", trust_code=True) for _ in range(2))
    (sure, label), (unsure, _) = tickets(2)[:2]
    assert is_even(sure) and model.predict([sure]) == [label]
    assert not Path("asked-1.txt").exists()
    assert model.predict([sure, unsure]) == [label, label]
    assert Path("asked-1.txt").read_text().splitlines() == ["setup", unsure]

    project.write_table(tickets(13))
    exported(project)
    with pytest.raises(carbonbench.UserError, match="has changed or gone"):
        stale.predict([unsure])


def test_a_stage_that_earns_nothing_is_left_out(project):
    with_stages(project, {"method": "ridge", "backbone": "tfidf"}, tolerance=0.01)
    manifest = exported(project)
    assert not manifest.contains_code and "takes 299 unrelated rows" in str(manifest)
    assert carbonbench.load("model").predict(NEW[:1]) == ["billing"]


@pytest.mark.parametrize(
    "last",
    [
        {"method": "lora", "steps": 2, "lr": 0.05},
        pytest.param({"method": "icl", "demos": 4}, marks=pytest.mark.slow),
        pytest.param({"method": "simpleshot", "centre": "dev"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_a_model_that_is_tuned_or_prompted_keeps_its_scores(last, project, tmp_path):
    make = tiny_lm if last["method"] == "icl" else tiny_encoder
    with_stages(project, {**last, "backbone": str(make(tmp_path / "backbone"))})
    project.task["split"] = {"dev": 0.3 if "centre" in last else 0}
    texts = [text for text, _ in tickets(2)]
    manifest, expected = exported(project), in_the_study(project, texts)
    assert not manifest.is_portable and set(expected.artefacts["answered_by"]) == {0, 1}
    model = carbonbench.load("model", trust_code=True)
    np.testing.assert_allclose(model.scores(texts), expected.scores, atol=1e-4)
    assert len(model.answers(texts)) == len(texts) and model.classes == sorted(TOPICS)


@pytest.mark.slow
@pytest.mark.parametrize("last", [{"method": "blend"}, {"method": "lora", "steps": 1}], ids=str)
def test_a_graph_starts_when_first_needed_even_if_its_folder_has_gone(last, project, tmp_path):
    on_ngrams(project, {**last, "backbone": str(tiny_encoder(tmp_path / "encoder"))})
    manifest = exported(project, runtime="int8")
    assert manifest.is_portable and any("runs on int8" in own for own in manifest.differences)
    expected, model = carbonbench.load("model").scores(NEW), carbonbench.load("model")
    shutil.rmtree("model")
    graph = model._score.scorers[1].head.terms[0].encoder.graph
    assert model.predict(NEW[:1]) == ["billing"] and graph._started is None
    np.testing.assert_array_equal(model.scores(NEW), expected)
    assert graph._started is not None


@pytest.mark.slow
def test_converting_it_leaves_a_static_stage_static(project, tmp_path):
    last = {"method": "lda", "backbone": str(tiny_encoder(tmp_path / "encoder"))}
    with_stages(project, last, tolerance=0.3)["early"] = {**last, "runtime": "static"}
    exported(project, runtime="int8")
    early, late = (own.head.terms[0].encoder for own in carbonbench.load("model")._score.scorers)
    assert (type(early).__name__, type(late).__name__) == ("TokenVectors", "OnnxText")


@pytest.mark.slow
def test_rows_that_are_out_of_scope_and_a_bound_on_errors_serve_as_for_its_last_stage(project):
    on_ngrams(project, {"method": "kernel_ridge", "backbone": "tfidf"})
    project.write_table(ROWS + [(f"weather forecast day {at}", "oos") for at in range(8)])
    manifest = exported(project, max_error=0.2)
    assert "at most 20%" in " ".join(manifest.abstention.sentences)
    texts = [*NEW[:1], "weather forecast day 9"]
    assert carbonbench.load("model").predict(texts, abstain=True) == ["billing", None]


def test_fit_tries_it_where_a_hold_out_can_show_its_tolerance(project):
    def tried(per_class):
        project.write_table(tickets(per_class))
        found = candidates(
            load(Dataset(path="tickets.csv")), [Embedder("a"), Embedder("tfidf")], 10
        )
        return [own.knobs for own in found if own.method == "cascade"]

    assert tried(93) == []
    assert tried(94) == [{"stages": ["ngrams", "blend"], "tolerance": 0.01, "episodes": 5}]


def test_its_stated_speed_allows_for_a_busy_machine(project, monkeypatch):
    on_ngrams(project, {"method": "kernel_ridge", "backbone": "tfidf"})
    exported(project)
    model = carbonbench.load("model")
    for waits, idle in ((4, 0.25), (1.25, None)):
        clocks = {"perf_counter": count(step=waits / 4), "process_time": count(step=0.25)}
        ticking = SimpleNamespace(**{name: own.__next__ for name, own in clocks.items()})
        monkeypatch.setattr(timing, "time", ticking)
        speed = timing.speed_of(model, NEW)
        assert (speed.latency_p50, speed.idle_p50) == (waits / 4, idle)
        assert ("would otherwise take about 250 ms" in str(speed)) == bool(idle)
