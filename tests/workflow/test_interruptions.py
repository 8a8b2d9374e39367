"""Kills, a full disk and rival runs lose no finished shard."""

import os
import random
import shutil
import signal
import subprocess
import time

import psutil
import pytest
from project import Project, still_running, wait_for

# Makes each write of the workflow slow, and says when one is under way, so a kill can land in it.
SLOW_WRITES = """
import os, sys, time

def slow_fsync(descriptor, fsync=os.fsync):
    name = os.readlink(f"/proc/self/fd/{descriptor}")
    with open("writes.txt", "a") as writes:
        print(name, file=writes)
    time.sleep(0.05)
    fsync(descriptor)

os.fsync = slow_fsync
"""
WRITES = {
    "spec write": "/store/specs/",
    "data write": "/store/data/",
    "shard write": "/store/shards/",
    "merge": "/study/records/",
    "tables": "/study/tables/",
    "figures": "/study/figures/",
}


def widen(project, skills, episodes, pause):
    project.task["episodes"] = episodes
    project.study["methods"]["guess"] |= {"grid": {"skill": skills}, "pause": pause}


def kill(process, whole_tree):
    family = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    for member in family if whole_tree else []:
        try:
            member.kill()
        except psutil.NoSuchProcess:
            continue
    process.wait()
    return family


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def kill_at_random_moments(project, tmp_path, moments, shards):
    widen(project, [0.3, 0.7], episodes=2 * shards, pause=0.02)
    unbroken = Project(tmp_path / "unbroken")
    unbroken.study, unbroken.in_process = project.study, True
    unbroken.run_jobs()
    project.environment["PYTHONPATH"] = str(
        project.write("slow/sitecustomize.py", SLOW_WRITES).parent
    )
    writes, rng = project.folder / "writes.txt", random.Random(0)

    def has_adapted(times):
        return lambda: len(project.calls()) >= times

    def is_writing(place):
        return lambda: any(place in line for line in lines(writes))

    for moment in moments:
        kept = project.shards()
        project.write("calls.txt", "")
        project.write("writes.txt", "")
        # So that there is a merge and a report to interrupt, however far the last run came.
        shutil.rmtree(project.results / ".workflow" / "stamps", ignore_errors=True)
        process = project.start_run(stdout=subprocess.DEVNULL)
        if moment == "episode":
            wait_for(has_adapted(rng.randint(1, 5)))
        elif moment in WRITES:
            wait_for(is_writing(WRITES[moment]))
        time.sleep(rng.uniform(0, {"start-up": 1, "merge": 0.2}.get(moment, 0.04)))
        assert process.poll() is None, moment
        family = kill(process, whole_tree=rng.random() < 0.5)
        wait_for(lambda family=family: not still_running(family), seconds=20)
        assert kept.items() <= project.shards().items(), moment
    project.environment.clear()
    kept = project.shards()
    project.cli("run", "study.yaml", "--", "all" if "figures" in moments else "merge")
    assert kept.items() <= project.shards().items()
    assert project.predictions().equals(unbroken.predictions())
    assert set(project.log().status) == {"ok"}
    assert not list(project.results.glob("[!.]*/.partial-*"))


needs_proc = pytest.mark.skipif(not psutil.LINUX, reason="reads /proc")


@needs_proc
def test_two_kills(project, tmp_path):
    kill_at_random_moments(project, tmp_path, ["episode", "shard write"], shards=2)


@needs_proc
@pytest.mark.slow
def test_twenty_kills(project, tmp_path):
    rng = random.Random(1)
    during = rng.sample(["episode"] * 7 + ["shard write"] * 4 + ["start-up"], 12)
    after = rng.sample(["merge"] * 4 + ["tables", "figures"], 6)
    moments = ["spec write", "data write", *during, *after]
    kill_at_random_moments(project, tmp_path, moments, shards=24)


@pytest.mark.slow
def test_two_runs_at_once_repeat_no_work(project):
    widen(project, [0.3, 0.7], episodes=4, pause=0.3)
    runs = [project.start_run("--", "merge") for _ in range(2)]
    outputs = [run.communicate()[0] for run in runs]
    assert [run.returncode for run in runs] == [0, 0], outputs
    assert len(project.calls()) == len(set(project.calls())) == 2 * (4 + 1)


@pytest.mark.slow
def test_a_job_that_outlives_a_killed_snakemake_is_not_repeated(project):
    hold = project.hold_episodes()
    first = project.start(*project.snakemake_command("merge"), stdout=subprocess.DEVNULL)
    wait_for(project.calls)
    orphans = kill(first, whole_tree=False)
    second = project.start_run("--", "merge")
    assert any("Waiting for an earlier job" in line for line in second.stdout)
    hold.unlink()
    assert second.wait() == 0
    assert len(project.calls()) == 4 + 1
    wait_for(lambda: not still_running(orphans))


def test_no_worker_outlives_its_job(project):
    stuck = (
        "import re, subprocess; subprocess.Popen(['sleep', '300']); re.match('(a+)+b', 'a' * 80)"
    )
    project.after_adapting(stuck)
    run = project.start_run()

    def family():
        return psutil.Process(run.pid).children(recursive=True)

    wait_for(lambda: project.calls() and any(p.name() == "sleep" for p in family()))
    [worker] = [p for p in family() if "carbonbench.harness.worker.session" in p.cmdline()]
    survivors = [worker, *worker.children()]
    worker.parent().kill()
    wait_for(lambda: not still_running(survivors), seconds=20)
    assert "Snakemake failed" in run.communicate()[0]
    assert (run.returncode, project.shards()) == (1, {})


@pytest.mark.parametrize(
    ("stop", "on_sigint"),
    [
        pytest.param(signal.SIGINT, signal.SIG_DFL, marks=pytest.mark.slow),
        (signal.SIGTERM, signal.SIG_IGN),  # as under a script's `&`
    ],
)
def test_an_interrupt_stops_the_run_and_logs_no_failure(project, stop, on_sigint):
    widen(project, [1], episodes=4, pause=100)
    run = project.start_run(preexec_fn=lambda: signal.signal(signal.SIGINT, on_sigint))
    wait_for(project.calls)
    family = psutil.Process(run.pid).children(recursive=True)
    run.send_signal(stop)
    assert "the same command resumes" in run.communicate(timeout=60)[0]
    assert (run.returncode, project.shards()) == (130, {})
    wait_for(lambda: not still_running(family), seconds=20)


@pytest.mark.slow
@pytest.mark.skipif(not psutil.LINUX or os.geteuid() != 0, reason="mounts a small disk, as root")
@pytest.mark.parametrize("filled_after_calls", [0, 12, 18])  # of 16 episodes and 2 warm-ups
def test_a_full_disk(tmp_path, filled_after_calls):
    project = Project(tmp_path / "work")
    widen(project, [0.3, 0.7], episodes=8, pause=0.2)
    disk = project.folder / "results"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], check=True)

    def fill():
        with pytest.raises(OSError, match="No space"):
            (disk / "ballast").write_bytes(bytes(9_000_000))

    try:
        run = project.start_run()
        wait_for(lambda: len(project.calls()) >= filled_after_calls)
        fill()
        output = run.communicate()[0]
        assert run.returncode == 2, output
        assert "No space left on device. Free some space" in output and "Traceback" not in output
        kept = project.shards()
        assert len(kept) >= (2 if filled_after_calls else 0)
        (disk / "ballast").unlink()
        project.cli("run", "study.yaml")
        assert kept.items() <= project.shards().items()
        assert list(project.log().status) == ["ok"] * 16
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
