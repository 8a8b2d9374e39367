"""`carbonbench check`."""

import faulthandler
import os
import sys
from bdb import BdbQuit
from typing import Annotated

import typer

from carbonbench.cli.options import Config, TrustCode, check_config, option
from carbonbench.cli.terminal import print_warnings
from carbonbench.core.errors import UserError
from carbonbench.core.text import printable


def check(
    config: Config = None,
    method: Annotated[str | None, option("NAME", "Only this entry of `methods`.")] = None,
    task: Annotated[str | None, option("NAME", "Only this task.")] = None,
    label: Annotated[str | None, option("LABEL", "Only this config of a grid.", "--config")] = None,
    episode: Annotated[
        int | None, option("N", "Run just this episode, where a breakpoint() works.")
    ] = None,
    split: Annotated[str | None, option("NAME", "That episode's split. Default: test.")] = None,
    repeat: Annotated[
        int | None, option("N", "That episode's repeat, under `protocol.repeats`.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Check that a method keeps the rules, or debug one episode.

    On two episodes, it must be deterministic for a seed, keep nothing from an episode, answer a
    query without the others, leave the backbone unchanged, and have its costs counted.

    With --episode, one config meets that episode in this process, with the seed that it had in the
    study, and with no limit on time or memory. Ctrl-C shows where it is. No result is stored.

    Exits with 1 on a breach or a failure.
    """
    if episode is None and (split, repeat) != (None, None):
        raise UserError("--split and --repeat belong to an episode.", "Add --episode N.")
    if episode is not None:
        _hash_as_a_worker()
    check_config(config, trust_code)
    from carbonbench.api.studies import check_episode, check_methods

    asked = {"method": method, "task": task, "config": label, "split": split, "repeat": repeat}
    faulthandler.enable(sys.__stderr__ or 2)  # A crash in native code gets a traceback too.
    try:
        if episode is None:
            checks = check_methods(config, asked)
            passed = [_report(*found) for found in checks.faults]
            print_warnings(checks.warnings)
        else:
            found = check_episode(config, asked, episode)
            passed = [_report(": ".join(filter(None, [found.label, found.score])), found.faults)]
    except BdbQuit:  # `q` in the debugger
        raise typer.Exit(1) from None
    raise typer.Exit(int(not all(passed)))


def _hash_as_a_worker() -> None:
    """A set of texts must have the order that it had in the study, and only a new Python can."""
    is_whole_program = sys.orig_argv[1 - len(sys.argv) :] == sys.argv[1:]
    if is_whole_program and os.environ.get("PYTHONHASHSEED") != "0":
        command = [sys.executable, *sys.orig_argv[1:]]
        os.execve(sys.executable, command, os.environ | {"PYTHONHASHSEED": "0"})


def _report(label: str, faults: list[str]) -> bool:
    print("FAIL" if faults else "ok  ", printable(label), flush=True)
    for fault in faults:
        print("     ", printable(fault))
    return not faults
