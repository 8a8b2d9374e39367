"""A cascade in a study: how it is planned, who answers what, and what that costs."""

from pathlib import Path

import numpy as np
import pytest
from project import tickets
from staged import is_even, table_of, with_stages
from tiny_models import tiny_encoder

from carbonbench.core.errors import UserError
from carbonbench.results.folder import ResultsFolder

NGRAMS = {"method": "ridge", "backbone": "tfidf"}


def runs_of(project):
    return [run for run in project.plan().runs if run.method == "cascade"]


def answers(project):
    """Of the cascade: each episode's queries with their labels, and its record."""
    results = ResultsFolder(project.results)
    found = results.predictions(True, method="cascade")
    queries = {own.index: own.queries_only().queries for own in results.examples(split="test")}
    return [(queries[own.episode], own) for own in found]


def test_it_has_a_config_for_each_of_its_stages_and_is_keyed_by_them_not_their_names(project):
    methods = with_stages(project, {**NGRAMS, "grid": {"penalty": [1, 2]}})
    methods["cascade"] = {"stages": ["early", "last"], "grid": {"tolerance": [0.05, 0.1]}}
    runs = runs_of(project)
    assert [run.config for run in runs] == [
        f"tolerance={tolerance}, last.penalty={penalty}"
        for tolerance in (0.05, 0.1)
        for penalty in (1, 2)
    ]
    assert runs[1].knobs["last.penalty"] == 2
    assert len(keys := {run.cell.key for run in runs}) == 4
    methods["first"], methods["cascade"]["stages"] = methods.pop("early"), ["first", "last"]
    assert {run.cell.key for run in runs_of(project)} == keys
    project.edit("stages.py", "5 + number", "6 + number")
    assert keys.isdisjoint(run.cell.key for run in runs_of(project))


@pytest.mark.parametrize(
    ("knobs", "message"),
    [
        ({"stages": ["early", "lats"]}, "no entry 'lats'.*Did you mean 'last'"),
        ({"stages": ["early", "cascade"]}, "itself made of other entries"),
        ({"stages": ["early", "early"]}, "listed twice"),
        ({"stages": ["early"]}, "stages"),
        ({"stages": ["early", "together"]}, "'together' is transductive"),
        ({"backbone": "tfidf"}, "runs the backbones of the entries"),
        ({"tolerance": 2}, "tolerance"),
    ],
)
def test_a_mistake_in_its_entry_is_refused(knobs, message, project):
    with_stages(project, **knobs)["together"] = {**NGRAMS, "transductive": True}
    with pytest.raises(UserError, match=message):
        project.plan()


def test_each_stage_answers_what_it_is_sure_of_and_the_table_says_so(project):
    with_stages(project)
    log = project.run_jobs()
    assert log.query("method == 'cascade'")["utility"].tolist() == [1, 1]
    early = []
    for queries, given in answers(project):
        early += (even := [is_even(query.input) for query in queries])
        assert given.artefacts["answered_by"] == [int(not own) for own in even]
    stages = table_of(project, "stages")
    assert stages["answered"].tolist() == pytest.approx([np.mean(early), 1 - np.mean(early)])
    assert stages[["calibration_rows", "rows_needed"]].iloc[0].tolist() == [38, 29]


@pytest.mark.parametrize("cause", ["few rows", "related rows"])
def test_it_hands_everything_on_where_the_rows_cannot_show_the_tolerance(cause, project):
    with_stages(project, tolerance=0.05 if cause == "few rows" else 0.1)
    if cause == "related rows":
        rows = (f"{text},{label},{at // 2}" for at, (text, label) in enumerate(tickets()))
        project.write("tickets.csv", "\n".join(["text,label,thread", *rows]))
        project.task["dataset"]["group"] = "thread"
    project.run_jobs()
    assert {at for _, given in answers(project) for at in given.artefacts["answered_by"]} == {1}


def test_a_useless_stage_is_dropped_after_one_fit_and_then_costs_nothing(project):
    project.write_table([(text, label) for text, label in tickets(160) if "case0" not in text])
    with_stages(project, NGRAMS, nth=1000, tolerance=0.01)
    project.task["episodes"] = 1
    log = project.run_jobs().set_index("method")
    for column in ("flops", "params", "utility"):
        assert log.loc["cascade", column] == log.loc["last", column]
    # Once in the warm-up and once in the episode, by its own entry and by the cascade.
    assert Path("asked-1000.txt").read_text().count("adapt") == 4


def test_in_episodes_its_thresholds_come_from_one_rehearsal_on_dev(project):
    project.write_table(tickets(40))
    methods = with_stages(project)
    methods["cascade"] = {"stages": ["early", "last"], "grid": {"tolerance": [0.01, 0.1]}}
    for key in ("shots", "queries", "split"):
        del project.task[key]
    project.task.update(ways=3, shots=2, queries=4)
    assert len(project.plan().trainings) == 1
    project.run_jobs()
    for queries, given in answers(project):
        is_shown = given.config == "tolerance=0.1"
        expected = [int(not (is_shown and is_even(query.input))) for query in queries]
        assert given.artefacts["answered_by"] == expected
        assert 29 <= given.artefacts["calibrated_on"] <= 48, "no dev row counts twice"
    for unlike in ({"split": {"dev": 0}}, {"split": {}, "shift": {"labels": "abstract"}}):
        project.task.update(unlike)
        assert not project.plan().trainings


@pytest.mark.parametrize("last", [{"method": "blend"}, {"method": "lora", "steps": 1}], ids=str)
def test_an_encoder_runs_only_on_the_queries_that_reach_it(last, project, tmp_path):
    with_stages(project, {**last, "backbone": str(tiny_encoder(tmp_path / "encoder"))})
    project.study["protocol"] |= {"metered": 1, "query_batch": 1}
    log = project.run_jobs()
    assert set(log["status"]) == {"ok"}
    assert log.query("method == 'cascade'")["metered"].tolist() == [True, "steps" in last]
    own, alone = (log.query(f"method == '{name}'").iloc[0] for name in ("cascade", "last"))
    reached = sum(answers(project)[0][1].artefacts["answered_by"])
    assert 0 < reached < own["n_queries"] == alone["forward_passes_infer"]
    assert own["forward_passes_infer"] == reached
    assert own["params"] == alone["params"], "a refit is thrown away"
    if "steps" not in last:
        assert own["tokens_adapt"] == alone["tokens_adapt"], "it embeds its support once"


@pytest.mark.parametrize(
    "last", [{"method": "blend"}, pytest.param(NGRAMS, marks=pytest.mark.slow)], ids=str
)
def test_it_turns_away_what_is_out_of_scope(last, project, tmp_path):
    project.write_table(tickets(40))
    with_stages(project, {"backbone": str(tiny_encoder(tmp_path / "encoder")), **last})
    project.task.pop("queries")
    project.task.update(ways=3, shots=15, queries=6, out_of_scope=0.3, episodes=1)
    assert set(project.run_jobs()["status"]) == {"ok"}
    ((queries, given),) = answers(project)
    assert set(given.artefacts["answered_by"]) == {0, 1}
    assert len(given.ranked) == len(queries) and given.artefacts["novelty_threshold"] is not None
