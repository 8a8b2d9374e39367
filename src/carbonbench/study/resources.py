"""Holds a study to its track, as far as the plan shows what each config uses."""

import json
from collections.abc import Iterator

from carbonbench.core.config_file import ConfigFile
from carbonbench.core.errors import UserError, located
from carbonbench.methods.base import Method
from carbonbench.methods.common.knobs import build_knobs
from carbonbench.results.track_settings import Track
from carbonbench.study.plan import Run
from carbonbench.study.specs import Setup
from carbonbench.study.suitability import DEFAULT_BACKBONES


def check_resources(
    track: Track, runs: list[Run], methods: dict[str, type[Method]], file: ConfigFile
) -> dict[str, list[str]]:
    """Refuses what is used and not listed. Returns the methods that use each resource."""
    users: dict[str, dict[str, None]] = {resource.name: {} for resource in track.resources}
    for run in runs:
        with located(file.place("methods", run.method)):
            for used, how in _outside(methods[run.method], run.cell.setup):
                if not (covering := [r for r in track.resources if r.covers(used)]):
                    raise _unlisted(track, f"'{run.method}' uses '{used}'{how}", used)
                for resource in covering:
                    users[resource.name][run.method] = None
    return {name: list(found) for name, found in users.items()}


def _outside(method: type[Method], setup: Setup) -> Iterator[tuple[str, str]]:
    """Each resource, and in what way it is used if the study does not show that."""
    yield from ((name, "") for name in _declared(method, setup))
    encoder, own = setup.memory and setup.memory.encoder, setup.backbone
    if not encoder or (own and own.identity == encoder.identity):
        return
    # The default encoders are the benchmark's own retrievers, which every entry may use.
    for part in encoder.parts or [encoder]:
        if part.files and part.name not in DEFAULT_BACKBONES.values():
            yield part.name, " as its memory's encoder, a second pretrained model"


def _declared(method: type[Method], setup: Setup) -> list[str]:
    name, fix = f"{method.__name__}.outside_resources", "Make it return a list of names."
    try:
        names = method.outside_resources(build_knobs(method, setup.knobs))
    except Exception as error:
        raise UserError(f"{name} failed with {type(error).__name__}: {error}.", fix) from None
    if not (isinstance(names, list | tuple) and all(isinstance(item, str) for item in names)):
        raise UserError(f"{name} gave {names!r:.60}.", fix)
    return names


def _unlisted(track: Track, use: str, used: str) -> UserError:
    entry = f"{{name: {json.dumps(used, ensure_ascii=False)}, source: ..., licence: ...}}"
    if track.data == "open":
        return UserError(f"{use}, which the study does not list.", f"Add {entry} to its resources.")
    return UserError(
        f"{use}, but a closed study allows only a method's backbone and the task's own data.",
        f"Leave it out, or enter the open track: `track: {{data: open, resources: [{entry}]}}`.",
    )
