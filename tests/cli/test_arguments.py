"""What every command makes of its arguments, and of a newcomer's slips in them."""

import re

import pytest
from project import CHECKOUT
from typer.main import get_command

from carbonbench.cli.app import COMMANDS, app

TAKE_A_CONFIG = ("run", "plan", "check", "gc")
TAKE_RESULTS = ("show", "recommend", "verify", "export --out model", "compare results/old")


@pytest.fixture
def project(project):
    project.in_process = True
    return project


def test_the_help_lists_each_command_in_a_whole_sentence(project, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    rows = project.cli("-h").partition("Commands:\n")[2].partition("\n\n")[0].splitlines()
    assert [row.split()[0] for row in rows] == [*(c.__name__ for c in COMMANDS), "data"]
    assert [row for row in rows if row.endswith("...")] == []


@pytest.mark.parametrize("command", TAKE_A_CONFIG)
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("study.yml", "There is no such file. Did you mean 'study.yaml'?"),
        ("suite/v22", "Did you mean 'suite/v2'?"),
        ("config/studies/simulater.yaml", "Did you mean 'config/studies/simulator.yaml'?"),
        ("tickets.csv", "carbonbench init --data tickets.csv"),
        (".", "This is a folder."),
    ],
)
def test_a_wrong_config_is_named_and_nothing_is_written(project, command, given, message):
    assert message in project.cli(command, given, status=2)
    assert not (project.folder / "results").exists()


@pytest.mark.parametrize("command", TAKE_RESULTS)
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("results/odl", "There is no such folder or file. Did you mean 'results/old'?"),
        ("study.yaml", "no results in results/study. Run it first: carbonbench run study.yaml"),
        ("results", "Use one of: results/old."),
        ("results/old/report.html", "neither a results folder nor a study's YAML file"),
    ],
)
def test_wrong_results_are_named(project, command, given, message):
    project.write("results/old/manifest.json", "{}")
    project.write("results/old/report.html", "<html>")
    assert message in project.cli(*command.split(), given, status=2)


def test_a_study_that_is_not_named_is_not_taken_for_the_one_at_hand(project):
    project.write("config/config.yaml", "tasks: {}")
    assert "this is the quick start, and not study.yaml" in project.cli("plan", status=2)


def test_show_takes_the_studys_file_and_one_config(project):
    project.study["methods"]["guess"]["grid"]["skill"] = [0, 1]
    project.run_jobs()
    shown = project.cli("show", "study.yaml", "--config", "skill=1")
    assert "skill=1: " in shown and "skill=0" not in shown
    assert "Did you mean 'skill=0'" in project.cli(
        "show", "study.yaml", "--config", "skil=0", status=2
    )


def test_an_option_of_snakemakes_is_sent_after_the_dashes(project):
    output = project.cli("run", "study.yaml", "--cores", "2", status=2)
    assert "has no option --cores" in output and "study.yaml -- --cores 4" in output


def test_the_manual_has_every_command_and_option():
    page = (CHECKOUT / "docs" / "commands.md").read_text()
    sections = dict(re.findall(r"(?ms)^## `(.+?)`$(.*?)(?=^## )", page))
    commands = get_command(app).commands
    commands |= {f"data {name}": c for name, c in commands.pop("data").commands.items()}
    for name, command in commands.items():
        listed = " ".join(re.findall(r"(?m)^\| `(--.+?)` \| \w", sections[name]))
        flags = {flag for p in command.params for flag in (*p.opts, *p.secondary_opts)}
        assert set(re.findall(r"--[\w-]+", listed)) == {f for f in flags if f[0] == "-"}, name
