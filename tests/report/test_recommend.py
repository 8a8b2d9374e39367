"""`recommend` on logs from any tool, where the right answer can be worked out by hand."""

import json

import numpy as np
import pandas as pd
import pytest
from report.logs import Analysed, cut, make_log, results_folder
from typer import Typer
from typer.testing import CliRunner

from carbonbench.analysis.deciding.recommend import recommend
from carbonbench.api.analyze import analyze
from carbonbench.cli.recommend import recommend as command
from carbonbench.cli.recommendation import print_recommendation
from carbonbench.core.errors import UserError

# Utility, then Joules to adapt and for each prediction.
CONFIGS = {"prompt": (0.9, 1, 0.5), "tuned": (0.85, 100, 0.01), "tiny": (0.6, 0.1, 0.001)}
PARTS = ("", "_adapt", "_infer")


def parted(configs=CONFIGS, **columns):
    log = make_log({name: (own[0], 0) for name, own in configs.items()}, 40, **columns)
    adapt, each = (np.repeat([own[part] for own in configs.values()], 40) for part in (1, 2))
    return log.assign(joules=adapt + 10 * each, joules_adapt=adapt, joules_infer=10 * each).assign(
        n_queries=10, status="ok"
    )


@pytest.fixture
def ask(tmp_path):
    def ask(log, budget=None, *, manifest=None, analysis=None, **options):
        folder = results_folder(tmp_path / "out", log, manifest, **(analysis or {}))
        return recommend(folder, budget=budget, **options)

    return ask


def volumes(found):
    return [(volume.method, volume.start, volume.stop) for volume in found.volumes]


def test_a_workload_reverses_the_ranking(ask):
    few, many = ask(parted(), target=0.8), ask(parted(), target=0.8, predictions=1e6)
    assert (few.method, few.choice.costs["joules"].value) == ("prompt", 6)
    assert "one benchmark episode: adapting once, and about 10 predictions" in few.scope
    bill = many.choice.costs["joules"]
    assert (many.method, many.sure, many.export) == ("tuned", True, None)
    assert (bill.value, bill.per_adaptation, bill.per_prediction) == pytest.approx(
        (10100, 100, 0.01)
    )
    # 1 + 0.5 n = 100 + 0.01 n at n = 202.04.
    assert volumes(few) == volumes(many) == [("prompt", 1, 202), ("tuned", 203, None)]
    assert "too narrow for new rows" in many.notes[0] and many.basis.rows is None
    often = ask(parted(), target=0.8, predictions=1000, adaptations=30)
    assert (often.method, often.choice.costs["joules"].value) == ("prompt", 530)
    [answer] = Analysed(parted(), targets=[0.7, 0.8, 0.99]).summary.workloads
    assert answer.sentences[:2] == [
        "To reach 0.7 or 0.8: prompt up to 202 predictions, then tuned.",
        "To reach 0.99: no config at any volume.",
    ]


@pytest.mark.parametrize(("gpu", "hours"), [("none", 4), ("H100", None)])
def test_a_busy_machines_time_has_its_cpu_time_beside_it(ask, capsys, gpu, hours):
    log = parted({"only": (0.9, 0, 0.036)})
    for clock, share in (("seconds", 1), ("cpu_seconds", 0.4)):
        log = log.assign(**{clock + part: log[f"joules{part}"] * share for part in PARTS})
    found = ask(log, manifest={"hardware": {"gpu": gpu}}, predictions=1e6, cost="seconds")
    assert found.choice.costs["seconds"].if_idle == (hours and pytest.approx(3600 * hours))
    assert ("2.5 times its CPU time" in found.caveat) == bool(hours)
    print_recommendation(found)
    printed = capsys.readouterr().out
    assert printed.count("10 h (about 4 h on an idle machine)") == 2 * bool(hours)


def test_several_close_rivals_get_one_piece_of_advice(ask):
    log = make_log({"a": (0.8, 1), "b": (0.7999, 1), "c": (0.79, 1), "d": (0.788, 1)}, 40)
    found = ask(log)
    assert [rival.remedy.more for rival in found.runners_up] == ["neither", "episodes", "episodes"]
    [advice] = [sentence for sentence in found.verdict if "decide" in sentence]
    assert advice.startswith("It is not distinguished from c") and "run more episodes" in advice


def test_a_short_table_keeps_the_cheap_alternative(ask, capsys):
    dear = {f"dear{index}": (0.9 - index / 100, 1, 1 + index) for index in range(12)}
    print_recommendation(ask(parted(dear | {"tiny": CONFIGS["tiny"]})))
    printed = capsys.readouterr().out
    assert "\ntiny " in printed and "\ndear0 " in printed and "and 5 more" in printed


def test_a_mixture_says_which_methods_it_leaves_out(ask):
    log = pd.concat([parted(task="a"), parted({"tiny": CONFIGS["tiny"]}, task="b")])
    assert "Left out, since they did not run on every task: prompt and tuned." in ask(log).notes
    summary = Analysed(log, targets=[0.5]).summary
    assert "only 1 of 3 methods ran on every task" in summary.boards[-1].description
    assert summary.overviews[0].task == "a"
    assert "over all tasks" in summary.workloads[0].sentences[-1]


def test_a_budget_is_inclusive_and_covers_the_whole_workload(ask):
    found = ask(parted(), {"joules": 201}, predictions=400)
    assert [found.method, *(r.method for r in found.runners_up)] == ["prompt", "tuned", "tiny"]
    assert found.sure and found.runners_up[0].gap.value == pytest.approx(0.05)
    assert volumes(found) == [
        *[("prompt", 1, 400), ("tuned", 401, 10_100)],
        *[("tiny", 10_101, 200_900), (None, 200_901, None)],
    ]


def test_where_nothing_will_do_it_says_what_comes_nearest(ask):
    found = ask(parted(), {"joules": 5}, predictions=1e6)
    assert (found.method, found.config, found.feasible, found.sure) == (None, None, False, False)
    assert found.verdict[0] == "The nearest is tiny, which needs 1,000 J."
    assert "not for each prediction" in found.verdict[1]
    [sentence] = ask(parted(), target=0.99).verdict
    assert "best is prompt" in sentence and "surely misses" in sentence


def test_unknown_costs_references_and_total_failures_are_never_chosen(ask):
    log = parted(CONFIGS | {"hosted": (0.99, np.nan, np.nan), "broken": (0.5, 0, 0)})
    log = log.assign(**{c.replace("joules", "usd"): 1.0 for c in log.filter(like="joules")})
    log.loc[log.method == "broken", "status"] = "oom"
    roles = {"configs": [{"method": "prompt", "config": "default", "role": "reference"}]}
    found = ask(log, {"joules": 1e9}, predictions=100, manifest=roles)
    assert (
        found.method == "tuned" and "surely better than the reference prompt" in found.verdict[-1]
    )
    standings = {other.method: other.standing for other in found.others}
    assert standings == {"hosted": "unknown_cost", "broken": "failed", "prompt": "reference"}
    assert ask(log, {"usd": 20}, predictions=100).method == "hosted"
    assert ask(log, {"joules": 0}).method is None


def test_a_failed_episode_scores_0_and_makes_no_workload_cheaper(ask):
    log = parted(noise=0).assign(latency_p95=0.2)
    failed = (log.method == "prompt") & (log.episode < 2)
    log.loc[failed, ["status", "joules", "joules_infer", "latency_p95"]] = "error", 1, 0, np.nan
    found = ask(log, {"latency_p95": 0.3}, predictions=1000)
    assert found.runners_up[0].gap.value == pytest.approx(0.9 * 38 / 40 - 0.85)
    assert found.choice.costs["joules"].value == pytest.approx(501)
    assert "prompt failed in 2 episodes, which score 0." in found.notes
    assert ask(log, {"latency_p95": 0.3}).method == "prompt"
    excluded = ask(log, manifest={"on_failure": "exclude"})
    assert (excluded.choice.utility.value, excluded.basis.episodes) == (pytest.approx(0.9), 38)


@pytest.mark.parametrize(("status", "rule"), [("ok", "zero"), ("oom", "zero"), ("oom", "exclude")])
def test_unknown_costs_add_no_certainty(ask, status, rule):
    log = parted({"prompt": CONFIGS["prompt"]})
    log["joules_infer"] *= np.random.default_rng(0).uniform(0.5, 1.5, 40)
    known = ask(log[log.episode >= 16], predictions=1000).choice.costs["joules"]
    log.loc[log.episode < 16, ["status", "joules", "joules_infer"]] = status, np.nan, np.nan
    bill = ask(log, predictions=1000, manifest={"on_failure": rule}).choice.costs["joules"]
    assert bill.value == pytest.approx(known.value)
    assert bill.hi - bill.lo == pytest.approx(known.hi - known.lo, rel=0.03)


def test_a_workload_bridges_a_few_unknown_costs(ask):
    log = parted()
    log.loc[(log.method == "prompt") & (log.episode < 2), ["joules", "joules_infer"]] = np.nan
    log.loc[(log.method == "tuned") & (log.episode < 20), ["joules", "joules_infer"]] = np.nan
    found = ask(log, target=0.8, predictions=1000)
    assert (found.method, found.choice.costs["joules"].value) == ("prompt", pytest.approx(501))
    assert found.others[0].standing == "unknown_cost"


def test_an_offline_cost_stands_apart_and_is_mentioned_where_it_would_decide(ask):
    log = parted()
    log["joules_offline"] = np.where(log.method == "tuned", 5000, 0)
    found = ask(log, target=0.8, predictions=1000)
    assert (found.method, found.choice.costs["joules"].offline) == ("tuned", 5000)
    assert "With such offline costs in the total, the choice would be prompt." in found.notes


def test_weighted_costs_scale_and_a_models_size_does_not(ask):
    analysis = {"weighted_costs": {"blend": {"joules": {"weight": 0.5, "scale": 10}}}}
    log = parted().assign(params=7, params_adapt=7, params_infer=0)
    found = ask(log, {"blend": 600, "params": 7}, analysis=analysis, predictions=1e6, adaptations=2)
    assert (found.method, found.choice.costs["blend"].value) == ("tuned", pytest.approx(510))


def test_several_tasks_are_weighted_or_named(ask):
    other = parted({"prompt": (0.5, 3, 0.5), "tuned": (0.8, 100, 0.01)}, task="u")
    log, weights = pd.concat([parted(), other]), {"tasks": {"t": {"weight": 3}, "u": {}}}
    found = ask(log, predictions=0, manifest=weights)
    assert (found.method, found.choice.utility.value) == ("tuned", pytest.approx(0.8375))
    assert found.runners_up[0].gap.value == pytest.approx(0.0375)
    assert found.runners_up[0].costs["joules"].per_adaptation == pytest.approx(1.5)
    assert [(own.task, own.method) for own in found.by_task] == [("t", "prompt"), ("u", "tuned")]
    assert ask(log, task="t").method == "prompt"
    with pytest.raises(UserError, match=r"No method ran on every task.*--task: t, u"):
        ask(log[log.method == log.task.map({"t": "tiny", "u": "tuned"})])


def test_costs_come_from_the_metered_episodes_and_utility_from_all(ask):
    log = parted()
    log["joules_infer"] *= np.random.default_rng(0).uniform(0.5, 1.5, len(log))
    whole, few, found = (
        ask(own, predictions=1000).choice
        for own in (log, log[log.episode < 8], cut(log, metered=8))
    )
    assert found.utility == whole.utility
    assert found.costs["joules"].model_dump() == pytest.approx(few.costs["joules"].model_dump())


def test_with_nothing_metered_it_names_the_most_accurate_and_refuses_a_budget(ask, capsys):
    log, manifest = parted(), {"protocol": {"metered": 0}}
    tunes = log.method == "tuned"  # and so is metered throughout
    log = pd.concat([log[tunes].assign(metered=True), cut(log[~tunes], metered=0)])
    found = ask(log, manifest=manifest)
    assert (found.method, found.sure, found.cost, found.cheapest) == ("prompt", True, None, None)
    print_recommendation(found)
    assert "no costs to weigh" in (said := capsys.readouterr().out) and "unknown" not in said
    for options in ({"budget": {"joules": 1}}, {"target": 0}, {"predictions": 0}, {"cost": "usd"}):
        with pytest.raises(UserError, match=f"--{next(iter(options))} needs a cost.*metered"):
            ask(log, manifest=manifest, **options)


def test_the_best_set_bounds_what_its_cheapest_can_lose(ask):
    configs = {"a": (0.8, 9), "b": (0.797, 5), "c": (0.795, 2), "poor": (0.5, 1), "dear": (0.9, 99)}
    found = ask(make_log(configs, 50), {"joules": 10})
    assert [own.method for own in found.candidates if own.possibly_best] == ["a", "b", "c"]
    assert (found.method, found.sure, found.cheapest.method) == ("a", False, "c")
    assert found.cheapest.most_lost >= found.runners_up[1].gap.hi > 0.005
    assert "The best config within the budget is one of a, b and c." in found.verdict
    assert any(text.startswith("Taking the cheapest of them, c, for 2 J") for text in found.verdict)

    # A config that may be within the budget may be the best within it.
    log = make_log({"a": (0.8, 9), "dear": (0.9, 10.1 + np.tile([-2, 2], 25))}, 50)
    found = ask(log, {"joules": 10})
    assert (found.method, found.sure, found.others[0].possibly_best) == ("a", False, True)


def test_a_config_that_ran_only_easy_episodes_is_judged_on_those(ask):
    log = make_log({"long": (0.6, 1), "short": (0.55, 1)}, 200, noise=0.01)
    log["utility"] += 0.3 * (log.episode < 20)
    found = ask(cut(log, episodes={"short": 20}))
    [rival] = found.runners_up
    assert (found.method, found.sure, rival.episodes) == ("long", True, 20)
    assert rival.utility.value > found.choice.utility.value
    assert rival.gap.value == pytest.approx(0.05, abs=0.01)
    assert "some configs ran fewer: short 20." in " ".join(found.notes)

    log.loc[log.method == "short", "utility"] += rival.gap.value - 0.0005
    found = ask(cut(log, episodes={"short": 20}))
    assert (found.method, found.runners_up[0].possibly_best) == ("long", True)


def test_a_race_widens_the_intervals(ask):
    log = make_log({"a": (0.81, 9), "b": (0.8, 1)}, 200)
    fixed, raced = (
        ask(log, manifest={"tasks": {"t": {"raced": own}}}).runners_up[0].gap
        for own in (False, True)
    )
    assert (raced.hi - raced.lo) / (fixed.hi - fixed.lo) == pytest.approx(3.04 / 1.96, abs=0.01)


def test_without_rows_only_episodes_can_be_asked_for(ask):
    [rival] = ask(make_log({"a": (0.81, 9), "b": (0.8, 1)}, 20)).runners_up
    assert rival.remedy.more == "episodes"
    assert ask(make_log({"a": (0.81, 9), "b": (0.8, 1)}, rival.remedy.episodes)).sure


@pytest.mark.parametrize(
    ("budgets", "message"),
    [
        (["joules"], "Write it as --budget joules=5"),
        (["joules=5J"], "with no unit"),
        (["joules=nan"], "a number from 0 up"),
        (["joules=1,tokens=2"], "repeat the option"),
        (["joules=1", "joules=2"], "two budgets"),
    ],
)
def test_mistakes_in_a_written_budget(tmp_path, budgets, message):
    with pytest.raises(UserError, match=message):
        command(tmp_path, budgets)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": {"jules": 5}}, "Did you mean 'joules'"),
        ({"budget": {"usd": 5}}, "Add prices"),
        ({"budget": {"latency_p95": 5}}, "query_batch: 1"),
        ({"budget": 0}, "not a map from costs to limits"),
        ({"budget": {"joules": "5"}}, "The budget for 'joules' is '5'"),
        ({"budget": {"joules": np.float32("inf")}}, "a number from 0 up"),
        ({"budget": {"joules": -1}}, "a number from 0 up"),
        ({"target": 90}, "Write 90% as 0.9"),
        ({"target": True}, "The target True"),
        ({"predictions": 1.5}, "whole number"),
        ({"predictions": float("nan")}, "whole number"),
        ({"predictions": "1e6"}, "predictions is '1e6'"),
        ({"adaptations": 3}, "Add --predictions"),
        ({"predictions": 10}, "needs the columns joules_adapt, joules_infer and n_queries"),
        ({"task": "tt"}, "Did you mean 't'"),
        ({"cost": ["joules"]}, "is not a name"),
    ],
)
def test_mistakes(ask, options, message):
    with pytest.raises(UserError, match=message):
        ask(make_log({"a": (0.8, 1)}, 3), **options)


def test_a_notebook_passes_numpys_numbers_and_is_shown_sentences(ask):
    found = ask(parted(), {"joules": np.int64(201)}, predictions=np.float32(400))
    assert found == ask(parted(), {"joules": 201.0}, predictions=400)
    headline, expectation, *rest = str(found).splitlines()
    assert headline == found.headline and expectation.startswith("Expected utility: 0.900")
    assert rest[-1] == f"Note: {found.notes[-1]}"
    assert json.loads(found.model_dump_json())["expectation"] == expectation


def test_the_command_on_what_analyze_wrote(tmp_path):
    log = parted().replace({"tuned": "[red]t\x1b[2J"})
    log.rename(columns=lambda name: name.replace("joules", "credits")).to_csv(tmp_path / "log.csv")
    analyze(tmp_path / "log.csv", tmp_path / "out", tables_only=True)
    app = Typer()
    app.command()(command)
    arguments = [str(tmp_path / "out"), "--target", "0.8", "--predictions", "1e6"]
    text, data = (CliRunner().invoke(app, arguments + more).stdout for more in ([], ["--json"]))
    assert text.startswith("Deploy [red]t\\x1b[2J: the least credits") and "\x1b" not in text
    assert "10,100 credits" in text and "prompt up to 202 predictions" in text
    assert [json.loads(data)[key] for key in ("method", "config")] == ["[red]t\x1b[2J", "default"]
