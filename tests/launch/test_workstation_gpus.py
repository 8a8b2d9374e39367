"""On a stand-in for NVIDIA's driver, as the test machines have no GPU."""

import shutil
from itertools import combinations

import pytest
from fake_hardware import install_nvml
from project import CHECKOUT, FAKE_NVML
from tiny_models import tiny_encoder

from carbonbench.audit.episode_view import view_episode


@pytest.fixture
def project(project, tmp_path):
    shutil.copy(CHECKOUT / "tests" / "fakes" / "gpu_probe.py", project.folder)
    project.environment = {"PYTHONPATH": FAKE_NVML, "TMPDIR": str(tmp_path)}
    project.environment |= {"FAKE_GPUS": "Big,Small,Big,Big", "CUDA_VISIBLE_DEVICES": "0,1,3"}
    project.task["episodes"] = 1
    project.study["hardware"] = {"device": "cuda", "sensor": "model"}
    probe = {"method": "gpu_probe.py:Probe", "pause": 1, "grid": {"number": [1, 2, 3]}}
    project.study["methods"]["probe"] = probe
    return project


@pytest.mark.slow
def test_each_job_gets_a_gpu_of_its_own(project):
    # More slots than GPUs, so that the jobs' own locks must keep them apart.
    project.cli("run", "study.yaml", "--", "merge", "--cores", "4", "--resources", "gpu=3")
    uses = [view["artefacts"] for view in view_episode(project.results, None, "probe", 0)]
    assert {(use["gpu"], use["device"]) for use in uses} == {
        ("GPU-00fake", "cuda"),
        ("GPU-33fake", "cuda"),
    }
    for a, b in combinations(uses, 2):
        assert a["gpu"] != b["gpu"] or a["ended"] < b["began"] or b["ended"] < a["began"]
    log = project.log().set_index("method")
    assert list(log.joules_gpu["probe"]) == pytest.approx(list(250 * log.seconds["probe"]))
    assert log.joules_gpu["guess"] == 0


def test_only_model_jobs_ask_for_a_gpu(project):
    jobs = project.snakemake("--dry-run")
    assert (jobs["run"], jobs["run_gpu"]) == (1, 3)


def test_a_table_of_embeddings_asks_for_a_gpu(project, tmp_path):
    project.task["episodes"], project.study["protocol"]["metered"] = 10, 0
    project.study["methods"] = {"simpleshot": {"backbone": str(tiny_encoder(tmp_path / "model"))}}
    assert project.snakemake("--dry-run", "merge") == dict.fromkeys(
        ("episodes", "embed_gpu", "run_gpu", "merge"), 1
    )


def test_cuda_without_a_gpu_is_refused(project, monkeypatch, tmp_path):
    install_nvml(monkeypatch, tmp_path, gpus="")
    project.in_process = True
    assert "shows no NVIDIA GPU" in project.cli("plan", "study.yaml", status=2)
