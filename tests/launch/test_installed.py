"""The package installed apart from its checkout, under a path that a shell would mangle."""

import shutil
import site
import subprocess
import sys

import pandas as pd
import pytest
from project import CHECKOUT, Project

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_run_and_fit_work_in_any_folder(tmp_path, source, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)  # which may name the checkout
    odd = tmp_path / 'it\'s a "new" $home'
    python = odd / "venv" / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", odd / "venv"], check=True)
    # The libraries come from this environment, which spares installing torch again.
    [packages] = (odd / "venv").glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(site.getsitepackages()[0])
    requirement = f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        build = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path]
        subprocess.run([*build, CHECKOUT], check=True)
        [requirement] = tmp_path.glob("*.whl")
    install = [python, "-m", "pip", "install", "--no-deps", "--ignore-installed", requirement]
    subprocess.run(install, check=True)

    project, plain = Project(odd / "my work"), Project(tmp_path / "plain")
    for each in (project, plain):
        each.study["methods"]["simpleshot"] = {"backbone": "tfidf"}
    where = project.execute(python, "-c", "import carbonbench; print(carbonbench.__file__)")
    assert where.startswith(str(packages))
    shutil.move(project.folder / "tickets.csv", project.folder / 'bob\'s "data".csv')
    project.task["dataset"] = 'bob\'s "data".csv'
    command = (python, odd / "venv" / "bin" / "carbonbench", "run", "study.yaml")
    assert project.execute(*command).endswith("Report: results/study/report.html\n")
    plain.cli("run", "study.yaml", "--", "merge")
    assert project.predictions().equals(plain.predictions())
    on_cluster = project.execute(*command, "--", "--profile", "profiles/slurm", "--dry-run")
    assert "Nothing to be done" in on_cluster
    project.execute(*command[:2], "plan", "config/studies/simulator.yaml")

    project.execute(*command[:2], "fit", project.task["dataset"], "--out", "model")
    project.execute(*command[:2], "predict", "model", project.task["dataset"], "--out", "out.csv")
    answers = pd.read_csv(project.folder / "out.csv")
    assert (answers.prediction == answers.label).mean() > 0.9
