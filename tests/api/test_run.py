"""What `carbonbench.run` takes, and how it fails."""

import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from project import CHECKOUT

import carbonbench as cb
from carbonbench.api.child import as_json


def manual(language):
    page = (CHECKOUT / "docs" / "running.md").read_text()
    return re.search(f"```{language}\n(.*?)```", page, re.DOTALL)[1]


def test_a_mistake_in_a_dict_names_its_key_in_any_thread(project, capfd):
    project.task["shot"] = project.task.pop("shots")
    with ThreadPoolExecutor() as threads, pytest.raises(cb.UserError) as raised:
        threads.submit(cb.run, project.study, progress=False).result()
    assert raised.value.place == "tasks.tickets.shot"
    assert f"UserError: {raised.value}\n" == manual("text")
    assert capfd.readouterr() == ("", "")


def test_a_dict_may_hold_what_a_notebook_has_at_hand():
    given = {"path": Path("a.csv"), "grid": {"C": np.logspace(0, 1, 2), "k": range(1, 3)}}
    assert json.loads(as_json(given | {"ways": (np.int64(2), np.True_)})) == {
        "path": "a.csv",
        "grid": {"C": [1.0, 10.0], "k": [1, 2]},
        "ways": [2, True],
    }


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"tasks": {"a": {"shots": pd.DataFrame()}}}, "tasks.a.shots: A table cannot stand here"),
        ({"methods": {"m": {"method": len}}}, "methods.m.method: len is code.*Name a class"),
        ({"methods": {"m": {"grid": {"k": [1, {2}]}}}}, r"methods.m.grid.k.1: .* set\."),
        (["study.yaml"], "is not a path. Give a study's file, or a dict"),
        ("study.yml", "Did you mean 'study.yaml'"),
        (Path("tickets.csv"), "This is data, not a study"),
    ],
)
def test_what_is_no_study_is_refused_and_nothing_is_written(project, study, message):
    project.save()
    with pytest.raises(cb.UserError, match=message):
        cb.run(study)
    assert not Path("results").exists()


def test_a_folder_that_cannot_be_written_is_a_mistake(project):
    project.write("results", "a file")
    with pytest.raises(cb.UserError, match="stands in a folder's place"):
        cb.run(project.study)


@pytest.mark.slow
def test_the_manuals_example(project):
    handlers, names = list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM))), {}
    exec(manual("python"), names)
    assert names["best"].method == "simpleshot"
    assert cb.load("model").predict(["my parcel is late"]) == ["shipping"]
    assert handlers == list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM)))
    with pytest.raises(cb.UserError, match=r"^shots: The value 0 "):
        names["results"].export("model", shots=0)
    with pytest.raises(cb.UserError, match="Did you mean 'simpleshot'"):
        names["results"].export("model", method="simplshot")


@pytest.mark.slow
def test_a_run_that_gives_no_results_says_why(project):
    with pytest.raises(cb.UserError, match="stopped the run before its report"):
        cb.run(project.study, snakemake=["--dry-run"])
    with pytest.raises(cb.UserError, match=r"(?s)mistyped.*Snakemake failed. Its whole log is"):
        cb.run(project.study, snakemake="mistyped")


@pytest.mark.slow
def test_a_broken_config_leaves_the_others_results_and_can_be_retried(project):
    project.after_adapting("assert os.path.exists('mended')")
    project.study["methods"]["trivial"] = {}
    with pytest.raises(cb.UserError, match="failed on every episode"):
        cb.run(project.save())
    assert "failed episodes: 4 error" in repr(cb.Results("study.yaml"))
    project.write("mended", "")
    assert set(cb.run("study.yaml", retry_failed=True).episodes.status) == {"ok"}
