import pytest
from fake_hardware import install_nvml

from carbonbench.harness.jobs.metered_job import MeteredJob
from carbonbench.metering.carbon import carbon_factor
from carbonbench.metering.machine import Cpu, Gpu, parse_cpuinfo, shares_a_node, visible_gpus
from carbonbench.metering.profile import Profile, ProfileResolver
from carbonbench.metering.sensors.model import power_model
from carbonbench.metering.settings import Hardware


def test_co2_follows_joules_intensity_and_pue():
    assert carbon_factor(400, None, 1.2).grams(360) == pytest.approx(0.048)
    assert carbon_factor(None, None, 1).intensity_g_per_kwh == 475
    france, poland = (carbon_factor(None, code, 1).intensity_g_per_kwh for code in ("FRA", "POL"))
    assert 0 < france < 100 < 475 < poland


@pytest.mark.parametrize(
    ("cpu", "watts"),
    [
        (Cpu("AMD EPYC 7763 64-Core Processor", 128), 280 / 128),
        (Cpu("Intel(R) Core(TM) i7-8700K CPU @ 3.70GHz", 12), 95 / 12),
        (Cpu("AMD EPYC 7763 64-Core Processor", None), 4),
        (Cpu("Some Chip 850", 8), 4),
    ],
)
def test_a_thread_draws_its_share_of_the_listed_tdp(cpu, watts):
    joules = power_model(Hardware(), cpu, None).joules("host", cpu_seconds=2, seconds=100)
    assert joules == pytest.approx(2 * watts)


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("Intel(R) Xeon(R) CPU E5-2680 0 @ 2.70GHz", "Intel Xeon E5-2680"),
        ("Intel(R) Xeon(R) CPU E5-2680 v4 @ 2.40GHz", "Intel Xeon E5-2680 v4"),
        ("Intel(R) Xeon(R) CPU E3-1230 V2 @ 3.30GHz", "Intel Xeon E3-1230 v2"),
        ("Intel(R) Xeon(R) CPU E7- 4870 @ 2.40GHz", "Intel Xeon E7-4870"),
        ("INTEL(R) XEON(R) PLATINUM 8280L", "Intel Xeon Platinum 8280L"),
        ("Intel(R) Xeon(R) CPU Max 9480", "Intel Xeon CPU Max 9480"),
        ("Intel(R) Core(TM)2 Duo CPU T5800 @ 2.00GHz", "Intel Core 2 Duo T5800"),
        ("11th Gen Intel(R) Core(TM) i7-1165G7 @ 2.80GHz", "Intel Core i7-1165G7"),
        ("Intel(R) Core(TM) Ultra 7 155H", "Intel Core Ultra 7 155H"),
        ("AMD Ryzen 7 5800H with Radeon Graphics", "AMD Ryzen 7 5800H"),
        ("AMD Ryzen 7 7840HS w/ Radeon 780M Graphics", "AMD Ryzen 7 7840HS"),
        ("AMD Ryzen 5 2600 Six-Core Processor", "AMD Ryzen 5 2600"),
        ("AMD Ryzen 7 5800 8-Core Processor", "AMD Ryzen 7 5800 (OEM Only)"),
        ("Apple M2 Pro", "Apple M2 Pro"),
        # A clock, a sibling's name, or one that stands for two powers.
        ("Intel(R) Xeon(R) CPU @ 2.20GHz", None),
        ("Intel(R) Xeon(R) CPU E5-2999 0 @ 2.20GHz", None),
        ("Intel(R) Xeon(R) CPU E5-2680 v9 @ 2.70GHz", None),
        ("Apple M1 Imagined", None),
        ("AMD Phenom(tm) II X6 1055T Processor", None),
    ],
)
def test_a_chip_gets_its_own_row_of_the_table_or_none(name, row):
    basis = power_model(Hardware(), Cpu(name, 8), None).basis["host"]
    assert (f"TDP for {row}," if row else "does not list") in basis


@pytest.mark.parametrize(
    ("present", "declared", "precision"),
    [
        ("Big", None, "bf16"),
        ("Old", None, "fp32"),
        ("Old", "NVIDIA A100*", "bf16"),
        ("", "NVIDIA RTX 2000 Ada*", "bf16"),
        ("Big", "Tesla T4", "fp32"),
        ("", "*V100*", "fp32"),
    ],
)
def test_auto_is_bf16_only_on_a_gpu_that_has_it(
    present, declared, precision, monkeypatch, tmp_path
):
    install_nvml(monkeypatch, tmp_path, present)
    hardware = Hardware(device="cuda", gpu_model=declared)
    assert ProfileResolver(hardware, 1, None).for_job(True).precision == precision


def test_a_job_that_lands_on_a_gpu_without_bf16_says_so(monkeypatch, tmp_path, capsys):
    install_nvml(monkeypatch, tmp_path, "Old")
    for precision, flags in (("bf16", ["emulated_bf16"]), ("fp32", [])):
        profile = Profile(cpu_model="*", gpu_model="*", gpu_sensor="model", precision=precision)
        with MeteredJob(profile) as job, job.watched():
            assert job.flags == flags
    assert capsys.readouterr().err.count("only emulates bf16") == 1


# As 22.05 does, it names the field that it does not know, and goes on.
OLD_SQUEUE = """case $3 in *Exclusive*)
echo squeue: error: Invalid job format specification: Exclusive >&2;; esac; echo {}"""
NEW_SQUEUE = "case $3 in *Exclusive*) {};; *) echo NO;; esac"


@pytest.mark.parametrize(
    ("squeue", "shared"),
    [
        (OLD_SQUEUE.format("NO"), False),
        (OLD_SQUEUE.format("OK"), True),
        (OLD_SQUEUE.format("USER"), True),
        (NEW_SQUEUE.format("echo 'NO     NODE  '"), False),
        (NEW_SQUEUE.format("echo NO NO"), True),
        (NEW_SQUEUE.format("echo NO USER"), True),
        (NEW_SQUEUE.format("echo YES NODE"), True),
        (NEW_SQUEUE.format("echo NO NODE; echo NO NO"), True),
        (NEW_SQUEUE.format("echo Socket timed out >&2; exit 1"), True),
        (NEW_SQUEUE.format("true"), True),
        (None, True),
    ],
)
def test_a_node_is_shared_unless_slurm_says_otherwise(squeue, shared, monkeypatch, tmp_path):
    if squeue:
        (tmp_path / "squeue").write_text(f"#!/bin/sh\n{squeue}\n")
        (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert shares_a_node() == shared


def test_a_gpu_is_modelled_at_its_power_limit_only_when_asked():
    hardware, cpu = Hardware(cpu_watts=5), Cpu("any", 1)
    assert power_model(hardware, cpu, Gpu("A", "u", 250)).joules("gpu", 2, 4) == 1000
    assert power_model(hardware, cpu, Gpu("A", "u", 250), False).joules("gpu", 2, 4) is None


def test_cpuinfo():
    chip = "model name\t: Big  Chip\nphysical id\t: {}\nflags\t: fpu\n\n"
    assert parse_cpuinfo(chip.format(0) + chip.format(1), 64) == Cpu("Big Chip", 32)
    assert parse_cpuinfo(chip.replace("fpu", "fpu hypervisor"), 2).threads_per_chip is None


@pytest.mark.parametrize(
    ("selection", "models"),
    [(None, "ABC"), ("2,0", "CA"), ("GPU-11", "B"), ("", ""), ("1,-1,0", "B"), ("GPU-", "")],
)
def test_only_the_gpus_that_cuda_may_use_are_seen(monkeypatch, tmp_path, selection, models):
    install_nvml(monkeypatch, tmp_path, "A,B,C")
    if selection is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", selection)
    assert [(gpu.model, gpu.power_limit_watts) for gpu in visible_gpus()] == [
        (m, 250) for m in models
    ]


@pytest.mark.parametrize(("selection", "models"), [(None, "AC"), ("1", "C"), ("0,MIG-gone,1", "A")])
def test_a_gpu_that_cannot_be_opened_is_passed_over(monkeypatch, tmp_path, selection, models):
    install_nvml(monkeypatch, tmp_path, "A,Locked,C")
    if selection is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", selection)
    assert "".join(gpu.model for gpu in visible_gpus()) == models
