"""`carbonbench.run`: the shipped workflow, as a child process."""

import os
import re
import secrets
import shlex
import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from carbonbench.api.child import Crash, as_json, run_child
from carbonbench.api.own_classes import in_any_process
from carbonbench.api.paths import AnyPath, as_path, check_study_file
from carbonbench.api.progress import Progress
from carbonbench.api.results import Results
from carbonbench.api.study_objects import as_written
from carbonbench.core.errors import UserError
from carbonbench.core.exits import explaining_os_errors
from carbonbench.core.files import SHIPPED, write_text
from carbonbench.core.store import Store
from carbonbench.harness.jobs import variables

CHECKING = "Checking the study"
_MAIN = "carbonbench.harness.launching.snakemake_main"
_NEARLY_FULL_BYTES = 1_000_000


def run(
    study: AnyPath | Mapping[str, Any],
    *,
    retry_failed: bool = False,
    remeasure: bool = False,
    snakemake: str | Sequence[str] | None = (),
    progress: bool = True,
    trust_code: bool = False,
) -> Results:
    """Runs a study on all cores, reusing finished work.

    `study` is the path of its file, or a dict with that file's keys. In a dict, a `dataset` may be
    a DataFrame or a `datasets.Dataset`, and a plug-in may be the class itself, even from a
    notebook's cell. `snakemake` holds arguments for Snakemake, such as `"--cores 4"`.
    `trust_code` lets the `records/config.yaml` of a results folder run that folder's plug-ins.
    `progress=False` prints nothing, and the other options are those of `carbonbench run`.

    Results go to `results/<name>/` under the working directory, where relative paths start too. A
    dict without a `name` is called `study`. The work is done in other processes, which inherit the
    environment but not changes to `sys.path`.

    An interrupt stops the jobs, and the same call resumes. Python interrupts only its main thread,
    so a run in another goes on. If a config fails on every episode, `UserError` is raised after the
    others' results have been written, and `Results` opens those.
    """
    if isinstance(study, Mapping):
        with explaining_os_errors():
            study = as_written(study, in_any_process)
    else:
        check_study_file(study := as_path(study, "a study's file, or a dict with its keys"))
    redo, shown = redo_mode(retry_failed, remeasure), Progress(CHECKING, progress)
    if trust_code:
        for power in trust(study):
            shown.handle("note", message=power)
    workflow = Workflow(study, _words(snakemake), redo, shown)
    workflow.run()
    if not workflow.results:
        raise UserError(
            "Snakemake's arguments stopped the run before its report.",
            "Leave out any target or dry run. `carbonbench plan` says what would run.",
            workflow.log,
        )
    results = Results(workflow.results)
    for warning in results.warnings:
        workflow.progress.handle("note", message=f"Warning: {warning}")
    return results


@explaining_os_errors()
def trust(study: Path | Mapping[str, Any]) -> list[str]:
    """Lets the study of a results folder run that folder's code. Returns what that allows."""
    from carbonbench.study import received

    return received.trust(study)


def _words(given: str | Sequence[str] | None) -> list[str]:
    try:
        return shlex.split(given) if isinstance(given, str) else list(map(str, given or ()))
    except (TypeError, ValueError):
        raise UserError(
            f"`snakemake` cannot be read as arguments: {given!r:.60}.",
            'Give a list of words, or a string with every quote closed, such as "--cores 4".',
        ) from None


def redo_mode(retry_failed: bool, remeasure: bool) -> str | None:
    return variables.REMEASURE if remeasure else variables.RETRY_FAILED if retry_failed else None


class Workflow:
    """One run of Snakemake. Without a study, that is its `--configfile` or the quick start."""

    def __init__(
        self,
        study: Path | Mapping[str, Any] | None,
        arguments: list[str],
        redo: str | None,
        progress: Progress | None = None,
    ) -> None:
        self._study, self._arguments, self._redo = study, arguments, redo
        # In the store, since a cluster's jobs report there too.
        name = f"launch-{time.strftime('%Y%m%dT%H%M%S')}-{secrets.token_hex(2)}"
        self.log = Store().root.absolute() / "logs" / f"{name}.log"
        self.progress = progress or Progress(CHECKING)
        self._succeeded = False

    @explaining_os_errors()
    def run(self) -> None:
        Store().check_format()
        given = self._variables()
        # Of two values for one option Snakemake takes the later, so the user's win.
        arguments = [
            *("--snakefile", str(SHIPPED / "Snakefile")),
            *("--workflow-profile", str(SHIPPED / "profiles" / "default")),
            *map(_shipped_profile, self._arguments),
        ]
        self.log.parent.mkdir(parents=True, exist_ok=True)
        try:
            with self.progress:
                run_child(_MAIN, arguments, self.log, self.progress, given)
        except Crash as crash:
            raise self._explained(crash) from None
        self._succeeded = True

    @property
    def results(self) -> Path | None:
        """The folder, if its report is current. That can be so although a config has failed."""
        seen = self.progress
        if seen.folder and seen.report_stamp and (self._succeeded or seen.started):
            return Path(os.path.relpath(seen.folder)) if Path(seen.report_stamp).exists() else None
        return None

    def _variables(self) -> dict[str, str]:
        """Not --configfile, which every cluster job would read again, edits and all."""
        given = {variables.CONFIG: "", variables.STUDY: "", variables.REDO: self._redo or ""}
        if isinstance(self._study, Mapping):
            text, file = as_json(self._study), self.log.with_suffix(".json")
            write_text(file, text)
            given[variables.STUDY] = str(file)
        elif self._study:
            moves = any(word.startswith(("-d", "--dir")) for word in self._arguments)
            given[variables.CONFIG] = str(self._study.absolute() if moves else self._study)
        return given

    def _explained(self, crash: Crash) -> UserError:
        # A job on a full disk cannot even write down why it failed.
        if shutil.disk_usage(self.log.parent).free < _NEARLY_FULL_BYTES:
            fix = "Free some space, then run the same command again. Finished work is kept."
            return UserError("No space left on device.", fix, self.log.parents[2])
        text = self.log.read_text(errors="replace")
        if refusals := dict.fromkeys(re.findall(r"sbatch: error: (.+?)'?\.?$", text, re.MULTILINE)):
            return UserError(
                f"SLURM refused a job: {'; '.join(refusals)}.",
                "Mend the account, partition or resources in your profile or --set-resources.",
                self.log,
            )
        crash.fix = f"Snakemake failed. Its whole log is {self.log}"
        return crash


def _shipped_profile(argument: str) -> str:
    """Outside a checkout, `profiles/slurm` means the one that was installed."""
    flag, equals, path = argument.rpartition("=")
    if path.rstrip("/") == "profiles/slurm" and not Path(path).exists():
        return f"{flag}{equals}{SHIPPED / path}"
    return argument
