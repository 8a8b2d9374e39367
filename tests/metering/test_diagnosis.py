"""What `doctor` says of a GPU that cannot be used."""

import pytest
from fake_hardware import install_nvml

from carbonbench.metering import diagnosis


@pytest.fixture
def findings(monkeypatch):
    monkeypatch.delitem(diagnosis.SENSORS, "codecarbon")  # It is slow.
    return lambda: {finding.subject: finding for finding in diagnosis.diagnose()}


def test_it_says_why_nvml_does_not_start(findings, monkeypatch, tmp_path):
    install_nvml(monkeypatch, tmp_path, gpus="")
    assert "NVML Shared Library Not Found" in findings()["GPU"].fact


def test_a_cuda_build_that_the_driver_cannot_run_is_a_problem(findings, monkeypatch, tmp_path):
    install_nvml(monkeypatch, tmp_path)
    monkeypatch.setattr(diagnosis.metadata, "version", lambda _: "2.13.0+cu130")
    monkeypatch.setattr("torch.version.cuda", "13.0")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    torch = findings()["torch"]
    assert torch.state == "problem" and "built for CUDA 13.0" in torch.fact
