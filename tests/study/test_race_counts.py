"""A study's races, on made-up outcomes."""

import pytest

from carbonbench.study.racing import SpanOutcome, counts_due

MOST = 2000


@pytest.fixture
def project(project):
    project.task["episodes"] = {"max": MOST, "tolerance": 0.03}
    project.study["methods"] = {}
    return project


def enter(project, **entries):
    for name, entry in entries.items():
        project.study["methods"][name] = {"method": "mine.py:Guess", "who": name, **entry}


def counts(project, outcomes, status=lambda method, episode: "ok"):
    """`outcomes` holds each method's utility and FLOPs. Returns the counts of the first passes."""

    def read(run, span):
        utility, flops = outcomes[run.method]
        statuses = [status(run.method, episode) for episode in span.episodes]
        counters = {"flops_adapt": flops, "flops_infer": 0, "seconds_adapt": 1 / (1 + (flops or 0))}
        utilities = [utility * (own == "ok") for own in statuses]
        return SpanOutcome(utilities, statuses, [counters] * len(statuses) * span.metered)

    plan = project.plan()
    due = zip(plan.runs, counts_due(plan, read), strict=True)
    return {
        (r.method, r.split, r.repeat) if r.repeat or r.split != "test" else r.method: n
        for r, n in due
    }


def test_flops_stand_in_for_energy_and_no_cost_counts_without_metering(project):
    enter(project, best={}, a={}, b={})
    dear_best = {"best": (0.9, 9), "a": (0.4, 1), "b": (0.4, 1)}
    assert counts(project, dear_best) == {"best": 48, "a": 192, "b": 192}
    assert set(counts(project, dear_best | {"best": (0.9, 1)}).values()) == {48}
    unknown = {name: (utility, None) for name, (utility, _) in dear_best.items()}
    assert counts(project, unknown)["a"] == 192
    project.study["protocol"]["metered"] = 0
    del project.study["analysis"]
    assert set(counts(project, dear_best).values()) == {48}


def test_references_dev_and_repeats_do_not_race(project):
    enter(project, a={}, b={}, poor={}, oracle={"role": "reference"})
    project.task |= {"dev_episodes": 70, "split": {"dev": 0.4}}
    project.study["protocol"]["repeats"] = {"episodes": 60}
    found = counts(project, {"a": (0.8, 1), "b": (0.8, 1), "poor": (0.1, 1)})
    assert found["a"] == found["b"] > found["poor"] == found["oracle"] == 48
    assert (found["a", "test", 1], found["poor", "test", 1], found["poor", "dev", 0]) == (
        60,
        48,
        70,
    )


@pytest.mark.parametrize("role", ["reference", "competitor"])
def test_the_pairs_of_compare_to_race_although_a_third_config_dominates_them(project, role):
    enter(project, best={}, mine={}, base={"role": role})
    outcomes = {"best": (0.9, 1), "mine": (0.42, 1), "base": (0.4, 1)}
    assert set(counts(project, outcomes).values()) == {48}
    project.study["analysis"]["compare_to"] = "base"
    found = counts(project, outcomes)
    assert found["best"] == 48 < found["mine"] == found["base"] < MOST


def test_a_lone_config_runs_until_its_mean_is_within_the_tolerance(project):
    enter(project, alone={})
    assert 48 < counts(project, {"alone": (0.8, 1)})["alone"] < MOST


def test_a_gates_actions_and_scores_run_to_the_end(project):
    enter(project, a={}, b={})
    project.study["methods"]["ridge"] = {"backbone": "tfidf", "grid": {"normalise": [True, False]}}
    project.task |= {"dev_episodes": 4, "split": {"dev": 0.4}}
    project.study["gates"] = {"g": {"actions": ["ridge"], "lambdas": [0.01]}}
    found = counts(project, {"a": (0.8, 1), "b": (0.8, 1), "ridge": (0.1, 1)})
    assert found["ridge"] == found["g:score"] == MOST > found["a"] > 48


def test_configs_that_always_raise_do_not_race_each_other(project):
    enter(project, a={}, b={}, fine={})
    outcomes = {"a": (0, None), "b": (0, None), "fine": (0.8, 1)}
    found = counts(project, outcomes, lambda method, _: "ok" if method == "fine" else "error")
    assert found["a"] == found["b"] == 48


def test_failures_count_as_the_protocol_says(project):
    enter(project, steady={}, flaky={})
    outcomes = {"steady": (0.9, 1), "flaky": (0.9, 1)}

    def status(method, episode):
        return "timeout" if method == "flaky" and episode % 2 else "ok"

    assert counts(project, outcomes, status)["flaky"] == 48
    project.study["protocol"]["on_failure"] = "exclude"
    assert counts(project, outcomes, status)["flaky"] > 200
