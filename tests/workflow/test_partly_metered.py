"""One study with unmetered episodes, a capped method and a gate, through every reading command."""

import json
import shlex

import pandas as pd
import pytest
from project import TOPICS, tickets
from tiny_models import tiny_encoder

import carbonbench
from carbonbench.report import stages

EPISODES, METERED, CAP = 12, 4, 8


@pytest.fixture
def study(project):
    project.in_process = True
    project.write_table(tickets(20))
    encoder = {"backbone": str(tiny_encoder(project.folder / "encoder"))}
    project.task |= {"episodes": EPISODES, "dev_episodes": 8}
    project.study |= {
        "methods": {
            "simpleshot": encoder,
            "ridge": encoder,
            "ngrams": {"method": "ridge", "backbone": "tfidf"},
            "capped": {"method": "simpleshot", "backbone": "tfidf", "episodes": CAP},
        },
        "gates": {"gate": {"actions": ["ridge", "ngrams"], "cost": "seconds", "lambdas": [0.1]}},
        "protocol": {"shard_size": METERED, "metered": METERED},
    }
    return project


def tables_of(project):
    log = project.run_jobs()
    stages.statistics(project.results)
    project.cli("verify", project.results)
    tables = project.results / "tables"
    return log[log["split"] == "test"], {t.stem: pd.read_csv(t) for t in tables.glob("*.csv")}


def test_utility_comes_from_all_episodes_and_costs_from_the_metered(study):
    log, tables = tables_of(study)
    assert log["metered"].equals(log["episode"] < METERED)
    assert log["seconds"].notna().equals(log["metered"])
    assert log.loc[log["method"] == "gate:score", "shift_score"].notna().all()
    points, means = tables["points"].set_index("method"), log.groupby("method")
    counts = dict.fromkeys(("simpleshot", "ridge", "ngrams", "gate"), EPISODES) | {"capped": CAP}
    assert points["episodes"].to_dict() == counts
    for method in study.study["methods"]:
        for column in ("utility", "seconds"):
            assert points.loc[method, column] == pytest.approx(means[column].mean()[method])
    [gate] = tables["gate"].query("kind == 'gate'").itertuples()
    assert (gate.n, gate.loss) == (EPISODES, pytest.approx(1 - points.loc["gate", "utility"]))
    assert gate.cost > 0

    found = carbonbench.Results(study.results).recommend()
    assert {own.method: own.episodes for own in found.candidates} == counts
    by_episode = log.pivot(index="episode", columns="method", values="utility")
    for rival in (own for own in found.runners_up if "gate" not in (own.method, found.method)):
        paired = by_episode[found.method] - by_episode[rival.method]
        assert rival.gap.value == pytest.approx(paired.mean())
        assert rival.costs["seconds"].value == pytest.approx(points.loc[rival.method, "seconds"])

    for method in ("capped", "gate"):
        study.cli("export", study.results, "--method", method, "--out", method)
        assert carbonbench.load(method).predict(["invoice refund fee"])[0] in TOPICS
        manifest = json.loads((study.folder / method / "manifest.json").read_text())
        assert manifest["measured"]["episodes"] == counts[method]
        shown = study.cli("show", study.results, "--method", method, "--episode", CAP - 1)
        assert " of 6 right, accuracy " in shown

    [task] = json.loads(study.cli("compare", study.results, study.results, "--json"))["tasks"]
    assert {pair["a"]["method"]: pair["gap"]["n"] for pair in task["configs"]} == counts


@pytest.mark.slow
def test_a_study_of_accuracy_alone(study):
    study.study["protocol"]["metered"] = 0
    del study.study["analysis"], study.study["methods"]["simpleshot"]
    assert "`protocol.metered: 0`" in study.cli("plan", "study.yaml", status=2)
    study.study["gates"]["gate"]["cost"] = "proxy"
    log, tables = tables_of(study)
    assert not log["metered"].any() and set(tables["gate"]["n"]) == {EPISODES}
    found = carbonbench.Results(study.results).recommend()
    assert found.choice.possibly_best
    study.cli(*shlex.split(found.export)[1:])
    assert "metered" in study.cli("recommend", study.results, "--budget", "joules=1", status=2)
