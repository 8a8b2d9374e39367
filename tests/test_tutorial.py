"""The five commands of docs/tutorial.md, as they are written there."""

import re
import shlex
import sys

import pandas as pd
import pytest
from project import CHECKOUT, tickets
from typer.testing import CliRunner

from carbonbench.cli.app import app

PAGE = (CHECKOUT / "docs" / "tutorial.md").read_text()
COMMANDS = re.findall(r"^## \d\. .*?```sh\n(.*?)\n```", PAGE, re.MULTILINE | re.DOTALL)


def follow(project, commands, after_init=lambda: None):
    """What each command printed. Only those that need a process of their own are given one."""
    printed = []
    for program, *arguments in map(shlex.split, commands):
        if program == "python":
            printed.append(project.execute(sys.executable, *arguments))
        elif arguments[0] == "run":
            after_init()
            project.save = lambda: None  # The study is the one that `init` wrote.
            printed.append(project.cli(*arguments))
        else:
            result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert (program, result.exit_code) == ("carbonbench", 0)
            printed.append(result.stdout)
    return printed


def test_from_a_csv_to_a_loaded_model(project):
    def without_a_download():
        project.edit("study.yaml", "[tfidf, sentence-transformers/all-MiniLM-L6-v2]", "[tfidf]")
        project.edit("study.yaml", "episodes: 20", "episodes: 4")
        project.edit("study.yaml", "  trivial:  # ignores the inputs: the score to beat\n", "")
        project.edit("study.yaml", "    role: reference\n", "")

    rows = [(f"I forgot my passcode {n} days ago", "passcode_forgotten") for n in range(8)]
    project.write_table([*tickets(), *rows])
    commands = [command.replace("all-MiniLM-L6-v2", "tfidf") for command in COMMANDS]
    started, _, advice, _, predicted = follow(project, commands, without_a_download)
    assert COMMANDS[1] in started and COMMANDS[2] in started
    assert advice.startswith("Deploy ") and "at the median" in advice
    assert "totals for 1 adaptation and 1,000,000 predictions" in advice
    assert predicted.strip() == "['passcode_forgotten']"
    # On these few rows the configs tie, and the cheapest is offered.
    cheaper = "carbonbench export results/tickets --method simpleshot --config backbone=tfidf"
    tied = [commands[3], commands[3].replace("none", "balanced"), f"{cheaper} --out model"]
    assert advice.splitlines()[-1] in tied


@pytest.mark.slow
def test_on_the_real_rows_with_the_real_model(project, mirror):
    rows = pd.read_csv(mirror / "banking77" / "banking_data" / "train.csv")
    intents = rows.category.drop_duplicates().sample(20, random_state=0)
    rows[rows.category.isin(intents)].sample(400, random_state=0).to_csv("tickets.csv", index=False)
    _, _, advice, _, predicted = follow(project, COMMANDS)
    assert advice.splitlines()[-1] == COMMANDS[3]
    assert f"```text\n{predicted}```" in PAGE
