"""Each mistake is found by planning, with its line, cause and fix."""

from pathlib import Path

import pytest
from project import CHECKOUT

from carbonbench.core.config_file import ConfigFile
from carbonbench.core.errors import UserError
from carbonbench.core.store import Store
from carbonbench.study.planner import make_plan
from carbonbench.study.reading import read_study

STUDY = """\
tasks:
  tickets:
    dataset: tickets.csv
    ways: 3
    shots: 2
    queries: 2
methods:
  simpleshot:
    backbone: tfidf
  mine:
    method: knobbed.py:Knobbed
    rate: 2e-3
    grid: {depth: [1, 2]}
"""
KNOBBED = """
from pydantic import BaseModel, Field
from mine import Guess


class Knobbed(Guess):
    class Knobs(BaseModel):
        rate: float = Field(strict=True)
        depth: int = Field(1, gt=0)
        country: str = "SE"


class Needy(Knobbed):
    needs = "embed"


class Reading(Knobbed):
    resources = classmethod(lambda cls, knobs: {"words": open("absent.txt").read()})


class Unfinished(Guess.__base__):
    pass
"""


def plan(project, old="", new=""):
    project.write("knobbed.py", KNOBBED)
    assert old in STUDY
    project.write("study.yaml", STUDY.replace(old, new, 1) if old else STUDY + new)
    return make_plan(Path("study.yaml"), Store())


MISTAKES = [
    (
        "shots:",
        "shot:",
        r"^study.yaml:5: tasks.tickets.shot: Unknown key 'shot'. Did you mean 'shots'",
    ),
    ("methods:", "method:", r"^study.yaml:7: method: Unknown key 'method'. Did you mean 'methods'"),
    ("shots: 2", "shots: -1", r"^study.yaml:5: .*-1 is not allowed.*greater than or equal to 0"),
    ("shots: 2", "shots: true", r"^study.yaml:5: .*True is not allowed"),
    ("shots: 2", "shots: 9", r"^study.yaml:2: .*'billing' has 12 .* 8 .* needs 11.*Lower shots"),
    ("shots: 2", "shots: [2", r"^study.yaml:6: This is not valid YAML"),
    ("shots: 2", "ways: 2", r"^study.yaml:5: .*duplicate key"),
    ("shots: 2", "utility: acuracy", r"Did you mean 'accuracy'"),
    ("shots: 2", "regime: indomain", r"^study.yaml:5: .*Did you mean 'in_domain'"),
    ("shots: 2", "episodes: 2000000", r"less than or equal to 1000000"),
    ("    dataset: tickets.csv\n", "", r"^study.yaml:2: .*'dataset' is missing"),
    ("tickets.csv", "banking", r"^study.yaml:2: .*Did you mean 'banking77'"),
    ("tickets.csv", "ticket.csv", r"'ticket.csv' does not exist"),
    ("tickets.csv", "{path: tickets.csv, label: lable}", r"^tickets.csv: .*Did you mean 'label'"),
    ("simpleshot:", "simple_shot:", r"^study.yaml:8: .*Unknown method.*Did you mean 'simpleshot'"),
    ("simpleshot:", "icl:", r"^study.yaml:9: .*offers score, but 'tfidf' offers only"),
    ("tfidf", "tfifd", r"^study.yaml:9: .*tfidf"),
    ("tfidf", "[tfidf]", r"^study.yaml:9: .*several go under `grid`"),
    ("knobbed.py", "nobbed.py", r"^study.yaml:11: .*'nobbed.py' does not exist"),
    ("tfidf", "~nobody-here/model", r"^study.yaml:9: .*not a folder"),
    ("knobbed.py:Knobbed", "mine.py:Guess\n    gird: 1", r"^study.yaml:12: .*Did you mean 'grid'"),
    (":Knobbed", ":Needy", r"one string as `needs`. Write \('embed',\)"),
    (":Knobbed", ":Reading", r"^study.yaml:10: .*Reading reads .*, which does not exist"),
    ("knobbed.py", "nobbed", r"Importing nobbed failed with ModuleNotFoundError"),
    (":Knobbed", ":Knobed", r"no method class 'Knobed'. Did you mean 'Knobbed'"),
    (":Knobbed", ":BaseModel", r"subclass of carbonbench.Method"),
    (":Knobbed", ":Unfinished", r"lacks adapt, evaluate"),
    ("2e-3", "fast", r"^study.yaml:12: methods.mine.rate: .*'fast' is text"),
    ("rate: 2e-3", "role: reference", r"^study.yaml:10: .*'rate' is missing"),
    ("grid:", "grids:", r"^study.yaml:13: .*Did you mean 'grid'"),
    ("depth", "dept", r"^study.yaml:13: methods.mine.grid.dept: .*Did you mean 'depth'"),
    ("[1, 2]", "[1, 0]", r"^study.yaml:13: methods.mine.grid.depth: .*greater than 0"),
    ("[1, 2]", "[]", r"^study.yaml:13: .*at least 1 item"),
    ("depth: [1, 2]", "rate: [1]", r"both fixed and in the grid"),
    ("depth: [1, 2]", ", ".join(f"k{i}: [1, 2]" for i in range(40)), r"over the limit of 10,000"),
    ("", "    tasks: [ticket]", r"^study.yaml:14: .*Did you mean 'tickets'"),
    ("", "carbon: {country: DE}", r"^study.yaml:14: carbon.country: .*Did you mean 'DEU'"),
    ("", "analysis: {costs: {joule: {}}}", r"^study.yaml:14: .*Did you mean 'joules'"),
    ("", "analysis: {ablations: [{method: mine, knob: rate}]}", r"'rate' has one value"),
    ("", "name: ../up", r"^study.yaml:14: name: .*cannot be a folder"),
    ("", "analysis: {choose_knobs_on: dev}", r"^study.yaml:14: .*no dev episodes for tickets"),
    ("", "name: store", r"cannot be a folder"),
    (STUDY, "", r"^study.yaml: The file is empty"),
]


@pytest.mark.parametrize(("old", "new", "message"), MISTAKES, ids=[m[1][:30] for m in MISTAKES])
def test_a_mistake(project, old, new, message):
    with pytest.raises(UserError, match=message):
        plan(project, old, new)
    assert project.calls() == []


def test_a_plugin_that_cannot_be_imported_is_located(project):
    project.write("mine.py", "import os\n\nos.no_such_thing\n")
    with pytest.raises(UserError, match=r"failed at .*\.py:3 with AttributeError"):
        plan(project)


def test_yaml_1_2_defaults_and_labels(project):
    planned = plan(project, "rate: 2e-3", "rate: 2e-3\n    country: NO")
    assert (planned.study.name, planned.study.seed) == ("study", 0)
    defaults = {"centre": "none", "normalise": True, "transductive": False, "pairs": False}
    defaults |= {"whiten": "none", "damping": 3.0, "names": None}
    assert [(run.method, run.config, run.knobs) for run in planned.runs] == [
        ("simpleshot", "default", {"backbone": "tfidf", **defaults}),
        ("mine", "depth=1", {"rate": 0.002, "depth": 1, "country": "NO"}),
        ("mine", "depth=2", {"rate": 0.002, "depth": 2, "country": "NO"}),
    ]


def test_a_list_of_grids_is_their_union(project):
    grids = "[{depth: [1, 2], country: [a, '1']}, {depth: [2, 3], country: a}]"
    runs = plan(project, "{depth: [1, 2]}", grids).runs[1:]
    assert [run.config for run in runs] == [
        *("depth=1, country=a", 'depth=1, country="1"', "depth=2, country=a"),
        *('depth=2, country="1"', "depth=3, country=a"),
    ]


def test_the_quick_start_is_valid():
    study = read_study(ConfigFile.read(CHECKOUT / "config" / "config.yaml"))
    assert (study.name, list(study.methods)) == ("quickstart", ["simpleshot", "lora", "icl"])


@pytest.mark.parametrize("bare", [False, True])
def test_a_mistake_is_one_message_and_status_2(project, bare):
    project.task["shot"] = 2
    if bare:
        output = project.execute(*project.snakemake_command(), status=2)
    else:
        output = project.cli("run", "study.yaml", status=2)
    assert output.count("Unknown key 'shot'. Did you mean 'shots'?") == 1
    assert "Traceback" not in output
    assert bare or len(output.splitlines()) == 1


def test_a_dict_is_planned_as_its_file_is(project):
    plans = make_plan(project.study, Store()), project.plan()
    of_dict, of_file = (plan.model_dump(exclude={"file", "key"}) for plan in plans)
    assert of_dict == of_file and [plan.file for plan in plans] == [None, "study.yaml"]
    project.save()
    more = make_plan({"extends": "study.yaml", "tasks": {"tickets": {"shots": 1}}}, Store())
    assert (more.study.tasks["tickets"].shots, more.study.tasks["tickets"].ways) == (1, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tasks": {"t": {"dataset": "tickets.csv", "shot": 1}}}, r"^tasks.t.shot: Unknown key"),
        (
            {"methods": {"ridge": {"backbone": "tfidf", "grid": [{"penalty": [-1]}]}}},
            r"^methods.ridge.grid.0.penalty: ",
        ),
        ({"methods": {"rige": None}}, r"^methods.rige: Unknown method"),
        ({"extends": "absent.yaml"}, r"^extends: There is no suite or file"),
    ],
)
def test_a_mistake_in_a_dict_names_its_key(project, change, message):
    project.study["methods"] = {"trivial": {}}
    with pytest.raises(UserError, match=message):
        make_plan(project.study | change, Store())
