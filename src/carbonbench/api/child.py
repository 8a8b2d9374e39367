"""Work in a child process, which leaves the caller's modules, generators and handlers alone."""

import json
import os
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from carbonbench.api.progress import Progress
from carbonbench.core import events
from carbonbench.core.errors import UserError, all_at_once
from carbonbench.core.process_group import GuardedProcess

_POLL_S = 0.1
_LAST_LINES = 60


class Crash(UserError):
    """A child failed without naming a mistake."""

    def __init__(self, status: int, log: str) -> None:
        last_lines = "\n".join(log.splitlines()[-_LAST_LINES:])
        super().__init__(f"{last_lines}\nIt ended with status {status}.", "")
        self.status, self.last_lines = status, last_lines


def run_child(
    module: str,
    arguments: Sequence[str],
    log: Path,
    progress: Progress,
    variables: Mapping[str, str] | None = None,
) -> None:
    """`python -m module`, whose mistakes are raised here. `log`, an absolute path, gets its stderr.

    A `KeyboardInterrupt` is passed on, and raised again once the child has stopped its own work.
    A second one kills the child at once.
    """
    reports = log.with_suffix(".events")
    command = [sys.executable, "-P", "-m", module, *arguments]
    environment = {**os.environ, **(variables or {}), events.VARIABLE: str(reports)}
    listener, mistakes = events.Listener(reports), list[UserError]()

    def follow() -> int:
        while True:
            status = child.process.poll()
            for event in listener.new_events():
                if (kind := event.pop("kind")) == "mistake":
                    mistakes.append(UserError(**event))
                else:
                    progress.handle(kind, **event)
            if status is not None:
                return status
            progress.refresh()
            time.sleep(_POLL_S)

    with ExitStack() as at_the_end:
        at_the_end.callback(reports.unlink, missing_ok=True)
        reports.touch()
        with log.open("wb") as errors:
            child = GuardedProcess(command, env=environment, stderr=errors)
        at_the_end.callback(child.process.wait)
        at_the_end.callback(child.kill)
        try:
            status = follow()
        except KeyboardInterrupt:
            child.signal(signal.SIGINT)
            follow()
            raise
    if status:  # or else a job that failed has been tried again
        with all_at_once(None) as report:
            for mistake in mistakes:
                report(mistake)
        raise Crash(status, log.read_text(errors="replace"))


def as_json(given: Mapping[str, Any]) -> str:
    """With paths, tuples, ranges and NumPy's values as a YAML file would hold them."""
    return json.dumps(as_json_value(given))


def as_json_value(value: Any, *keys: object) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): as_json_value(item, *keys, key) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [as_json_value(item, *keys, at) for at, item in enumerate(value)]
    place = ".".join(map(str, keys))
    if callable(value):
        raise UserError(
            f"{getattr(value, '__name__', 'This')} is code, which cannot stand here.",
            "Name a class that holds it: in a study's dict the class itself, and anywhere its "
            "file, as 'file.py:Name'.",
            place,
        )
    if hasattr(value, "tolist"):
        return as_json_value(value.tolist(), *keys)
    raise UserError(
        f"This is a value of type {type(value).__name__}.",
        "Give a number, a string, a path, a list or a dict.",
        place,
    )
