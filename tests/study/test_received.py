"""A results folder that has been moved runs again from its records/config.yaml."""

import json
import shutil
import tarfile
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest
from huggingface_hub import constants, hf_api
from loopback_hub import LoopbackHub
from project import CHECKOUT, PLUGIN, Project, tickets
from tiny_static import tiny_static

import carbonbench as cb
from carbonbench.core.hashing import digest
from carbonbench.core.store import Store
from carbonbench.harness.launching.preparation import fetch_models
from carbonbench.study import reading
from carbonbench.study.planner import make_plan

STUDY = Path("shared/records/config.yaml")
IMPORTED = "open('imported', 'w').close()\n"
SELECTOR = """
from carbonbench import Selector

class First(Selector):
    def gains(self):
        return -self.candidates.similarity
"""


class Colleague(Project):
    """A folder with nothing in it but another's results."""

    def __init__(self, results, monkeypatch):
        self.folder, self.in_process, self.file = results.parents[2] / "colleague", True, STUDY
        self.study = {"name": "shared-rerun"}
        shutil.copytree(results, self.folder / "shared")
        monkeypatch.chdir(self.folder)

    def save(self):
        return self.file


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("CARBONBENCH_CACHE", str(tmp_path / "cache"))
    project = Project(tmp_path / "author")
    project.in_process = True
    monkeypatch.chdir(project.folder)
    return project


@pytest.fixture
def colleague(project, monkeypatch):
    project.write("mine.py", IMPORTED + PLUGIN)
    project.run_jobs()
    return Colleague(project.results, monkeypatch)


@contextmanager
def serving(models, cache, monkeypatch):
    hub = LoopbackHub(models)
    template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
    settings = {"ENDPOINT": hub.url, "HUGGINGFACE_CO_URL_TEMPLATE": template}
    settings |= {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": False}
    settings |= {"HF_HUB_DISABLE_XET": True, "HF_HUB_DISABLE_IMPLICIT_TOKEN": True}
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setattr(hf_api.api, "endpoint", hub.url)
    try:
        yield hub
    finally:
        hub.stop()


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_it_gives_the_same_keys_and_predictions_and_leaves_the_folder_alone(project, monkeypatch):
    project.write("a/same.py", PLUGIN.replace("else 0", "else WRONG") + "from near import WRONG")
    project.write("a/near.py", "WRONG = 1")
    project.write("b/same.py", PLUGIN)
    project.write("random.py", SELECTOR)
    project.write("lab/__init__.py", "")
    project.write("lab/base.py", PLUGIN)
    project.write("lab/methods.py", "from .base import Guess\nclass Own(Guess): pass")
    project.study["memories"] = {"main": {"kind": "labelled", "source": "dev"}}
    project.study["methods"] = {
        "a": {"method": "a/same.py:Guess", "skill": 0.5},
        "b/same.py:Guess": {"skill": 0.5},
        "lab": {"method": "lab.methods:Own"},
        "ridge": {"backbone": "tfidf", "retrieved": 2, "grid": {"selector": "random.py:First"}},
    }
    assert (project.run_jobs().status == "ok").all()
    keys = [run.cell.key for run in project.plan().runs][:3]  # A selector's path is a knob.
    colleague = Colleague(project.results, monkeypatch)
    shutil.move(project.folder / "tickets.csv", "shared")
    colleague.write("tickets.csv", "text,label\nmine,own")
    before = files("shared")
    assert "/near.py" in colleague.cli("plan", STUDY, "--trust-code")
    assert [run.cell.key for run in colleague.plan().runs][:3] == keys
    colleague.run_jobs()
    assert colleague.predictions().equals(project.predictions())
    assert files("shared") == before and not colleague.manifest()["warnings"]
    assert cb.Results(STUDY).folder == colleague.results


def test_nothing_imports_its_code_until_the_user_agrees_to_just_that_code(colleague, project):
    shutil.copy(project.folder / "tickets.csv", ".")
    (plugin,) = Path("shared/records/plugins").glob("*/mine.py")
    own = colleague.write("own.yaml", f"extends: {STUDY}")
    for command in (["plan", STUDY], ["check", STUDY], ["check", STUDY, "--episode", 0]):
        assert f"run {plugin}" in colleague.cli(*command, status=2)
    assert "--trust-code" in colleague.cli("plan", own, status=2)
    with pytest.raises(cb.UserError, match="trust_code=True"):
        make_plan({"extends": str(STUDY)}, Store())
    assert [own.hash for own in cb.episodes(STUDY)] == list(project.log().episode_hash)
    own.write_text(f"extends: {STUDY}\nmethods: {{guess: false, trivial: }}")
    colleague.cli("plan", own)
    assert not Path("imported").exists()

    assert f"Trusted to run {plugin}" in colleague.cli("check", STUDY, "--trust-code")
    assert Path("imported").exists() and "ok" in colleague.cli("check", STUDY, "--episode", 0)
    (copy,) = Path("results/store/given").glob("*/mine.py")
    copy.write_text(PLUGIN)
    assert f"{copy} is an edited copy" in colleague.plan().warnings[0]
    plugin.write_text(f"{PLUGIN}# another")
    assert "--trust-code" in colleague.cli("plan", STUDY, status=2)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{method: 'shared/x.py:A'}", "holds nothing for the plug-in shared/x.py:A"),
        ("{method: ridge, grid: {selector: ['shared.x:A']}}", "holds nothing for"),
        ("{method: ridge, backbone: 'tfidf + shared.x:A'}", "holds nothing for"),
        (
            "{method: icl, backbone: {api: 'http://127.0.0.1:9/v1', model: m, key_env: MY_KEY}}",
            r"send the data to http://127.0.0.1:9/v1, with the key in \$MY_KEY",
        ),
    ],
)
def test_neither_does_what_its_records_do_not_list(colleague, entry, message):
    colleague.write("shared/x.py", IMPORTED)
    colleague.edit(STUDY, "\nmethods:\n", f"\nmethods:\n  added: {entry}\n")
    with pytest.raises(cb.UserError, match=message):
        colleague.plan()
    assert not Path("imported").exists()


def test_an_export_takes_the_recorded_plug_in_once_the_user_agrees(colleague, project):
    shutil.copy(project.folder / "tickets.csv", "shared")
    colleague.write("mine.py", f"{IMPORTED}a namesake")
    command = ["export", "shared", "--out", "model", "--keep-examples"]
    (plugin,) = Path("shared/records/plugins").glob("*/mine.py")
    assert f"run {plugin}" in colleague.cli(*command, status=2) and not Path("imported").exists()
    assert "accuracy" in colleague.cli(*command, "--trust-code")
    assert cb.load("model", trust_code=True).predict(["invoice refund"]) == ["billing"]
    colleague.run_jobs()  # which stores the same keys here
    colleague.cli(*command)
    STUDY.unlink()
    assert "would use mine.py:Guess" in colleague.cli(*command, status=2)


def test_an_export_asks_even_if_the_store_came_along(colleague, project):
    shutil.copytree(project.folder, "theirs", ignore=shutil.ignore_patterns("imported"))
    options = ["--out", "model", "--keep-examples"]
    assert "--trust-code" in colleague.cli("export", "theirs/results/study", *options, status=2)
    assert not list(Path().rglob("imported"))
    colleague.cli("export", project.results, *options)  # where this user ran it


def test_a_fixed_test_set_is_found_and_a_suite_keeps_its_label(project, monkeypatch):
    project.write("test.csv", "text,label\nrefund my fee,billing\nreset my code,login\n")
    project.study["tasks"] = {"fixed": {"dataset": {"path": "tickets.csv", "test": "test.csv"}}}
    project.study["methods"] = {"trivial": {}}
    suite = project.write("suite.yaml", json.dumps(project.study))
    monkeypatch.setitem(reading.SUITES, "suite/v0", digest(project.study))
    monkeypatch.setattr(reading, "suite_path", lambda name: suite if "v0" in name else Path(name))
    project.study = {"extends": "suite/v0"}
    project.run_jobs()
    colleague = Colleague(project.results, monkeypatch)
    shutil.copy(project.folder / "tickets.csv", "shared")
    with pytest.raises(cb.UserError, match=r"'test.csv' is not here"):
        colleague.plan()
    shutil.copy(project.folder / "test.csv", "shared")
    assert colleague.plan().shards.keys() == project.plan().shards.keys()
    for name in ("tickets.csv", "test.csv"):  # at the suite's own paths
        Path("shared", name).replace(name)
    assert colleague.plan().suite.label == "suite/v0, official"
    colleague.edit(STUDY, "\nseed: 0", "\nseed: 1")
    assert colleague.plan().suite.changes == ["seed"]


def test_data_is_named_if_missing_and_checked_by_content(colleague):
    output = colleague.cli("plan", STUDY, "--trust-code", status=2)
    assert "'tickets.csv' is not here" in output and "to shared/tickets.csv" in output
    colleague.write_table(tickets()[1:])
    with pytest.raises(cb.UserError, match=r"tickets.csv is not the data .* 47 rows.* 48"):
        colleague.plan()
    colleague.file = colleague.write("own.yaml", f"extends: {STUDY}")
    assert "is not the data" in colleague.plan().warnings[0]
    pd.DataFrame(tickets()[::-1], columns=["text", "label"]).to_parquet("other.parquet")
    Path("tickets.csv").unlink()
    task = "tasks: {tickets: {dataset: {path: other.parquet}}}"
    colleague.write("own.yaml", f"extends: {STUDY}\n{task}")
    assert not colleague.plan().warnings

    shutil.move("shared", "results/own")
    colleague.write("own.yaml", f"extends: results/own/records/config.yaml\n{task}")
    with pytest.raises(cb.UserError, match="would overwrite results/own"):
        colleague.plan()


def test_only_what_differs_is_a_warning(project, monkeypatch):
    rows = list(enumerate(tickets()))
    sets = [f"{text},{label}{';rare' * (not at)}{';a' * (at % 2)}" for at, (text, label) in rows]
    project.write("sets.csv", "\n".join(["text,label", *sets]))
    project.write("y.csv", "\n".join(["text,label", *(f"{t},{at / 7}" for at, (t, _) in rows)]))
    few = {"shots": 2, "queries": 2, "episodes": 1}
    project.study["tasks"] = {
        "sets": few | {"dataset": "sets.csv", "family": "multi_label", "ways": 2},
        "numbers": few | {"dataset": "y.csv", "family": "regression"},
    }
    project.study["methods"] = {"ridge": {"backbone": "tfidf"}}
    project.run_jobs()
    monkeypatch.setattr(project, "save", lambda: Path("results/study/records/config.yaml"))
    assert project.plan().folder == Path("results/study-rerun")
    assert project.plan().warnings == project.manifest()["warnings"]
    project.edit("results/study/manifest.json", '"penalty": 1.0', '"penalty": 3.0')
    project.edit("results/study/records/config.yaml", "seed: 0", "seed: 1")
    episodes, _, knob = project.plan().differences
    assert "'sets' may have other episodes" in episodes and "had `penalty: 3.0`" in knob


@pytest.mark.parametrize(
    "name", [pytest.param("owner/model", marks=pytest.mark.slow), "owner/model@main"]
)
def test_models_are_those_that_were_measured(project, tmp_path, monkeypatch, name):
    model = tiny_static(project.folder / "encoder")
    served = {"owner/model": {path.name: path.read_bytes() for path in model.iterdir()}}
    with serving(served, tmp_path / "hub", monkeypatch) as hub:
        project.study["methods"] = {"simpleshot": {"grid": {"backbone": [name, "encoder"]}}}
        fetch_models(run.cell.setup for run in project.plan().runs)
        project.run_jobs()
        hub.commit = "b" * 40
        colleague = Colleague(project.results, monkeypatch)
        with pytest.raises(cb.UserError, match=r"2 problems(.|\n)*model's folder 'encoder' is not"):
            colleague.plan()
        shutil.copy(project.folder / "tickets.csv", ".")
        shutil.copytree(model, "shared/encoder")
        # The first release recorded a commit only in the manifest.
        for recorded in ("a" * 40, "main"):
            colleague.edit(STUDY, "a" * 40, recorded)
            assert colleague.plan().runs[0].cell.setup.backbone.identity["commit"] == "a" * 40
        colleague.edit("shared/encoder/config.json", "{", '{"edited": 1, ')
        with pytest.raises(cb.UserError, match="encoder' is not the model that shared was"):
            colleague.plan()


@pytest.mark.slow
def test_the_first_releases_folder(project, monkeypatch):
    with tarfile.open(CHECKOUT / "tests/promises/stored/0.1.0.tar.xz") as archive:
        archive.extractall("old", filter="data")
    colleague = Colleague(project.folder / "old/results/study", monkeypatch)
    shutil.copy(project.folder / "old/tickets.csv", ".")
    assert "/mine.py" in colleague.cli("plan", STUDY, status=2)
    colleague.cli("plan", STUDY, "--trust-code")
    columns = ["task", "split", "method", "config", "episode", "repeat"]
    then = pd.read_parquet("shared/episodes.parquet").query("method == 'overlap'")
    both = then.merge(colleague.run_jobs(), on=columns)
    assert len(both) == len(then) and both.metered.all()
    assert both.episode_hash_x.equals(both.episode_hash_y) and both.utility_x.equals(both.utility_y)
