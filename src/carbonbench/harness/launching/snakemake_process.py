"""The shipped workflow, run as a child process."""

import os
import secrets
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from carbonbench.core import events
from carbonbench.core.files import SHIPPED
from carbonbench.core.process_group import GuardedProcess
from carbonbench.core.store import Store
from carbonbench.harness.jobs import variables

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class SnakemakeProcess:
    def __init__(self, config: Path | None, arguments: list[str], redo: str | None) -> None:
        store = Store()
        store.check_format()
        # In the store, since a cluster's jobs report to it too.
        name = f"launch-{time.strftime('%Y%m%dT%H%M%S')}-{secrets.token_hex(2)}"
        self.log = store.root / "logs" / f"{name}.log"
        self._events = self.log.with_suffix(".events").absolute()
        self._arguments = [_shipped_profile(argument) for argument in arguments]
        if config and any(word.startswith(("-d", "--dir")) for word in arguments):
            config = config.absolute()  # Snakemake will work in another folder.
        self._environment = {
            **os.environ,
            events.VARIABLE: str(self._events),
            # Not --configfile, which every cluster job would read again, edits and all.
            variables.CONFIG: str(config or ""),
            variables.REDO: redo or "",
        }
        self._child: GuardedProcess | None = None
        self.interrupted = False

    def run(self, on_event: Callable[[dict[str, Any]], None]) -> int:
        """Snakemake's exit status. Its standard output is ours, and its errors go to `log`."""
        self.log.parent.mkdir(parents=True, exist_ok=True)
        self._events.touch()
        listener = events.Listener(self._events)
        # Before the child starts, which would otherwise inherit the SIGINT that `&` ignores.
        handlers = {number: signal.signal(number, self._stop) for number in _STOP_SIGNALS}
        try:
            with self.log.open("wb") as log:
                child = self._child = GuardedProcess(
                    self._command(), env=self._environment, stderr=log
                )
            if self.interrupted:
                child.signal(signal.SIGKILL)
            while True:
                status = child.process.poll()
                for event in listener.new_events():
                    on_event(event)
                if status is not None:
                    return status
                time.sleep(0.1)
        finally:
            if self._child:
                self._child.kill()
            self._events.unlink(missing_ok=True)
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _stop(self, *_: Any) -> None:
        # On the first signal Snakemake cancels its jobs, a cluster's too.
        if self._child:
            self._child.signal(signal.SIGKILL if self.interrupted else signal.SIGINT)
        self.interrupted = True

    def _command(self) -> list[str]:
        # Of two values for one option Snakemake takes the later, so the user's win.
        return [
            *(sys.executable, "-P", "-m", "carbonbench.harness.launching.snakemake_main"),
            *("--snakefile", str(SHIPPED / "Snakefile")),
            *("--workflow-profile", str(SHIPPED / "profiles" / "default")),
            *self._arguments,
        ]


def _shipped_profile(argument: str) -> str:
    """Outside a checkout, `profiles/slurm` means the one that was installed."""
    flag, equals, path = argument.rpartition("=")
    if path.rstrip("/") == "profiles/slurm" and not Path(path).exists():
        return f"{flag}{equals}{SHIPPED / path}"
    return argument
