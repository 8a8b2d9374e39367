"""A fault costs one episode, and is logged with its status and its cost so far."""

import itertools

import pandas as pd
import psutil
import pytest
from project import still_running, wait_for

from carbonbench.core.errors import UserError
from carbonbench.harness.jobs import worker_process
from carbonbench.harness.jobs.supervisor import method_seed
from carbonbench.harness.merging.verdict import refuse_broken_configs
from carbonbench.report.stages import statistics

FAULTY = """
import ctypes, os, signal, subprocess, sys, time
from pathlib import Path

from carbonbench import Method, Predictions


def spin(seconds):
    until = time.process_time() + seconds
    while time.process_time() < until:
        pass


def hang_with_a_child():
    Path("child.pid").write_text(str(subprocess.Popen(["sleep", "300"]).pid))
    ctypes.PyDLL(None).sleep(300)  # in native code, holding the interpreter's lock


def swell():
    ballast = b"x" * 300_000_000
    time.sleep(60)


FAULTS = {
    "exception": lambda n: 1 / 0,
    "exit": lambda n: sys.exit(3),
    "hard_exit": lambda n: os._exit(0),
    "segfault": lambda n: ctypes.string_at(0),
    "sigkill": lambda n: os.kill(os.getpid(), signal.SIGKILL),
    "hang": lambda n: hang_with_a_child(),
    "allocation": lambda n: bytearray(2**60),
    "swell": lambda n: swell(),
    "count": lambda n: [0] * (n - 1),
    "label": lambda n: [3] * n,
    "name": lambda n: ["billing"] * n,
    "nan": lambda n: Predictions([0] * n, [[float("nan")] * 3] * n),
    "artefact": lambda n: Predictions([0] * n, None, {"x": object()}),
    "nothing": lambda n: None,
}


class Faulty(Method):
    model_free = True

    def adapt(self, support, seed):
        with open("calls.txt", "a") as calls:
            print(os.getpid(), seed, file=calls)
        self.context.declare(flops=100)

    def evaluate(self, queries, state, seed):
        fault = self.knobs.faults.get(str(seed), self.knobs.faults.get("always"))
        if fault and not Path("mended").exists():
            self.context.declare(flops=5)
            spin(0.05)
            return FAULTS[fault](len(queries.inputs))
        return [0] * len(queries.inputs)
"""
EXPECTED = {
    "exception": ("error", "ZeroDivisionError: division by zero (faulty.py:"),
    "exit": ("error", "SystemExit: 3"),
    "hard_exit": ("error", "exited with status 0"),
    "segfault": ("error", "Segmentation fault"),
    "hang": ("timeout", "more than 3 s"),
    "allocation": ("oom", "MemoryError"),
    "swell": ("oom", "more than 200 MB"),
    "count": ("invalid", "Got 5 labels for 6 queries"),
    "label": ("invalid", "3 is not a class index"),
    "name": ("invalid", "'billing' is not a class index"),
    "nan": ("invalid", "not all finite"),
    "artefact": ("invalid", "not JSON"),
    "nothing": ("invalid", "not NoneType"),
}


def plant(project, faults, episodes, alone=False):
    if alone:
        del project.study["methods"]["guess"]
    project.write("faulty.py", FAULTY)
    seeds = {k if k == "always" else str(method_seed(0, k)): v for k, v in faults.items()}
    project.study["methods"]["faulty"] = {"method": "faulty.py:Faulty", "faults": seeds}
    project.study["protocol"] = {"shard_size": 30, "timeout_s": 3, "memory_mb": 200}
    project.task["episodes"] = episodes


def faulty_rows(log):
    return log[log.method == "faulty"].set_index("episode")


def test_each_fault_costs_one_episode(project):
    faults = {2 * index: fault for index, fault in enumerate(EXPECTED)}
    plant(project, faults, episodes=2 * len(faults), alone=True)
    log = faulty_rows(project.run_jobs())
    for episode, fault in faults.items():
        failed, after = log.loc[episode], log.loc[episode + 1]
        assert failed.status == EXPECTED[fault][0], fault
        assert EXPECTED[fault][1] in failed.error, fault
        assert (failed.utility, failed.flops_adapt, failed.flops_infer) == (0, 100, 5), fault
        assert failed.seconds_infer >= 0.045 and failed.cpu_seconds_infer >= 0.045, fault
        assert failed.joules > 0
        assert (after.status, after.utility, after.flops) == ("ok", pytest.approx(1 / 3), 100), (
            fault
        )
    first_seed_of_each_worker = dict(line.split() for line in reversed(project.calls()))
    assert len(first_seed_of_each_worker) == 6
    assert set(first_seed_of_each_worker.values()) == {str(method_seed(0, -1))}
    child = int((project.folder / "child.pid").read_text())
    for pid in (child, *map(int, first_seed_of_each_worker)):
        wait_for(
            lambda pid=pid: not psutil.pid_exists(pid) or not still_running([psutil.Process(pid)])
        )


@pytest.mark.parametrize(
    ("rule", "episodes", "utility"), [("zero", 4, 1 / 4), ("exclude", 3, 1 / 3)]
)
def test_the_failure_rules(project, rule, episodes, utility):
    project.in_process = True
    plant(project, {1: "exception"}, episodes=4)
    project.study["protocol"]["on_failure"] = rule
    project.run_jobs()
    statistics(project.results)
    points = pd.read_csv(project.results / "tables" / "points.csv").set_index("method")
    assert points.n.to_dict() == {"guess": episodes, "faulty": episodes}
    assert points.failures.to_dict() == {"guess": 0, "faulty": 1}
    assert points.utility["faulty"] == pytest.approx(utility)


@pytest.mark.parametrize(
    ("kills_counted", "status"), [(itertools.count, "oom"), (lambda: itertools.repeat(7), "error")]
)
def test_sigkill_is_oom_only_if_the_kernel_counted_one(project, monkeypatch, kills_counted, status):
    monkeypatch.setattr(worker_process, "_oom_kills", kills_counted().__next__)
    plant(project, {0: "sigkill"}, episodes=2, alone=True)
    assert list(faulty_rows(project.run_jobs()).status) == [status, "ok"]


def test_a_warm_up_that_kills_its_worker_is_ignored(project):
    plant(project, {-1: "segfault"}, episodes=2, alone=True)
    assert set(project.run_jobs().status) == {"ok"}


def test_retry_failed_runs_only_the_failed_episodes(project):
    project.in_process = True
    plant(project, {1: "exception", 3: "nan"}, episodes=5)
    before = project.run_jobs()
    project.write("mended", "")
    assert project.run_jobs().equals(before)
    project.write("calls.txt", "")
    after = project.run_jobs("retry-failed")
    assert [int(call.split()[1]) for call in project.calls()] == [
        method_seed(0, episode) for episode in (-1, 1, 3)
    ]
    assert set(after.status) == {"ok"}
    assert after[before.status == "ok"].equals(before[before.status == "ok"])
    assert len(project.shards()) == 2


@pytest.mark.parametrize("fault", ["allocation", "count"])
def test_always_out_of_memory_or_invalid_is_a_result(project, fault):
    plant(project, {"always": fault}, episodes=2, alone=True)
    assert set(faulty_rows(project.run_jobs()).status) == {EXPECTED[fault][0]}
    assert refuse_broken_configs(project.plan()) == []
    [warning] = project.manifest()["warnings"]
    assert "failed in 2 episodes" in warning and EXPECTED[fault][1] in warning


@pytest.mark.slow
def test_a_config_that_always_errs_fails_the_run_after_the_report(project):
    plant(project, {"always": "exception"}, episodes=2)
    for _ in range(2):
        output = project.cli("run", "study.yaml", status=2)
        assert "faulty [default] on tickets failed on every episode: ZeroDivisionError" in output
        assert "Report: results/study/report.html" in output
    assert project.log().groupby("method").status.first().to_dict() == {
        "faulty": "error",
        "guess": "ok",
    }


def test_a_method_that_cannot_start_stores_nothing(project):
    project.in_process = True
    project.edit("mine.py", "model_free = True", "def setup(self): raise KeyError('no licence')")
    with pytest.raises(UserError, match=r"mine.py:Guess could not start. KeyError: 'no licence'"):
        project.run_jobs()
    assert project.shards() == {}
