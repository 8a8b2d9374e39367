"""A new family is one file and a line in the registry."""

import random
from itertools import compress

import pandas as pd
import pytest
from example_sets import episodes_of, pools_of
from report.pages import packed_mistakes
from toy_family import Colours
from user_files import fields, read, write

from carbonbench.core.errors import UserError
from carbonbench.families.registry import FAMILIES
from carbonbench.report import stages

NAMES = ("red", "green", "blue", "pink")


@pytest.fixture(autouse=True)
def registered(project, monkeypatch):
    monkeypatch.setitem(FAMILIES, "colours", Colours())
    rng, rows = random.Random(0), ["embedding,colours"]
    for _ in range(80):
        has = [rng.random() < 0.4 for _ in NAMES]
        features = " ".join(f"{mark + rng.gauss(0, 0.05):.3f}" for mark in has)
        rows.append(f"[{features}],{'+'.join(compress(NAMES, has)) or '-'}")
    project.write("scarves.csv", "\n".join(rows))


def test_its_labels_are_found_and_read():
    data = read(write("a.csv", "text,colours\na,red+blue\nb,-\nc,red"))
    assert (data.family, data.classes()) == ("colours", ["blue", "red"])
    assert fields(data, "target") == [((),), (("blue", "red"),), (("red",),)]
    assert fields(read("a.csv", classes="blue"), "target") == [((),), ((),), (("blue",),)]


def test_other_tables_keep_their_family():
    assert read(write("a.csv", "text,red,blue\na,1,0\nb,0,1")).family == "classification"
    assert read(write("a.csv", "text,label\na,x\nb,-\nc,y")).classes() == ["x", "y"]


def test_splits_and_episodes_count_its_classes():
    examples = read("scarves.csv").examples
    pools = pools_of(examples, "cross_label", "colours", dev=0.5)
    dev, test = ({c for item in pools[name] for c in item.target} for name in ("dev", "test"))
    assert (len(dev), len(test), dev | test) == (2, 2, set(NAMES))
    for episode in episodes_of(pools, "colours", regime="cross_label", ways=2, shots=3):
        assert set(episode.classes) == test
        assert all(sum(c in e.label for e in episode.support) >= 3 for c in (0, 1))
    with pytest.raises(UserError, match="The data has 4 colours, but ways is 5"):
        episodes_of(pools_of(examples, family="colours"), "colours", ways=5)


def test_a_whole_study(project):
    project.in_process = True
    shape = {"ways": 3, "shots": 8, "queries": 2, "shift": {"labels": "abstract"}}
    project.study["tasks"] = {"scarves": {"dataset": "scarves.csv", "episodes": 4, **shape}}
    project.study["methods"] = {"trivial": {}, "ridge": {"normalise": False}}
    log = project.run_jobs()
    assert set(log["status"]) == {"ok"}
    means = log.groupby("method")["utility"].mean()
    assert (means["trivial"], means["ridge"]) == (0, 1)

    for stage in (stages.statistics, stages.figures, stages.page):
        stage(project.results)
    worst = pd.read_csv(project.results / "tables" / "worst_examples.csv")
    assert set(worst["prediction"]) == {"plain"}
    assert set(" and ".join(worst["truth"]).split(" and ")) <= set(NAMES)
    page = (project.results / "report.html").read_text()
    assert "3-way 8-shot, 2 queries a colour" in page
    assert worst["truth"][0] in packed_mistakes(project.results / "report.html")[0]["words"]

    shown = project.cli("show", project.results, "--method", "trivial")
    assert "Colours" in shown and "WRONG: plain" in shown and "same colours 0" in shown


def test_init_writes_a_study_that_plans(project):
    project.in_process = True
    assert "80 examples of 4 colours" in project.cli(
        "init", "--data", "scarves.csv", "--out", "s.yaml"
    )
    assert "family: colours" in (project.folder / "s.yaml").read_text()
    assert "ridge" in project.cli("plan", "s.yaml")
