"""Which episodes are metered, which read a table, and what shares a job. Nothing here runs."""

import pytest
from project import tickets
from tiny_models import tiny_encoder

from carbonbench.core.errors import UserError
from carbonbench.core.store import Store
from carbonbench.harness.jobs import variables
from carbonbench.harness.launching import stamps
from carbonbench.harness.launching.preparation import jobs_to_run
from carbonbench.study import jobs
from carbonbench.study.inventory import Inventory
from carbonbench.study.reading import read_config, read_study

EMBEDDER = """
from pydantic import BaseModel
from carbonbench import Method

class Silent(Method):
    def adapt(self, support, seed): ...
    def evaluate(self, queries, state, seed): ...

class Embeds(Silent):
    needs = ("embed",)

class Counts(Embeds):
    class Knobs(BaseModel):
        episodes: int = 50
"""


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return str(tiny_encoder(tmp_path_factory.mktemp("models") / "encoder"))


@pytest.fixture
def study(project, encoder, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.write("heads.py", EMBEDDER)
    project.task["episodes"] = 250
    project.study["protocol"] = {"metered": 50}
    project.study["methods"] = {"simpleshot": {"backbone": encoder}}
    return project


def spans(plan):
    return {run.method: [span.name for span in plan.spans(run)] for run in plan.runs}


def planned_jobs(plan):
    return jobs_to_run(Inventory.take(plan, Store()))


def test_only_frozen_configs_have_unmetered_episodes(study, encoder):
    study.study["methods"] |= {
        "plug_in": {"method": "heads.py:Embeds", "backbone": encoder},
        "ngrams": {"method": "ridge", "backbone": "tfidf"},
        "trivial": {},
        "lora": {"backbone": encoder},
        "silent": {"method": "heads.py:Silent", "backbone": encoder},
        "own_model": {"method": "heads.py:Silent"},
    }
    plan = study.plan()
    assert {run.method: (run.metered_episodes, bool(run.cell.table)) for run in plan.runs} == {
        **dict.fromkeys(("simpleshot", "plug_in"), (50, True)),
        **dict.fromkeys(("ngrams", "trivial"), (50, False)),
        **dict.fromkeys(("lora", "silent", "own_model"), (250, False)),
    }
    later = ["50-100-unmetered", "100-200-unmetered", "200-250-unmetered"]
    assert spans(plan)["plug_in"] == ["0-30", "30-50", *later]
    assert len(plan.trainings) == 1
    assert [line.split(":")[0] for line in plan.advice if "no `needs`" in line] == [
        "silent",
        "own_model",
    ]


def test_a_track_that_carries_state_is_metered_throughout(study):
    study.task["continual"] = {"block": 10}
    study.study["methods"] = {"reset": {"backbone": "tfidf"}}
    assert all(span.metered for _, span in study.plan().shards.values())


def test_raising_a_count_keeps_all_but_the_shard_at_its_end(study):
    study.task["episodes"] = 1250
    before = set(study.plan().shards)

    def lost():
        return sorted(address.rpartition("/")[2] for address in before - set(study.plan().shards))

    study.task["episodes"] = 9000
    assert lost() == ["1000-1250-unmetered"]
    study.task["episodes"], study.study["protocol"]["metered"] = 1250, 100
    assert lost() == ["30-50", "50-100-unmetered"]


def test_a_table_must_pay_for_itself(study):
    study.write_table(tickets(100))  # 280 test rows, and 12 inputs an episode
    study.task["episodes"] = 50 + 12
    assert not study.plan().trainings
    study.study["tasks"]["again"] = {**study.task, "shots": 3}
    plan = study.plan()
    [table] = plan.trainings.values()
    assert table.embeds and {run.cell.table.key for run in plan.runs} == {table.key}


def test_a_table_is_keyed_by_rows_shift_and_backbone(study):
    def table():
        [found] = study.plan().trainings
        return found

    clean = table()
    study.study["seed"], study.task["episodes"] = 1, 300
    study.task["shift"] = {"labels": "permuted"}
    assert table() == clean
    shifted = set()
    for shift in ({"typos": 0.1}, {"typos": 0.2}, {"rotate": 30}):
        study.task["shift"] = shift
        shifted.add(table())
    assert len(shifted - {clean}) == 3


def test_a_study_of_utility_alone_calibrates_only_for_what_must_be_metered(study, encoder):
    study.study["protocol"]["metered"] = 0
    plan = study.plan()
    assert (plan.calibration, plan.sensors) == (None, {})
    assert [table.metered for table in plan.trainings.values()] == [False]
    study.study["methods"]["lora"] = {"backbone": encoder, "episodes": 2}
    assert study.plan().calibration


def test_a_gate_on_a_measured_cost_needs_metered_episodes(study):
    study.task["dev_episodes"], study.study["protocol"]["metered"] = 5, 0
    study.write_table(tickets(30))
    study.study["methods"] = {name: {"backbone": "tfidf"} for name in ("simpleshot", "ridge")}
    study.study["gates"] = {
        "gate": {"actions": ["simpleshot", "ridge"], "cost": "seconds", "lambdas": [0.1]}
    }
    with pytest.raises(UserError, match="metered: 0` measures none"):
        study.plan()
    study.study["gates"]["gate"]["cost"] = "proxy"
    assert study.plan().gates


@pytest.mark.parametrize("analysis", [{"portfolio": {"joules": 1}}, {"proxy": {"fit": "seconds"}}])
def test_a_choice_by_a_measured_cost_needs_metered_episodes(study, analysis):
    study.write_table(tickets(30))
    study.task["dev_episodes"], study.study["analysis"] = 5, analysis
    assert study.plan().calibration
    study.study["protocol"]["metered"] = 0
    with pytest.raises(UserError, match="metered: 0` measures none"):
        study.plan()


def test_a_cap_on_episodes_yields_to_a_knob_of_that_name(study, encoder):
    study.study["methods"]["simpleshot"]["episodes"] = 20
    study.study["methods"]["own"] = {
        "method": "heads.py:Counts",
        "backbone": encoder,
        "episodes": 7,
    }
    capped, own = study.plan().runs
    assert (capped.episodes, "episodes" in capped.knobs) == (20, False)
    assert (own.episodes, own.knobs["episodes"]) == (250, 7)
    study.study["methods"] = {"bare": {"method": "mine.py:Guess", "episodes": 7}}
    assert [run.episodes for run in study.plan().runs] == [7]
    study.after_adapting('getattr(self.knobs, "episodes", 1)')
    assert [(run.episodes, run.knobs) for run in study.plan().runs] == [(250, {"episodes": 7})]


@pytest.mark.parametrize(
    ("section", "key", "value", "message"),
    [
        ("protocol", "metered", -1, "from 0 up, or `all`"),
        ("protocol", "metered", True, "from 0 up, or `all`"),
        ("task", "episodes", {"tolerance": 0.01}, "max"),
        ("task", "episodes", {"max": 100, "tolerence": 0.01}, "Did you mean 'tolerance'"),
        ("analysis", "compare_to", "simpleshto", "Did you mean 'simpleshot'"),
        ("task", "episodes", 0, "episodes"),
    ],
)
def test_a_wrong_setting_is_refused(study, section, key, value, message):
    (study.task if section == "task" else study.study[section])[key] = value
    with pytest.raises(UserError, match=message):
        study.plan()


def test_frozen_configs_share_jobs_and_a_tuned_one_shares_none(study, encoder, monkeypatch):
    study.study["tasks"]["again"] = {**study.task, "shots": 1}
    study.study["methods"] |= {
        "ridge": {"backbone": encoder},
        "lora": {"backbone": encoder, "episodes": 60, "tasks": ["tickets"]},
    }
    plan = study.plan()
    drawing, *running = planned_jobs(plan)
    assert set(drawing.makes) == {*plan.episode_files, *plan.pools}
    assert sorted(address for job in running for address in job.makes) == sorted(plan.shards)
    [table] = plan.trainings
    shapes = [(len(job.steps), len(job.makes), table in job.needs) for job in running]
    assert sorted(shapes) == [(1, 1, False), (1, 1, False), (4, 8, False), (6, 12, True)]
    monkeypatch.setattr(jobs, "_JOB_S", 0)
    first, *others = (job for job in planned_jobs(plan) if job.pool)
    assert others and all(job.needs == list(plan.pools) == first.makes[1:] for job in others)


def test_the_merge_waits_for_a_shard_that_shows_late(study, monkeypatch):
    store = Store()
    with pytest.raises(UserError, match="raise --latency-wait"):
        stamps.await_entries(["shards/late"], store)
    monkeypatch.setenv(variables.LATENCY, "60")
    monkeypatch.setattr(stamps.time, "sleep", lambda _: store.write("shards/late", {}))
    stamps.await_entries(["shards/late"], store)
    assert store.inspect("shards/late")


def test_the_first_suite_meters_every_episode():
    def metered(**own):
        return read_study(read_config({"extends": "suite/v1", **own})).protocol.metered

    assert (metered(), metered(protocol={"metered": 30})) == ("all", 30)
