"""Studies on stand-ins for a GPU and for RAPL."""

import gzip
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from itertools import pairwise

import pytest
from fake_hardware import Powercap, install_nvml
from project import CHECKOUT, Project, wait_for
from tiny_models import tiny_encoder

from carbonbench.audit.costs import under_other_idle
from carbonbench.audit.verify import verify
from carbonbench.core.errors import UserError
from carbonbench.metering.settings import IdleWatts
from carbonbench.report import stages


@pytest.fixture
def project(project, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # The locks are then this test's alone.
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    project.study["hardware"] = {"calibration_s": 0.5, "cpu_watts": 5}
    return project


@pytest.fixture
def on_gpu(project, monkeypatch, tmp_path):
    install_nvml(monkeypatch, tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    shutil.copy(CHECKOUT / "tests" / "fakes" / "gpu_load.py", project.folder)
    project.study["hardware"]["device"] = "cuda"
    project.study["methods"] = {
        "load": {"method": "gpu_load.py:Load", "seconds": 0.1, "watts": 200}
    }
    return project


@pytest.fixture
def powercap(project, monkeypatch, tmp_path):
    monkeypatch.setenv("CARBONBENCH_POWERCAP", str(tmp_path / "powercap"))
    with Powercap(tmp_path / "powercap").running() as tree:
        yield tree


def test_a_gpus_energy_is_logged_audited_and_rebased(on_gpu):
    log, manifest = on_gpu.run_jobs(), on_gpu.manifest()
    # Loosely, as this runs on the real clock. The tests of NVML itself hold it to 2%.
    assert log.joules_gpu.sum() == pytest.approx(4 * 0.1 * 200, rel=0.4)
    idle = manifest["calibration"]["gpu"]["idle_watts"]
    assert idle == pytest.approx(60, rel=0.3)
    assert list(log.joules_gross - log.joules) == pytest.approx(list(idle * log.seconds))
    sources = log[["energy_source", "energy_source_gpu", "energy_source_host"]]
    assert set(sources.itertuples(index=False)) == {("mixed", "apportioned", "modelled")}
    assert manifest["hardware"]["gpu_driver"] == "580.65.06"
    assert manifest["energy"]["gpu_sensor"].startswith("nvml")
    assert "gpu_model" not in manifest["energy"] and "5 W" in manifest["energy"]["host_model"]
    stages.statistics(on_gpu.results)
    assert verify(on_gpu.results).passed

    [rebased] = under_other_idle(on_gpu.results, IdleWatts(gpu=10))
    assert rebased.other == pytest.approx((log.joules_gross - 10 * log.seconds).mean())
    with pytest.raises(UserError, match="host's energy was not measured"):
        under_other_idle(on_gpu.results, IdleWatts(host=10))
    shards, on_gpu.study["hardware"]["idle_watts"] = on_gpu.shards(), {"gpu": 10, "host": 9}
    assert on_gpu.run_jobs().joules.mean() == pytest.approx(rebased.other)
    assert on_gpu.shards() == shards
    assert on_gpu.manifest()["energy"]["idle_watts_subtracted"] == {"gpu": 10}


@pytest.mark.slow
@pytest.mark.parametrize(("seconds", "episodes"), [(5, 3), (0.005, 600)])
def test_on_the_real_clock_energy_is_within_two_percent(on_gpu, tmp_path, seconds, episodes):
    on_gpu.study["methods"]["load"]["seconds"] = seconds
    on_gpu.task["episodes"] = on_gpu.study["protocol"]["shard_size"] = episodes
    log = on_gpu.run_jobs()
    log["truth"] = 60 * log.seconds + 200 * seconds + log.joules_host
    blocks = log.groupby("energy_block").sum(numeric_only=True)
    assert list(blocks.joules_gross) == pytest.approx(list(blocks.truth), rel=0.02)


@pytest.mark.parametrize(
    ("variable", "value", "reason"),
    [("FAKE_GPU_READINGS", "", "neither energy"), ("CUDA_VISIBLE_DEVICES", "MIG-1", "MIG slice")],
)
def test_a_gpu_that_cannot_be_read_has_null_energy(on_gpu, monkeypatch, variable, value, reason):
    monkeypatch.setenv(variable, value)
    log = on_gpu.run_jobs()
    assert log.joules.isna().all() and log.joules_host.notna().all()
    assert reason in "".join(on_gpu.manifest()["warnings"])
    on_gpu.study["hardware"]["gpu_watts"] = 70
    log = on_gpu.run_jobs()
    assert list(log.joules_gpu) == pytest.approx(list(70 * log.seconds))
    assert set(log.energy_source) == {"modelled"}
    on_gpu.study["hardware"]["sensor"] = "nvml"
    with pytest.raises(UserError, match=reason):
        on_gpu.plan()


def test_a_foreign_process_and_a_counter_that_reads_low_are_reported(on_gpu):
    sys.modules["pynvml"].counted_share = 0.5
    on_gpu.write("GPU-00fake.pids", "1\n")
    assert all("foreign_gpu_process" in flags for flags in on_gpu.run_jobs()["flags"])
    assert "Another process used the GPU" in "".join(on_gpu.manifest()["cautions"])
    assert "but its power reading 60 W" in "".join(on_gpu.manifest()["warnings"])


def test_a_fallen_counter_without_a_range_and_a_busy_host_are_reported(
    project, powercap, monkeypatch
):
    project.in_process = True
    (powercap.root / "intel-rapl:0" / "max_energy_range_uj").unlink()
    powercap.zones["intel-rapl:0"] = ("package-0", 1e5, -40)
    monkeypatch.setattr("carbonbench.metering.neighbours._others_cpu_time", time.monotonic)
    log = project.run_jobs()
    assert set(log["flags"]) == {"busy_host,sensor_fault,busy_calibration"}
    assert (log.joules_gross >= 0).all()
    assert set(log.energy_source) == {"modelled"}
    assert "counter fell" in "".join(project.manifest()["cautions"])


WALL_METER = """
import time
from carbonbench.metering.sensors.base import Signal, Sensor

class Wall(Sensor):
    title, parts = "Wall meter", ("host",)
    step_s = poll_s = 0.01

    def __init__(self, gpu):
        self.channels = [Signal("socket", "host", "power", 1.0)]

    def read(self):
        return [75]
"""
WITH_ITS_LINE = """
from carbonbench.metering.sensors.registry import SENSORS
SENSORS.pop("codecarbon")  # It is slow.
SENSORS["wall"] = "wall:Wall"

from carbonbench.metering.diagnosis import diagnose
from carbonbench.metering.profile import ProfileResolver
from carbonbench.metering.recorder import recording
from carbonbench.metering.settings import Hardware
with recording(ProfileResolver(Hardware(sensor="wall"), 1, None).for_job(False), None) as recorded:
    print(recorded.snapshot()[0].values[0])
print(next(finding.fact for finding in diagnose() if finding.subject == "Wall meter"))
"""


def test_a_new_sensor_is_one_file_and_one_line(project):
    project.write("wall.py", WALL_METER)
    assert project.execute(sys.executable, "-c", WITH_ITS_LINE) == "[75]\nReads socket (power).\n"


def test_a_sensor_that_the_machine_lacks_is_refused(project):
    for sensor, cause in (("rapl", "no RAPL counters"), ("nvml", "no job of this study runs on")):
        project.study["hardware"]["sensor"] = sensor
        with pytest.raises(UserError, match=rf"study.yaml:\d+: hardware.sensor: .*{cause}"):
            project.plan()


@pytest.mark.slow
def test_jobs_that_read_the_cpu_never_overlap_even_across_folders(project, powercap, tmp_path):
    other = Project(tmp_path / "other")
    project.study["methods"]["guess"]["grid"]["skill"] = [0.5, 1]
    other.study = {**project.study, "hardware": {"sensor": "model"}}
    other.study["methods"] = {"guess": {"method": "mine.py:Guess", "pause": 0.5}}
    beside = other.start_run("--", "merge")
    output = project.cli("run", "study.yaml", "--", "merge", "--cores", "4")
    assert beside.wait() == 0, beside.stdout.read()
    assert "Sensor for the host: rapl" in output
    spans = sorted(span for each in (project, other) for span in busy_spans(each))
    assert len(spans) == 3 and all(a[1] < b[0] for a, b in pairwise(spans))
    log = project.log()
    assert set(log.energy_source) == {"apportioned"} and (log.joules_gross > 0).all()
    assert project.manifest()["calibration"]["host"]["idle_watts"] == pytest.approx(40, rel=0.3)


def busy_spans(project):
    with gzip.open(project.results / "records" / "readings.jsonl.gz") as lines:
        raws = list(map(json.loads, lines))
    return [(r["start_ups"][0]["loading"]["window"][0], r["meters"][-1]["window"][1]) for r in raws]


def test_a_killed_job_leaves_no_lock(project):
    hold = (
        "from carbonbench.harness.jobs.isolation import claim_machine\nwith claim_machine(True): {}"
    )
    holder = project.start(
        sys.executable, "-uc", hold.format("print(); __import__('time').sleep(99)")
    )
    holder.stdout.readline()
    waiter = project.start(sys.executable, "-c", hold.format("pass"))
    assert "Waiting for another job" in waiter.stdout.readline()
    os.kill(holder.pid, signal.SIGKILL)
    assert wait_for(lambda: waiter.poll() is not None) and waiter.returncode == 0


def test_codecarbons_estimate_is_called_modelled(project):
    project.study["hardware"]["sensor"] = "codecarbon"
    project.task["episodes"] = 2
    log = project.run_jobs()
    if project.manifest()["energy"]["idle_watts_subtracted"] != "none, as nothing was measured":
        pytest.skip("CodeCarbon finds a counter on this machine")
    assert set(log.energy_source) == {"modelled"} and log.energy_block.notna().all()
    assert list(log.joules) == list(log.joules_gross)
    assert "codecarbon's estimate" in project.manifest()["energy"]["host_model"]


@pytest.mark.slow
def test_configs_that_share_a_worker_share_its_measured_calls(project, powercap):
    project.in_process = True
    tiny_encoder(project.folder / "encoder")
    project.study["methods"] = {name: {"backbone": "encoder"} for name in ("simpleshot", "ridge")}
    project.study["protocol"] = {"shard_size": 1, "metered": 3}
    log = project.run_jobs()
    metered = log[log.metered]
    assert set(metered.energy_source) == {"apportioned"} and len(metered) == 6
    assert metered.seconds_embedding.round(9).nunique() == 3
    assert metered.joules_startup.nunique() == 1 and (metered.joules_gross > 0).all()
    assert project.manifest()["totals"]["unmetered"]["joules"] > 0
    stages.statistics(project.results)
    assert verify(project.results).passed
