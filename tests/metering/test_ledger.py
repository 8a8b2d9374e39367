import pytest

from carbonbench.metering import ledger as module
from carbonbench.metering.ledger import Ledger


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(module.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(module, "cpu_time", lambda: now[0] / 2)
    monkeypatch.setattr(module, "cpu_time_of_running_children", lambda: 0)
    return now


def test_time_goes_to_its_phase_and_innermost_span(clock):
    ledger = Ledger()
    with ledger.phase("adapt"), ledger.span("tuning"):
        clock[0] += 1
        with ledger.span("embedding"):
            clock[0] += 2
    clock[0] += 100
    with ledger.phase("infer"):
        clock[0] += 4
    assert {name: value for name, value in ledger.read().items() if value} == {
        **{"seconds_adapt": 3, "seconds_infer": 4, "seconds_tuning": 1, "seconds_embedding": 2},
        **{"cpu_seconds_adapt": 1.5, "cpu_seconds_infer": 2},
        **{"cpu_seconds_tuning": 0.5, "cpu_seconds_embedding": 1},
    }


def test_queued_device_work_is_billed_to_the_phase_that_queued_it(clock):
    ledger, queued = Ledger(), [50]
    ledger.synchronize = lambda: clock.__setitem__(0, clock[0] + (queued.pop() if queued else 0))
    with ledger.phase("adapt"):
        queued.append(7)
    assert ledger.read()["seconds_adapt"] == 7


def test_counts_outside_a_phase_are_not_billed_and_unknown_stays_unknown():
    ledger = Ledger()
    ledger.count(tokens=1000)
    with ledger.phase("infer"):
        ledger.count(tokens=3, flops=None)
        ledger.count(tokens=4, flops=10)
    costs = ledger.read()
    assert (costs["tokens_adapt"], costs["tokens_infer"], costs["flops_infer"]) == (0, 7, None)


def test_a_device_that_fails_leaves_the_cost_so_far(clock):
    def refuse():
        raise RuntimeError("CUDA error: device-side assert triggered")

    ledger = Ledger()
    with pytest.raises(RuntimeError), ledger.phase("adapt"), ledger.span("tuning"):
        clock[0] = 3
        ledger.synchronize = refuse
    assert (ledger.read()["seconds_adapt"], ledger.read()["seconds_tuning"]) == (3, 3)
