"""RAPL, on a stand-in for sysfs."""

import time
from itertools import count
from pathlib import Path
from unittest import mock

import pytest
from fake_hardware import RANGE_UJ, Powercap, install_nvml

from carbonbench.metering.curve import curves_of
from carbonbench.metering.diagnosis import diagnose
from carbonbench.metering.recorder import Poller
from carbonbench.metering.sensors.base import Unavailable
from carbonbench.metering.sensors.choice import host_sensor
from carbonbench.metering.sensors.rapl import Rapl
from carbonbench.metering.settings import Hardware

NEARLY_FULL = RANGE_UJ / 1e6 - 900
TWO_SOCKETS = {
    "intel-rapl:0": ("package-0", NEARLY_FULL, 100),
    "intel-rapl:0:0": ("core", 5, 70),
    "intel-rapl:0:1": ("uncore", 5, 3),
    "intel-rapl:0:2": ("dram", 40, 8),
    "intel-rapl:1": ("package-1", 7000, 50),
    "intel-rapl:1:0": ("dram", 40, 4),
    "intel-rapl:2": ("psys", 9, 400),
    "intel-rapl-mmio:0": ("package-0", NEARLY_FULL, 100),
    "intel-rapl-mmio:0:0": ("dram", 40, 8),
}


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("CARBONBENCH_POWERCAP", str(tmp_path / "powercap"))
    return tmp_path / "powercap"


def curve(tree, seconds=range(21)):
    # A thread could be held up between two dies' files, which would then differ.
    with mock.patch("carbonbench.metering.sensors.rapl.time", wraps=time, sleep=tree.show):
        poller = Poller("rapl", Rapl(None))
    for second in seconds:
        tree.show(second)
        poller.poll(lambda: second)  # noqa: B023
    return curves_of([poller.snapshot()])["host"]


def test_packages_and_dram_are_summed_through_a_wrap(root):
    assert curve(Powercap(root, TWO_SOCKETS)).joules(0.5, 19.5) == pytest.approx(19 * 162)


@pytest.mark.parametrize(("second_die_at", "watts"), [(5000, 80), (6000, 160)])
def test_a_die_counts_unless_it_mirrors_another(root, second_die_at, watts):
    dies = {
        "intel-rapl:0": ("package-0-die-0", 5000, 80),
        "intel-rapl:1": ("package-0-die-1", second_die_at, 80),
    }
    assert curve(Powercap(root, dies)).watts(0, 20) == pytest.approx(watts)


@pytest.mark.parametrize("joules", [5000, RANGE_UJ / 1e6 - 200, RANGE_UJ / 1e6 - 300])
def test_a_mirror_is_found_though_the_reader_is_held_up(root, monkeypatch, joules):
    dies = {f"intel-rapl:{die}": (f"package-0-die-{die}", joules, 80) for die in range(2)}
    tree, seconds, read_text = Powercap(root, dies), count(), Path.read_text

    def a_second_later(path):
        if path.name == "energy_uj":
            tree.show(next(seconds))
        return read_text(path)

    monkeypatch.setattr(Path, "read_text", a_second_later)
    assert [channel.name for channel in Rapl(None).channels] == ["package-0-die-0"]


def test_a_fall_with_no_range_spoils_only_its_own_window(root):
    tree = Powercap(root, TWO_SOCKETS)
    (root / "intel-rapl:0" / "max_energy_range_uj").unlink()
    found = curve(tree)
    assert found.joules(8, 10) is None
    assert [found.joules(0, 8), found.joules(10, 20)] == pytest.approx([8 * 162, 10 * 162])


def test_a_reset_is_not_taken_for_a_wrap(root):
    tree = Powercap(root)
    with tree.running():
        poller = Poller("rapl", Rapl(None))
    for now, shown in enumerate([10, 11, -20, -19]):
        tree.show(shown)
        poller.poll(lambda: now)  # noqa: B023
    found = curves_of([poller.snapshot()])["host"]
    assert (found.joules(0, 3), found.joules(2, 3)) == (None, pytest.approx(40))


def test_counters_that_need_root_fall_back_with_the_fix(root, monkeypatch):
    Powercap(root)
    read_text = Path.read_text

    def as_a_user(path, *arguments, **options):
        if path.name == "energy_uj":
            raise PermissionError(13, "Permission denied")
        return read_text(path, *arguments, **options)

    monkeypatch.setattr(Path, "read_text", as_a_user)
    choice = host_sensor(Hardware())
    assert choice.sensor == "model" and "only by root" in choice.why
    with pytest.raises(Unavailable, match=r"sudo chmod a\+r .*energy_uj"):
        host_sensor(Hardware(sensor="rapl"))
    [finding] = [finding for finding in diagnose() if finding.subject == "RAPL"]
    assert finding.state == "problem" and "sudo chmod" in finding.fix


def test_counters_that_stand_still_are_not_used(root):
    Powercap(root)
    assert "do not move" in host_sensor(Hardware()).why


def test_auto_reads_the_cpu_only_where_jobs_need_not_share_it(root, monkeypatch, tmp_path):
    with Powercap(root).running():
        assert host_sensor(Hardware()).sensor == "rapl"
        assert host_sensor(Hardware(sensor="nvml")).sensor == "model"
        assert host_sensor(Hardware(cpu_model="a cluster's")).sensor == "model"
        install_nvml(monkeypatch, tmp_path, "A,A")
        assert "several GPUs" in host_sensor(Hardware()).why
        assert host_sensor(Hardware(device="cpu")).sensor == "rapl"
