"""Each page is followed from top to bottom, in a folder that has what a reader would have by then.

A block of Python runs, and is first saved if its first line names a file, as `# mine.py` does. A
block of YAML is saved likewise, or else is laid over `study.yaml`. Of the shell's commands, ours
and `python -c` run, since the others install, build or serve.
"""

import os
import re
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import in_process
import pandas as pd
import pytest
from manual import PAGES, blocks_in, name_of
from project import Project, tickets
from ruamel.yaml import YAML

import carbonbench
from carbonbench.cli.app import main
from carbonbench.report.stages import statistics

# The tutorial has a test of its own, and the others are not for following.
SKIPPED = ("tutorial.md", "results.md", "commands.md", "CHANGELOG.md", "CONTRIBUTING.md")
# These start Snakemake, or need the real data and models.
SLOW = re.compile(r"\b(carbonbench|cb)[ .](fit|review|run|plan|init|episodes|data fetch)\b")
# A whole download, a cluster, and the studies that take from minutes to hours.
TOO_LARGE = re.compile(r"fetch --all|--profile|^run( config/| suite/|$)")
STUDY = {
    "name": "tickets",
    "tasks": {
        "tickets": {
            **{"dataset": "tickets.csv", "split": {"dev": 0}},
            **{"shots": "all", "queries": "natural", "episodes": 3},
        }
    },
    "methods": {"simpleshot": {"backbone": "tfidf"}},
    "prices": {"device_hour": 0.1},
}
QUICK_START = {
    "name": "quickstart",
    "tasks": {"banking": {"dataset": "tickets.csv", "ways": 3, "shots": 2, "episodes": 4}},
    "methods": {"icl": {"method": "simpleshot", "backbone": "tfidf"}},
}


def followed_pages():
    for path in PAGES:
        blocks = [own for own in blocks_in(path.read_text("utf-8")) if own.is_run]
        steps = "".join(own.text for own in blocks if own.language in ("sh", "python"))
        if steps and path.name not in SKIPPED:
            marks = [pytest.mark.slow] * bool(SLOW.search(steps))
            yield pytest.param(blocks, id=name_of(path), marks=marks)


def command(*words):
    status, output = in_process.command(main, words)
    assert status == 0, f"carbonbench {' '.join(words)}\n{output}"


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """With tables, two finished studies and a model."""
    project = Project(tmp_path_factory.mktemp("desk"))
    # With words that show it to be English, or `fit` would convert a far larger encoder.
    project.write_table((f"what is the {text}", label) for text, label in tickets(30))
    project.in_process = True
    with chdir(project.folder):
        rows = pd.read_csv("tickets.csv")
        rows.to_excel("tickets.xlsx", index=False)
        for name in ("new.csv", "inbox.csv"):
            (rows[["text"]] + " please").to_csv(name, index=False)
        for project.study in (QUICK_START, STUDY):
            project.run_jobs()
            statistics(project.results)
        shutil.copytree("results/quickstart", "their-results")
        command("export", "results/tickets", "--out", "model")
    return project.folder


@pytest.mark.parametrize("blocks", list(followed_pages()))
def test_a_page_can_be_followed(blocks, desk, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(desk, tmp_path / "desk"))
    monkeypatch.syspath_prepend(Path.cwd())  # as in a notebook
    frame = pd.read_csv("tickets.csv").rename(columns={"label": "intent"})
    names = {"carbonbench": carbonbench, "cb": carbonbench, "frame": frame}
    for block in blocks:
        if block.language == "csv":  # A page may show it after the command that reads it.
            Path("log.csv").write_text(block.text)
    for block in blocks:
        if named := re.match(r"# (\S+\.(py|yaml))\n", block.text):
            Path(named[1]).write_text(block.text)
        elif block.language == "yaml" and "..." not in block.text:
            lay_over_the_study(block.text)
        if block.language == "python":
            exec(block.text, names)
        elif block.language == "sh":
            with chdir("."):
                for words in block.commands:
                    type_in(*words)


def lay_over_the_study(text):
    yaml = YAML(typ="safe")
    if not text.startswith("dataset:"):
        given = yaml.load(text)
        whole = {"tasks", "methods"} <= given.keys() or "extends" in given
        yaml.dump(given if whole else yaml.load(Path("study.yaml")) | given, Path("study.yaml"))


def type_in(program, *words):
    if program == "cd":
        os.chdir(*words)
    elif (program, *words[:1]) == ("python", "-c"):
        subprocess.run([sys.executable, *words], check=True)
    elif program == "carbonbench" and not TOO_LARGE.search(" ".join(words)):
        # No test may send a request to a page's hosted model.
        if words[0] in ("run", "check") and "api:" in Path(words[1]).read_text():
            words = ("plan", words[1])
        if words[0] == "init":  # Its reader has no study yet.
            Path("study.yaml").unlink(missing_ok=True)
        # No test may fail because the machine is busy.
        words = [re.sub(r"^(latency_p\d+|seconds)=.*", r"\1=100", word) for word in words]
        one_core = words[0] == "run" and "--" not in words
        command(*words, *["--", "--cores", "1"] * one_core)
