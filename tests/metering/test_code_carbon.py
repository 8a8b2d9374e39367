"""CodeCarbon's offline tracker, under a user's config that asks for every service."""

import json
import sys

import pytest
from project import FAKE_NVML

# Any attempt at a connection or a look-up is recorded, and stopped before it is made.
SCRIPT = """
import json, sys, time
attempts = []
def guard(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        attempts.append(event)
        raise OSError("stopped by the test")
sys.addaudithook(guard)

from carbonbench.metering.curve import curves_of
from carbonbench.metering.profile import Profile
from carbonbench.metering.recorder import recording
with recording(Profile(cpu_model="any", host_sensor="codecarbon"), None) as recorded:
    began = time.monotonic()
    while time.monotonic() < began + 0.6:
        pass
    ended = time.monotonic()
    recorded.keep_quiet()
joules = curves_of(recorded.snapshot())["host"].joules(began, ended)
print(json.dumps({"attempts": attempts, "joules": joules}))
"""
CONFIG = """[codecarbon]
output_methods = csv,api,prometheus
api_endpoint = http://127.0.0.1:9
emissions_endpoint = http://127.0.0.1:9
prometheus_url = 127.0.0.1:9
electricitymaps_api_token = secret
use_national_grid_eso_api = true
country_iso_code = GBR
live_output_file = live.csv
pue = 1000000
force_cpu_power = 100000000
"""


def test_it_contacts_nothing_writes_nothing_and_ignores_the_users_factors(project):
    project.write(".codecarbon.config", CONFIG)
    found = json.loads(project.execute(sys.executable, "-c", SCRIPT))
    assert found["attempts"] == []
    assert 0 < found["joules"] < 2000
    assert [path.name for path in project.folder.glob("*.csv")] == ["tickets.csv"]


ON_A_GPU = """
import time
from carbonbench.metering.machine import visible_gpus
from carbonbench.metering.sensors.code_carbon import CodeCarbon
sensor = CodeCarbon(visible_gpus()[1])
first, began = sensor.read(), time.monotonic()
time.sleep(1)
print(3.6e6 * (sensor.read()[1] - first[1]) / (time.monotonic() - began))
sensor.close()
"""


@pytest.fixture
def three_gpus(project):
    project.environment = {
        "PYTHONPATH": FAKE_NVML,
        "FAKE_GPUS": "A,B,C",
        "PATH": str(project.folder),
    }
    project.environment["CUDA_VISIBLE_DEVICES"] = "0,1,2"
    return project


def test_it_reads_the_jobs_own_gpu(three_gpus):
    three_gpus.write("nvidia-smi", "#!/bin/sh\n").chmod(0o755)
    watts = float(three_gpus.execute(sys.executable, "-c", ON_A_GPU))
    assert watts == pytest.approx(160, rel=0.3)  # Its neighbours draw 60 and 260 W.


def test_a_gpu_that_it_does_not_find_is_an_error_and_not_0_joules(three_gpus):
    assert "nvidia-smi" in three_gpus.execute(sys.executable, "-c", ON_A_GPU, status=1)
