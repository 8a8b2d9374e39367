"""`profiles/slurm` against a real one-node SLURM."""

import shutil
import signal
import sys

import pytest
from fake_hardware import Powercap
from launch.slurm_cluster import missing_requirement, running_cluster
from project import CHECKOUT, FAKE_NVML, Project, tickets, wait_for
from tiny_models import tiny_encoder

from carbonbench.audit.episode_view import view_episode
from carbonbench.metering.machine import detect_cpu

REASON = missing_requirement()
pytestmark = [pytest.mark.slow, pytest.mark.skipif(bool(REASON), reason=str(REASON))]
# This cluster has no accounting database, and its jobs are short.
OPTIONS = (
    *("--profile", "profiles/slurm", "--slurm-status-command", "squeue", "--slurm-no-account"),
    *("--slurm-init-seconds-before-status-checks", "2"),
)
TRAINED = """
from carbonbench import DevUse
from gpu_probe import Probe

class Trained(Probe):
    @classmethod
    def dev_use(cls, knobs):
        return DevUse(1)

    def prepare(self, dev):
        with open("calls.txt", "a") as calls:
            print("prepare", file=calls)
        return {}
"""


@pytest.fixture(scope="module")
def cluster():
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture
def project(project):
    project.study["hardware"] = {"name": "cluster", "cpu_model": detect_cpu().model}
    project.study["methods"]["guess"]["grid"]["skill"] = [0.5]
    return project


def submit(project, cluster, *arguments):
    command = (sys.executable, "-m", "carbonbench.cli", "run", "study.yaml", "--")
    return project.start(*cluster.enter, *command, *OPTIONS, *arguments)


def finish(run, status=0):
    try:
        output = run.communicate(timeout=600)[0]
    finally:
        run.kill()
    assert run.returncode == status, output
    return output


def test_bare_snakemake_submits_each_metered_rule_and_gpus_only_for_models(project, cluster):
    shutil.copy(CHECKOUT / "tests" / "fakes" / "gpu_probe.py", project.folder)
    project.environment = {"PYTHONPATH": FAKE_NVML, "FAKE_GPUS": "Fake H1,Fake H1"}
    project.study["hardware"] |= {"device": "cuda", "gpu_model": "Fake H*", "calibration_s": 0.5}
    project.write("trained.py", TRAINED)
    project.write_table(tickets(20))
    project.task["split"] = {"dev": 0.3, "memory": 0.3}
    project.study["memories"] = {"main": {"kind": "labelled"}}
    project.study["methods"] = {
        "ridge": {"backbone": "tfidf", "retrieved": 2},
        "probe": {"method": "trained.py:Trained", "pause": 0},
    }
    earlier = cluster.jobs()
    options = [str(CHECKOUT / word) if word == "profiles/slurm" else word for word in OPTIONS]
    # It must cost the rules none of their other resources.
    options += ["--set-resources", "train_gpu:gpu=2"]
    snakemake = (sys.executable, "-m", "snakemake", "-s", CHECKOUT / "Snakefile")
    finish(project.start(*cluster.enter, *snakemake, *options, "--configfile", "study.yaml"))
    jobs = [cluster.describe(job) for job in cluster.jobs()[len(earlier) :]]
    asked = [(j.get("TresPerJob"), j["NumTasks"], j["MinMemoryNode"], j["TimeLimit"]) for j in jobs]
    rules = [job["Comment"].removeprefix("rule_").partition("_wildcards")[0] for job in jobs]
    assert sorted(zip(rules, asked, strict=True)) == [
        ("calibrate_gpu", ("gres:gpu:1", "1", "8000M", "00:10:00")),
        ("index", (None, "1", "8000M", "02:00:00")),
        ("run", (None, "1", "4000M", "02:00:00")),
        ("run_gpu", ("gres:gpu:1", "1", "16000M", "02:00:00")),
        ("train_gpu", ("gres:gpu:2", "1", "16000M", "02:00:00")),
    ]
    assert {job["OverSubscribe"] for job in jobs} == {"OK"}
    assert set(project.log().energy_source_gpu.dropna()) == {"apportioned"}
    assert project.calls() == ["prepare"] and set(project.log().status) == {"ok"}
    assert (project.log().seconds_offline > 0).all()
    assert view_episode(project.results, None, "probe", 0)[0]["artefacts"]["gpu"].startswith("GPU-")
    assert (project.results / "report.html").exists()


def test_edit_requeue_cancel_and_resume(project, cluster, tmp_path):
    hold, earlier = project.hold_episodes(), len(cluster.jobs())
    run = submit(project, cluster)
    wait_for(project.calls)
    wait_for(lambda: list(project.folder.glob("results/store/calibrations/*/[!.]*")))
    [job] = wait_for(lambda: len(running := cluster.jobs("running")) == 1 and running)

    # The requeued job starts while the config is half edited.
    project.write("study.yaml", "tasks: [")
    cluster("scontrol", "requeue", job)
    # SLURM sometimes fails the job instead, as its first attempt exits. Snakemake then retries.
    wait_for(lambda: cluster.describe(job)["JobState"] in ("PENDING", "FAILED"))
    cluster("scontrol", "update", f"JobId={job}", "StartTime=now", check=False)
    wait_for(lambda: len(project.calls()) == 2, seconds=300)
    hold.unlink()
    finish(run)
    assert list(project.log().episode) == [0, 1, 2, 3]
    first, retried = project.shards(), cluster.describe(job)["JobState"] == "FAILED"

    project.study["methods"]["guess"]["grid"]["skill"].append(0.7)
    project.write("hold", "")
    project.write("calls.txt", "")
    run = submit(project, cluster)
    wait_for(project.calls)
    run.send_signal(signal.SIGINT)
    finish(run, status=130)
    wait_for(lambda: not cluster.jobs("pending,running,completing"))
    assert project.shards() == first

    hold.unlink()
    assert "4 episodes to run, in 1 part. 4 episodes kept" in finish(
        submit(project, cluster, "--until", "merge")
    )
    assert {call.split()[0] for call in project.calls()} == {"0.7"}
    assert len(cluster.jobs()) - earlier == 1 + 3 + retried
    local = Project(tmp_path / "local")
    local.study = project.study
    local.run_jobs()
    assert project.predictions().equals(local.predictions())


def test_a_race_with_a_table_of_embeddings(project, cluster, tmp_path):
    project.task["episodes"] = {"max": 96, "tolerance": 0}
    project.study["protocol"]["metered"] = 0
    project.study["methods"] = {
        "guess": {"method": "mine.py:Guess", "grid": {"skill": [0.9, 0.91]}},
        "simpleshot": {"backbone": str(tiny_encoder(tmp_path / "encoder")), "role": "reference"},
    }
    earlier = len(cluster.jobs())
    assert "Another round" in finish(submit(project, cluster, "--until", "merge"))
    comments = [cluster.describe(job)["Comment"] for job in cluster.jobs()[earlier:]]
    assert sorted(c.split("_")[1] for c in comments) == ["embed", "run", "run", "run"]
    assert project.log().groupby("method").size().to_dict() == {"guess": 2 * 96, "simpleshot": 48}
    local = Project(tmp_path / "local")
    local.study, local.in_process = project.study, True
    local.run_jobs()
    assert project.predictions().equals(local.predictions())


def test_jobs_that_read_the_cpu_get_a_node_to_themselves(project, cluster, tmp_path):
    # With locks of its own, it does not wait for whatever else runs on this machine.
    project.environment = {
        "CARBONBENCH_POWERCAP": str(tmp_path / "powercap"),
        "TMPDIR": str(tmp_path),
    }
    project.study["hardware"] |= {"sensor": "rapl", "calibration_s": 0.5}
    project.study["protocol"]["metered"] = 2
    earlier = len(cluster.jobs())
    with Powercap(tmp_path / "powercap").running():
        finish(submit(project, cluster, "--until", "merge"))
        sharing = [cluster.describe(job)["OverSubscribe"] for job in cluster.jobs()[earlier:]]
        assert sorted(sharing) == ["NO", "NO", "OK"]  # An unmetered job reads nothing.
        assert set(project.log().query("metered").energy_source) == {"apportioned"}
        shared = ("srun", "--ntasks=1", sys.executable, "-m", "carbonbench.cli", "doctor")
        assert "this SLURM job may share" in project.execute(*cluster.enter, *shared)


def test_a_python_that_cannot_be_submitted_is_refused(project, cluster, tmp_path):
    (link := tmp_path / "my env").symlink_to(sys.prefix)
    command = (link / "bin" / "python", "-m", "carbonbench.cli", "run", "study.yaml", "--")
    output = finish(project.start(*cluster.enter, *command, *OPTIONS), status=2)
    assert "under a path without spaces" in output


def test_a_cluster_without_accounting_is_not_waited_on(project, cluster):
    earlier = cluster.jobs()
    output = finish(submit(project, cluster, "--slurm-status-command", "sacct"), status=2)
    assert "Add `--slurm-status-command squeue`" in output and cluster.jobs() == earlier


def test_an_unknown_partition_is_one_message(project, cluster):
    wrong = ("--default-resources", "slurm_partition=nowhere")
    output = finish(submit(project, cluster, *wrong), status=2)
    assert "SLURM refused a job: invalid partition specified: nowhere; Batch job" in output
    assert "Error in rule" not in output


def test_a_job_that_lands_on_other_hardware_refuses(project, cluster):
    project.study["hardware"]["cpu_model"] = "Other Chip"
    project.study["protocol"]["threads"] = 3  # more than the login node may have
    output = finish(submit(project, cluster, "--retries", "0"), status=2)
    assert "3" in {cluster.describe(job)["NumCPUs"] for job in cluster.jobs()[-2:]}
    assert "The study is for 'Other Chip', but this job landed on" in output
    assert project.calls() == []
