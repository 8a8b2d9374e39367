"""Repeats, one-off costs, memory, money and the disclosures."""

import pandas as pd
import pytest

from carbonbench.analysis.summary import Summary
from carbonbench.core.errors import UserError
from carbonbench.metering import workload
from carbonbench.report import stages


def table(project, name):
    stages.statistics(project.results)
    return pd.read_csv(project.results / "tables" / f"{name}.csv")


def test_repeats_add_their_own_jobs_and_never_count_as_episodes(project):
    project.in_process = True
    project.study["methods"]["guess"]["grid"]["skill"] = [0.5]
    once, shards = project.run_jobs(), project.shards()
    project.study["protocol"]["repeats"] = {"episodes": 3, "same_seed": 1, "new_seed": 2}
    log = project.run_jobs()
    assert len(project.shards()) == 4 and shards.items() <= project.shards().items()
    seeds = log.pivot(index="episode", columns="repeat", values="seed").dropna()
    assert list(seeds.index) == [0, 1, 2] and list(seeds[0]) == list(seeds[1]) == list(
        once.seed[:3]
    )
    assert set(seeds.nunique(axis=1)) == {3}
    [point] = table(project, "points").itertuples()
    assert (point.n, point.utility) == (
        4,
        pytest.approx(log.groupby("episode").utility.mean().mean()),
    )
    repeats = table(project, "repeats").set_index("quantity")
    assert repeats.measurement_sd["utility"] == 0 < repeats.seed_sd["utility"]
    assert repeats.measurement_sd["seconds"] > 0 and repeats.same_seed_same_outputs.all()


def test_the_whole_study_counts_each_job_once(project):
    project.study["methods"]["twin"] = project.study["methods"]["guess"]
    project.study["hardware"] = {"cpu_watts": 5}
    project.study["carbon"] = {"intensity_g_per_kwh": 360, "compare": [{"intensity_g_per_kwh": 36}]}
    log, manifest = project.run_jobs(), project.manifest()
    totals = {stage: spent["joules"] for stage, spent in manifest["totals"].items()}
    assert totals["episodes"] == pytest.approx(log.joules.sum() / 2)
    assert totals["loading"] > totals["episodes"] and totals["calibration"] > 0
    assert (whole := totals.pop("whole")) == pytest.approx(sum(totals.values()))
    emitted = [factor["co2_g"] for factor in manifest["carbon"]["whole_study"]]
    assert emitted == pytest.approx([whole * 1e-4, whole * 1e-5])


def test_peak_memory_is_each_episodes_own(project):
    project.after_adapting("if seed % 2: b'x' * 200_000_000")
    project.task["episodes"] = project.study["protocol"]["shard_size"] = 8
    log = project.run_jobs()
    if log.peak_memory_bytes.isna().all():
        pytest.skip("this system cannot reset a process's peak")
    peaks = log.groupby(log.seed % 2).peak_memory_bytes
    assert peaks.min()[1] - peaks.max()[0] == pytest.approx(2e8, rel=0.05)


def test_usd_needs_prices_and_reruns_no_model(project):
    project.in_process = True
    assert project.run_jobs().usd.isna().all()
    project.study["analysis"] = {"costs": {"usd": {}}}
    with pytest.raises(UserError, match="no prices"):
        project.plan()
    shards, project.study["prices"] = project.shards(), {"device_hour": 7200}
    log = project.run_jobs()
    assert list(log.usd) == pytest.approx(list(2 * log.seconds)) and project.shards() == shards


def test_a_job_on_a_slow_machine_is_flagged(project, monkeypatch):
    project.in_process = True
    probes = iter([1, 1, 1, 3, 1, 1])
    monkeypatch.setattr(workload, "probe", lambda: next(probes))
    project.study["protocol"]["shard_size"], project.task["episodes"] = 1, 3
    assert list(project.run_jobs()["flags"].fillna("")) == ["", "slow_machine", ""]
    stages.statistics(project.results)
    cautions = "".join(Summary.read(project.results).cautions)
    assert "times slower" in cautions and "(episodes 1-1)" in cautions
    assert list(project.log().probe_s) == [1, 2, 1]


def test_a_grid_that_leaves_something_untried_is_pointed_out(project):
    project.edit(
        "mine.py", "    model_free", '    main_knob, parts = "skill", {"aid": 0}\n    model_free'
    )
    entry = project.study["methods"]["guess"]
    entry["grid"] |= {"order": ["canonical"], "aid": [1]}
    advice = project.plan().advice
    assert len(advice) == 3
    assert all(
        w in s for w, s in zip(("`skill`", "order: random", "`aid: 0`"), advice, strict=True)
    )
    entry["grid"] = {"skill": [0, 1], "order": ["canonical", "random"], "aid": [0, 1]}
    assert project.plan().advice == []
