"""The cheapest config that is as good as the best."""

import pytest
from report.logs import cut, make_log, results_folder

from carbonbench.analysis.deciding.best import Gaps
from carbonbench.analysis.deciding.cheapest import cheapest_as_good
from carbonbench.analysis.deciding.evidence import AskedEpisode, RowEvidence, TaskAnswers
from carbonbench.analysis.deciding.recommend import recommend
from carbonbench.core.types import Predictions, Support
from carbonbench.results.manifest import TaskInfo


def choice(sizes, **configs):
    """Each config is its price and the rows that it gets wrong. Rows are numbered by class."""
    truth, classes = [c for c, size in enumerate(sizes) for _ in range(size)], ["a", "b"]
    rows, info = list(map(str, range(len(truth)))), TaskInfo(family="classification")
    info.hold_outs, info.utility = True, "accuracy"
    asked = (rows, rows, truth, Support([], [], classes), classes, truth)
    answers = TaskAnswers(info, [AskedEpisode(str(unit), *asked) for unit in range(2)])
    for name, (_, wrong) in configs.items():
        for unit in range(2):
            given = [1 - label if at in wrong else label for at, label in enumerate(truth)]
            answers.add((name, ""), unit, Predictions(given))
    prices = {(name, ""): price for name, (price, _) in configs.items()}
    return cheapest_as_good(prices, Gaps(RowEvidence([answers]), len(prices), 0.05), answers)[0]


@pytest.mark.parametrize(
    ("sizes", "dear", "cheap", "expected"),
    [
        ((500, 500), range(20), range(25), "cheap"),
        ((500, 500), range(20), range(35), "dear"),
        # Neither is surely worse on so few rows, but the cheap one has shown nothing.
        ((15, 15), [0], [1, 2, 3], "dear"),
        ((15, 15), [0, 1], [2, 3], "dear"),
        ((15, 15), range(8), [9], "cheap"),
        # As accurate, but it loses half of the rare class.
        ((990, 10), range(5), range(990, 995), "dear"),
        # The dear one is a little more accurate, by giving up the rare class.
        ((480, 20), range(480, 500), range(27), "cheap"),
    ],
)
def test_a_cheaper_config_must_show_that_it_loses_little(sizes, dear, cheap, expected):
    assert choice(sizes, dear=(10, dear), cheap=(1, cheap)) == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (range(10), range(10, 19), "first"),
        (range(10), range(5), "second"),
        (range(6), range(990, 993), "first"),
        (range(990, 993), range(6), "second"),
        (range(990, 993), range(60), "first"),
    ],
)
def test_at_like_costs_only_a_lead_or_the_rare_class_displaces_the_first(first, second, expected):
    assert choice((990, 10), first=(1.2, first), second=(1, second)) == expected


def test_a_study_can_declare_that_choice_and_its_budget(project):
    project.in_process = True
    project.task |= {"split": {"dev": 0}, "ways": "all", "shots": "all", "queries": "natural"}
    project.study["methods"] = {"trivial": {}, "ridge": {"backbone": "tfidf"}}
    project.study["protocol"] = {"query_batch": 1, "metered": 1}
    project.study["analysis"] = {"costs": ["latency_p50"], "deploy": {"budget": {"flops": 0}}}
    project.run_jobs()
    found = recommend(project.results)
    assert found.headline == "Deploy trivial: the only config within the budget flops=0."
    assert found.scope == "Costs and budgets are for one prediction."
    assert len(found.weakest_classes) == 3 and "inf" not in str(found)
    freed = recommend(project.results, budget={"latency_p50": 10})
    assert (freed.method, freed.cost) == ("ridge", "cpu_seconds")
    assert freed.verdict[0].startswith("Cheaper, but surely worse: trivial")


def test_a_rival_with_other_episodes_adds_on_the_shared_ones(tmp_path):
    log = make_log({"cheap": (0.8, 1), "dear": (0.805, 10)}, 40, noise=0, n_queries=1)
    log["utility"] -= 0.2 * (log["episode"] >= 30)
    log = cut(log.assign(joules_adapt=0.0, joules_infer=log["joules"]), episodes={"cheap": 30})
    found = recommend(results_folder(tmp_path, log, deploy={"cost": "joules"}))
    assert found.choice.utility.value > found.runners_up[0].utility.value
    assert found.verdict[0].startswith("On the 30 episodes that both ran, dear adds 0.005 [")
