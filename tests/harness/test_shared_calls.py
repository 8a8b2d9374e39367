"""Configs that make the same backbone calls: one cost for them, and no gain from a cache."""

import pytest
from tiny_models import tiny_encoder

from carbonbench.audit.verify import verify
from carbonbench.backbones import registry
from carbonbench.backbones.encoders.encoder import Encoder
from carbonbench.backbones.recorded import RecordedBackbone
from carbonbench.backbones.spec import Runtime
from carbonbench.core.errors import UserError
from carbonbench.core.store import Store
from carbonbench.harness.records import ShardLog
from carbonbench.metering.ledger import Ledger
from carbonbench.metering.memory import PeakMemory
from carbonbench.methods.ridge import Ridge
from carbonbench.report import stages

COUNTS = ["tokens_adapt", "tokens_infer", "flops_adapt", "flops_infer", "forward_passes"]
TWICE = """
from carbonbench import built_in


class Twice(built_in("simpleshot")):
    def adapt(self, support, seed):
        self.backbone.embed(support.inputs)
        return super().adapt(support, seed)
"""


@pytest.fixture
def project(project):
    project.in_process = True
    tiny_encoder(project.folder / "encoder")
    project.task["episodes"] = 2
    project.study["hardware"] = {"cpu_watts": 5}
    project.study["methods"] = {name: {"backbone": "encoder"} for name in ("simpleshot", "ridge")}
    return project


@pytest.fixture
def embedded(monkeypatch):
    """The inputs of each call that a model computes."""
    found, embed = [], Encoder.embed
    monkeypatch.setattr(Encoder, "embed", lambda own, *a: found.append(a[0]) or embed(own, *a))
    return found


def of(log, method):
    return log[log.method == method].reset_index(drop=True)


def own_cpu_seconds(project, method):
    """By episode: what the worker spent beside the calls that it computed."""
    plan = project.plan()
    [run] = [run for run in plan.runs if run.method == method]
    meters = ShardLog.read(Store(), run.cell.address(plan.spans(run)[0])).meters.values()
    return [
        meter.costs["cpu_seconds_adapt"]
        + meter.costs["cpu_seconds_infer"]
        - sum(call.cpu_seconds for call in meter.calls if not call.replayed)
        for meter in meters
    ]


def assert_differ_by_their_heads(project, log, *methods):
    shared = [of(log, m).joules / 5 - own_cpu_seconds(project, m) for m in methods]
    assert list(shared[0]) == pytest.approx(list(of(log, methods[0]).cpu_seconds_embedding))
    assert (shared[0] > 0).all()
    assert all(list(other) == pytest.approx(list(shared[0])) for other in shared[1:])


def test_two_heads_are_billed_one_computation_as_if_each_were_alone(project, embedded):
    project.study["protocol"]["query_batch"] = 3
    together = project.run_jobs()
    assert len(embedded) == 3 * 3  # a support and two requests, in the warm-up and two episodes
    assert_differ_by_their_heads(project, together, "simpleshot", "ridge")
    # The median of two requests is their mean.
    assert list(together.latency_p50) == pytest.approx(list(together.seconds_infer / 2), abs=1e-3)
    assert together.joules_startup.nunique() == 1
    once = together.seconds.sum() - of(together, "ridge").seconds_embedding.sum()
    assert project.manifest()["totals"]["episodes"]["seconds"] == pytest.approx(once)
    stages.statistics(project.results)
    assert verify(project.results).passed

    for method, entry in list(project.study["methods"].items()):
        project.study["methods"] = {method: entry}
        # Whichever of them replayed the calls, its shard holds their measurement.
        assert list(project.run_jobs().joules) == list(of(together, method).joules)
    alone, compared = project.run_jobs("remeasure"), [*COUNTS, "output_hash"]
    assert alone[compared].equals(of(together, "ridge")[compared])


@pytest.mark.parametrize("method", ["protonet", "maml"])
def test_a_meta_learned_head_is_billed_and_metered_as_any_other(project, method):
    project.task |= {"episodes": 6, "split": {"dev": 0.5}}
    project.study["methods"][method] = {"backbone": "encoder", "meta_train": {"episodes": 3}}
    whole = project.run_jobs()
    assert (whole.status == "ok").all()
    assert list(of(whole, method).seconds_embedding) == list(of(whole, "ridge").seconds_embedding)
    project.study["protocol"]["metered"] = 1
    part = of(project.run_jobs("remeasure"), method)
    assert list(part.metered) == [True] + [False] * 5
    assert list(part.utility) == list(of(whole, method).utility)


def test_a_later_config_takes_the_earlier_measurement_and_pays_for_a_call_again(project):
    before = project.run_jobs()
    project.write("twice.py", TWICE)
    added = {"probe": {"method": "linear_probe"}, "twice": {"method": "twice.py:Twice"}}
    added = {name: entry | {"backbone": "encoder"} for name, entry in added.items()}
    project.study["methods"] = added | project.study["methods"]
    log = project.run_jobs()
    assert list(of(log, "ridge").joules) == list(of(before, "ridge").joules)
    assert_differ_by_their_heads(project, log, "ridge", "probe")
    twice, once = of(log, "twice"), of(log, "ridge")
    assert list(twice.tokens_adapt) == list(2 * once.tokens_adapt)
    assert (twice.seconds_embedding > once.seconds_embedding).all()


def test_each_repeat_has_a_measurement_of_its_own(project):
    project.study["protocol"]["repeats"] = {"episodes": 2, "same_seed": 1, "new_seed": 1}
    assert project.run_jobs().seconds_embedding.round(9).nunique() == 3 * 2


def test_a_call_is_replayed_only_in_its_episode_and_with_its_peak_memory(project, embedded):
    ledger, peak = Ledger(), {"peak_memory_bytes": 0}
    memory = PeakMemory()
    memory.latest = lambda: dict(peak)
    model = registry.load(registry.resolve("encoder", Store()), Runtime(), ledger)
    backbone = RecordedBackbone(model, memory)

    def episode(index, texts=("a text",)):
        ledger.reset()
        memory.reset()
        backbone.begin_recording(index)
        with ledger.phase("adapt"):
            rows = backbone.embed(texts)
        found, rows[:] = rows.tolist(), 0
        return found, ledger.read()["flops_adapt"], memory.read()

    backbone.begin_config(borrows=False, lends=True)
    peak["peak_memory_bytes"] = 100
    computed = episode(0)
    assert episode(1) == computed and len(embedded) == 2
    backbone.begin_config(borrows=True, lends=False)
    peak["peak_memory_bytes"] = 60
    assert episode(0) == computed and len(embedded) == 2
    episode(2)
    episode(1, ["another"])
    assert len(embedded) == 4
    backbone.model.requires_grad_(False)  # whoever reaches for the model may have changed it
    episode(0)
    assert len(embedded) == 5 and not backbone.calls


def test_a_config_that_spoils_the_worker_costs_no_other_its_result(project, monkeypatch):
    project.study["methods"]["probe"] = {"method": "linear_probe", "backbone": "encoder"}
    project.study["protocol"]["shard_size"] = 1
    expected = project.run_jobs()

    def out_of_memory(*_):
        raise MemoryError

    monkeypatch.setattr(Ridge, "evaluate", out_of_memory)
    log, compared = project.run_jobs("remeasure"), [*COUNTS, "output_hash"]
    assert list(of(log, "ridge").status) == ["oom", "oom"]
    assert list(of(log, "ridge").tokens_adapt) == list(of(expected, "ridge").tokens_adapt)
    assert log[log.method != "ridge"][compared].equals(expected[log.method != "ridge"][compared])


def test_a_config_that_cannot_start_costs_no_other_its_shard(project, monkeypatch):
    monkeypatch.setattr(Ridge, "setup", lambda _: 1 / 0, raising=False)
    with pytest.raises(UserError, match="Ridge could not start"):
        project.run_jobs()
    assert len(project.shards()) == 1
