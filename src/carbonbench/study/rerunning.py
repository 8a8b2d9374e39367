"""The command that runs one episode of one config again, and the run that its options name."""

import json
import shlex
from collections.abc import Mapping

from carbonbench.core.errors import UserError, suggest
from carbonbench.core.files import write_text
from carbonbench.study.plan import Plan, Run, own_store

# Each is a field of `Run`, and an option of `check`.
OPTIONS = ("method", "task", "config", "split", "repeat")
TO_DEBUG = "To run just that episode, with its traceback and any breakpoint():\n    "
_USUAL = {"split": "test", "repeat": 0}


def command(plan: Plan, run: Run, episode: int) -> str:
    """With only the options that it needs."""
    words, runs = ["carbonbench", "check", _study_file(plan)], plan.runs
    for name in OPTIONS:
        own, others = getattr(run, name), {getattr(other, name) for other in runs}
        if own != _USUAL[name] if name in _USUAL else len(others) > 1:
            words += [f"--{name}", str(own)]
        runs = [other for other in runs if getattr(other, name) == own]
    return shlex.join([*words, "--episode", str(episode)])


def matching(plan: Plan, asked: Mapping[str, object], only_one: bool = False) -> list[Run]:
    """`asked` holds some of OPTIONS, and None stands for any."""
    runs = plan.runs
    for name in OPTIONS:
        known = {str(getattr(run, name)): None for run in runs}
        if (wanted := asked.get(name)) is None:
            wanted = _USUAL.get(name)
        if wanted is None:
            if only_one and len(known) > 1:
                raise UserError(f"`--episode` needs a --{name}.", suggest("", known))
        elif str(wanted) not in known:
            raise UserError(f"The study has no {name} '{wanted}'.", suggest(wanted, known))
        else:
            runs = [run for run in runs if str(getattr(run, name)) == str(wanted)]
    return runs


def _study_file(plan: Plan) -> str:
    if plan.file:
        return f"./{plan.file}" if plan.file.startswith("-") else plan.file
    path = own_store(plan.folder).root / "study.json"  # for one that was given as a dict
    write_text(path, json.dumps(plan.config, indent=2))
    return str(path)
