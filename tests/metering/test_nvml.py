"""NVML's readings, from a stand-in on a clock that the test turns, up to each episode's Joules."""

import os
import random
from unittest.mock import Mock

import pytest
from fake_hardware import install_nvml

from carbonbench.metering.attribution import EpisodeWindow, attribute
from carbonbench.metering.curve import curves_of
from carbonbench.metering.machine import Gpu, visible_gpus
from carbonbench.metering.neighbours import DESKTOP, FOREIGN_PROCESS, watching
from carbonbench.metering.profile import Profile
from carbonbench.metering.recorder import Poller
from carbonbench.metering.sensors.base import Unavailable
from carbonbench.metering.sensors.nvml import Nvml

BEGAN = 1000.037


@pytest.fixture
def nvml(monkeypatch, tmp_path):
    return install_nvml(monkeypatch, tmp_path, "A,B,C,D,E,F,G,H")


def recover(nvml, windows, loads, gpu=0):
    """Polls at uneven times, with half a second of quiet on each side."""
    now, jitter = windows[0].began - 0.5, random.Random(0)
    nvml.clock, nvml.loads = lambda: now, lambda handle: loads if handle == gpu else []
    poller = Poller("nvml", Nvml(visible_gpus()[gpu]))
    while now < windows[-1].ended + 0.5:
        poller.poll(nvml.clock)
        now += poller.sensor.poll_s * jitter.uniform(1, 1.5)
    return attribute(curves_of([poller.snapshot()]), windows)


def in_a_row(count, seconds, gap):
    starts = [BEGAN + index * (seconds + gap) for index in range(count)]
    return [EpisodeWindow(start, start + seconds, 0.6 * seconds, 0.4 * seconds) for start in starts]


def gross(share):
    return sum(share.joules["gpu"])


@pytest.mark.parametrize("readings", ["energy,power", "power"])
@pytest.mark.parametrize("update_s", [0.02, 0.1])
def test_each_long_episode_is_within_two_percent(nvml, monkeypatch, readings, update_s):
    monkeypatch.setenv("FAKE_GPU_READINGS", readings)
    nvml.update_s, windows = update_s, in_a_row(8, 5.0, 0.013)
    # Each adapts at one power and infers at another, and neighbours differ by up to 200 W.
    extras = [(240, 90), (40, 200), (140, 140), (240, 190)] * 2
    loads = [
        load
        for w, (adapt, infer) in zip(windows, extras, strict=True)
        for load in ((w.began, w.began + 3, adapt), (w.began + 3, w.ended, infer))
    ]
    shares = recover(nvml, windows, loads)
    assert {share.source for share in shares} == {"measured"}
    truth = [(3 * (60 + adapt), 2 * (60 + infer)) for adapt, infer in extras]
    assert list(map(gross, shares)) == pytest.approx(list(map(sum, truth)), rel=0.02)
    assert shares[2].joules["gpu"] == pytest.approx(truth[2], rel=0.02)


@pytest.mark.parametrize("update_s", [0.02, 0.1])
@pytest.mark.parametrize(("episodes", "blocks"), [(30, 1), (1000, 3)])
def test_each_block_of_short_episodes_is_within_two_percent(nvml, update_s, episodes, blocks):
    nvml.update_s, windows = update_s, in_a_row(episodes, 0.005, 0.002)
    shares = recover(nvml, windows, [(w.began, w.ended, 240) for w in windows])
    assert {share.source for share in shares} == {"apportioned"}
    assert {share.block for share in shares} == set(range(blocks))
    for block in range(blocks):
        own = [gross(share) for share in shares if share.block == block]
        assert sum(own) == pytest.approx(len(own) * 0.005 * 300, rel=0.02)
        assert min(own) > 0


def test_a_block_is_shared_by_seconds(nvml):
    windows = [
        EpisodeWindow(BEGAN, BEGAN + 0.01, 0.01, 0),
        EpisodeWindow(BEGAN + 0.01, BEGAN + 0.04, 0.01, 0.02),
    ]
    first, second = recover(nvml, windows, [(BEGAN, BEGAN + 0.04, 240)])
    assert gross(second) == pytest.approx(3 * gross(first))
    assert first.joules["gpu"][1] == 0


def test_a_job_is_billed_for_its_own_gpu_of_eight(nvml, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5")
    [share] = recover(nvml, in_a_row(1, 5.0, 0), [])
    assert gross(share) == pytest.approx(5 * (60 + 100 * 5), rel=0.005)


def test_power_without_a_counter_is_integrated(nvml, monkeypatch):
    monkeypatch.setenv("FAKE_GPU_READINGS", "power")
    [share] = recover(nvml, in_a_row(1, 2.0, 0), [(0, 1e9, 40)])
    assert gross(share) == pytest.approx(200)


def test_a_counter_that_falls_gives_no_joules(nvml):
    windows = in_a_row(3, 5.0, 0)
    shares = recover(nvml, windows, [(BEGAN + 7, BEGAN + 7.01, -1e6)])  # as on a driver's reload
    assert [bool(share.joules) for share in shares] == [True, False, True]


@pytest.mark.parametrize("answer", [0, "an error"])
def test_a_lapse_costs_nothing_and_an_outage_its_own_episode(nvml, monkeypatch, answer):
    def counter(handle, truly=nvml.nvmlDeviceGetTotalEnergyConsumption):
        elapsed = nvml.clock() - BEGAN
        if elapsed % 1 < 0.9 and not 6 < elapsed < 9:
            return truly(handle)
        if answer:
            raise nvml.NVMLError_NotSupported
        return answer

    monkeypatch.setattr(nvml, "nvmlDeviceGetTotalEnergyConsumption", counter)
    first, second, third = recover(nvml, in_a_row(3, 5.0, 0), [])
    assert [gross(first), gross(third)] == pytest.approx([300, 300], rel=0.02)
    assert not second.joules


def test_what_cannot_be_read_says_why(nvml, monkeypatch):
    with pytest.raises(Unavailable, match="A MIG slice cannot be measured"):
        Nvml(Gpu("A MIG 1g.10gb", "MIG-1234", None))
    with pytest.raises(Unavailable, match="cannot open GPU-other"):
        Nvml(Gpu("A", "GPU-other", None))
    monkeypatch.setenv("FAKE_GPU_READINGS", "")
    with pytest.raises(Unavailable, match=r"neither energy nor power.*gpu_watts"):
        Nvml(visible_gpus()[0])


def test_a_slice_is_refused_under_its_boards_uuid_too(nvml, monkeypatch):
    """As in a container, which is given a slice and no CUDA_VISIBLE_DEVICES."""
    monkeypatch.setenv("FAKE_GPUS", "A Sliced")
    with pytest.raises(Unavailable, match="A MIG slice cannot be measured"):
        Nvml(visible_gpus()[0])


@pytest.mark.parametrize(
    ("before", "during", "flagged"),
    [
        ([], ["ours"], False),
        ([], [1], False),  # ours, under the id that a container's host gives it
        ([], [1, 2], True),
        ([], ["ours", 1], True),
        ([1], [], True),
    ],
)
def test_another_process_on_the_gpu_is_noticed(nvml, monkeypatch, before, during, flagged):
    listed = iter([before])
    monkeypatch.setattr(
        nvml, "_state", lambda *_: [os.getpid() if p == "ours" else p for p in next(listed, during)]
    )
    with watching(Profile(cpu_model="any"), visible_gpus()[0]) as flags:
        pass
    assert flags == [FOREIGN_PROCESS] * flagged


def test_a_desktop_is_told_from_other_work(nvml, monkeypatch):
    monkeypatch.setattr(nvml, "nvmlDeviceGetGraphicsRunningProcesses", lambda _: [Mock(pid=1)])
    with watching(Profile(cpu_model="any"), visible_gpus()[0]) as flags:
        pass
    assert flags == [DESKTOP]
