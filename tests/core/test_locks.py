import errno
import fcntl
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time

import pytest
from project import wait_for

from carbonbench.core import locks
from carbonbench.core.errors import UserError
from carbonbench.core.store import Store
from carbonbench.harness.jobs import isolation, spending
from carbonbench.metering.machine import Gpu

HOLD = "import filelock, sys; (lock := filelock.FileLock(sys.argv[1])).acquire(); print(); input()"


@pytest.fixture(autouse=True)
def _own_devices(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.mark.parametrize(
    "claim",
    [
        lambda folder: locks.hold(folder / "a.lock", "another"),
        lambda folder: spending._charge(Store(folder), "study", 1),
        lambda _: isolation.claim_machine().__enter__(),
        lambda _: isolation._claim_one([Gpu("A", "u", None)]).__enter__(),
    ],
)
def test_a_folder_without_locks_is_named_with_the_fix(claim, monkeypatch, tmp_path):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with pytest.raises(UserError, match=rf"{tmp_path}.*grants no locks.*local disk"):
        claim(tmp_path)


def test_a_job_that_needs_the_machine_alone_is_not_overtaken(capsys):
    entered, told = [], []

    def job(alone):
        with isolation.claim_machine(alone):
            entered.append(alone)

    def has_told(words):
        told.append(capsys.readouterr().err)
        return words in "".join(told)

    measured, newcomer = (threading.Thread(target=job, args=[alone]) for alone in (True, False))
    with isolation.claim_machine():
        measured.start()
        wait_for(lambda: has_told("sensor would count both"))
        newcomer.start()
        wait_for(lambda: entered or has_told("waits for the machine"))
    measured.join()
    newcomer.join()
    assert entered == [True, False]


def test_a_wait_keeps_naming_the_holder_and_ends_if_that_is_suspended(
    monkeypatch, tmp_path, capsys
):
    command = [sys.executable, "-uc", HOLD, tmp_path / "a.lock"]
    holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=tmp_path)

    class Clock:
        now = 0

        def monotonic():
            return Clock.now

        def sleep(_):
            Clock.now += 60
            if Clock.now >= 300:
                os.kill(holder.pid, signal.SIGSTOP)
                time.sleep(0.01)

    monkeypatch.setattr(locks, "time", Clock)
    name = f"process {holder.pid} in {tmp_path}"
    with holder:
        try:
            holder.stdout.readline()
            with pytest.raises(UserError, match=f"{name} is suspended"):
                locks.hold(tmp_path / "a.lock", "a run")
        finally:
            holder.kill()
    assert capsys.readouterr().err.splitlines()[:4] == [
        f"Waiting for a run: {name}.",
        *(f"Waiting for a run, for {minutes} min so far: {name}." for minutes in (1, 2, 4)),
    ]
