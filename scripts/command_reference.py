"""Writes docs/commands.md from the commands' help. Run it with `make reference`."""

import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from source_text import records
from typer.main import get_command

from carbonbench.api.fit_summary import FitSummary
from carbonbench.api.studies import Preview
from carbonbench.audit.compare.findings import Comparison
from carbonbench.audit.episode_view import EpisodeView
from carbonbench.cli.app import ENVIRONMENT, EXIT_STATUSES, app

PAGE = Path(__file__).parents[1] / "docs" / "commands.md"
_OPENING = """\
# Command reference

<!-- Generated from the commands' help by `make reference`. Edit that. -->

`carbonbench COMMAND --help` prints the same, and [Python](python.md) can call the main commands.
Scripts should read `--json` or the [tables](tables.md), since the printed wording may change.
"""
_PROGRAM = get_command(app)
_JSON = {
    "fit": records(FitSummary),
    "plan": records(Preview),
    "show": records(EpisodeView),
    "recommend": "Those of a [`Recommendation`](python.md#recommendation).\n",
    "compare": records(Comparison),
}


def commands(group: Any = _PROGRAM) -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from ((f"{name} {own}", part) for own, part in commands(command))
        else:
            yield name, command


def page() -> str:
    index = {f"[`{n}`](#{n.replace(' ', '-')})": c.help.split("\n\n")[0] for n, c in commands()}
    parts = [_OPENING, _table("Command", index)]
    parts += [text for name, command in commands() for text in _section(name, command)]
    variables = {f"`{name}`": meaning for name, meaning in ENVIRONMENT.items()}
    parts += ["## Exit status\n", _table("Status", EXIT_STATUSES)]
    parts += ["## Environment\n", _table("Variable", variables)]
    return "\n".join([*parts, "Other variables that start with `CARBONBENCH_` are internal.\n"])


def _section(name: str, command: Any) -> Iterator[str]:
    usage = [
        _typed(own) if own.required else f"[{_typed(own)}]"
        for own in command.params
        if own.required or own.param_type_name == "argument"
    ]
    yield f"## `{name}`\n\n`{' '.join(['carbonbench', name, *usage])}`\n"
    for paragraph in command.help.split("\n\n"):
        example = textwrap.dedent(paragraph.removeprefix("\b\n"))
        yield f"```sh\n{example}\n```\n" if paragraph.startswith("\b") else paragraph + "\n"
    yield _table("Argument", {f"`{_typed(own)}`": _meaning(own) for own in command.params})
    if name in _JSON:
        yield f"### The fields of `{name} --json`\n\n{_JSON[name]}"


def _typed(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return parameter.metavar + "..." * (parameter.nargs == -1)
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {parameter.metavar}"


def _meaning(parameter: Any) -> str:
    is_shown = parameter.default is not None and parameter.default is not False
    return parameter.help + f" Default: {parameter.default}." * is_shown


def _table(heading: str, meanings: Mapping[Any, str]) -> str:
    rows = {heading: "Meaning", "---": "---", **meanings}
    return "".join(f"| {name} | {meaning} |\n" for name, meaning in rows.items())


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
