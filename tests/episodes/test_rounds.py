"""What the statistics make of stratified and variable episodes."""

import numpy as np
import pytest
from project import tickets
from report.logs import Analysed, make_log

from carbonbench.core.errors import UserError

INDEX = np.arange(120)
ROUNDS = {"round": INDEX // 3, "domain": np.array(["a", "b", "c"])[INDEX % 3]}


def stratified_log():
    """All of the spread lies between the domains."""
    log = make_log({"m": (0.5, 1), "n": (0.5, 2)}, 120, **ROUNDS)
    return log.assign(utility=log.domain.map({"a": 0.0, "b": 0.5, "c": 1.0}))


def test_a_round_is_the_unit_and_each_domain_still_has_its_table():
    by_round = Analysed(stratified_log(), interval="t")
    point = by_round.row("points", method="m")
    assert (point["n"], point["utility_lo"], point["utility_hi"]) == (40, 0.5, 0.5)
    pooled = Analysed(stratified_log().drop(columns="round"), interval="t").row(
        "points", method="m"
    )
    assert pooled["n"] == 120 and pooled["utility_lo"] < 0.45
    domains = by_round.rows("strata_points", method="m", by="domain")
    assert [(row["n"], row["utility"]) for row in domains] == [(40, 0), (40, 0.5), (40, 1)]


def test_excluding_an_episode_excludes_its_round():
    log = stratified_log().assign(status="ok")
    log.loc[2, "status"] = "timeout"
    point = Analysed(log, {"on_failure": "exclude"}).row("points", method="n")
    assert (point["n"], point["excluded"], point["utility"]) == (39, 1, 0.5)


def test_params_are_exact_only_where_the_shape_is_fixed():
    log = make_log({"m": (0.5, 1)}, 120, params=10.0 + INDEX % 2)
    point = Analysed(log.assign(episode_shape="variable")).row("points")
    assert point["params_lo"] < 10.5 < point["params_hi"]
    with pytest.raises(UserError, match="'params' counts as exact"):
        Analysed(log.assign(episode_shape="fixed"))


def test_the_log_marks_rounds_and_variable_shapes(project):
    project.in_process = True
    rows = (f"{text},{label},{'ab'[n % 2]}\n" for n, (text, label) in enumerate(tickets(20)))
    project.write("tickets.csv", "text,label,shop\n" + "".join(rows))
    project.task |= {"dataset": {"path": "tickets.csv", "domain": "shop"}, "stratify": True}
    project.task |= {"variable": {"ways": [2, 4]}}
    del project.task["ways"]
    log = project.run_jobs()
    assert list(zip(log["round"], log.domain, strict=True)) == [
        (0, "a"),
        (0, "b"),
        (1, "a"),
        (1, "b"),
    ]
    assert set(log.episode_shape) == {"variable"}
    assert project.plan().tasks["tickets"].round_size == 2
