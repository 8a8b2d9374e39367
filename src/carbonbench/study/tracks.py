"""Holds each config to its tracks: a federated task's limits, and a study's closed or open data."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from carbonbench.backbones.kinds import FITTED
from carbonbench.core.config_file import ConfigFile
from carbonbench.core.errors import UserError, counted, listed, located
from carbonbench.episodes.federation_settings import Federation, Privacy
from carbonbench.methods.base import Method
from carbonbench.methods.common.federated import FederatedMethod
from carbonbench.methods.common.knobs import build_knobs
from carbonbench.results.track_settings import Track
from carbonbench.study.configs import Configs
from carbonbench.study.plan import PlannedTask, Run
from carbonbench.study.settings import Study
from carbonbench.study.specs import Setup
from carbonbench.study.suitability import DEFAULT_BACKBONES, Pairing

SENDS_NOTHING = Privacy(epsilon=0)


def admit(
    study: Study,
    tasks: Mapping[str, PlannedTask],
    methods: Mapping[str, type[Method]],
    configs: Configs,
    file: ConfigFile,
) -> tuple[Configs, list[str]]:
    """The configs that their tasks' privacy admits, and what the report is to say of privacy."""
    admitted, claims, advice = dict(configs), dict[str, None](), []
    for task, planned in tasks.items():
        if (federation := study.tasks[task].federated) is None:
            continue
        left_out = []
        for name in (name for own, name in configs if own == task):
            pairing, admitted[task, name] = Pairing(name, methods[name], task, planned), []
            for config in configs[task, name]:
                with located(file.place("methods", name)):
                    privacy = _privacy(pairing.method, config.setup)
                    if not _meets(privacy, federation.privacy):
                        left_out.append(f"{name} [{config.label}]")
                        continue
                    _check_federated(pairing, config.setup, federation)
                admitted[task, name].append(config)
                if privacy and privacy != SENDS_NOTHING:
                    claims[f"{name} [{config.label}] {_in_words(privacy)}"] = None
        if federation.privacy and left_out:
            if not any(found for (own, _), found in admitted.items() if own == task):
                raise UserError(
                    f"No config has the privacy {_in_words(federation.privacy)}.",
                    "Add one that declares it or sends nothing, or relax the limit.",
                    file.place("tasks", task, "federated", "privacy"),
                )
            advice.append(
                f"Left out of {task}, which asks for privacy {_in_words(federation.privacy)}: "
                f"{listed(left_out, 20)}."
            )
    if claims:
        advice.append(
            f"Privacy is as each method declares it, and is not verified: {listed(claims, 20)}."
        )
    return admitted, advice


def _check_federated(pairing: Pairing, setup: Setup, federation: Federation) -> None:
    exchanges = _exchanges(pairing.method, setup)
    if (rounds := exchanges + _retrieves_centrally(setup)) > federation.max_rounds:
        reason = f"it takes {counted(rounds, 'round')}, and the task allows {federation.max_rounds}"
        raise pairing.refusal(reason, f"fewer, or `federated.max_rounds: {rounds}` on the task")
    if exchanges and setup.backbone and (kind := setup.backbone.kind) in FITTED:
        reason = f"{kind}'s features differ on each client, so they cannot be shared"
        raise pairing.refusal(reason, FITTED[kind])


def _exchanges(method: type[Method], setup: Setup) -> int:
    if not issubclass(method, FederatedMethod):
        return 0
    rounds = method.rounds(build_knobs(method, setup.knobs))
    if type(rounds) is not int or rounds < 0:
        raise UserError(f"{method.__name__}.rounds gives {rounds!r}.", "Return a whole number.")
    return rounds


def _retrieves_centrally(setup: Setup) -> bool:
    return bool(setup.memory and setup.memory.settings.held_by == "server")


def _privacy(method: type[Method], setup: Setup) -> Privacy | None:
    """None where there is no guarantee, as for a search's keys, which are sent as they are."""
    if _retrieves_centrally(setup):
        return None
    if not (issubclass(method, FederatedMethod) and _exchanges(method, setup)):
        return SENDS_NOTHING
    declared: Any = method.privacy(build_knobs(method, setup.knobs))
    if declared is None:
        return None
    try:
        epsilon, delta = map(float, declared)
        return Privacy(epsilon=epsilon, delta=delta)
    except (TypeError, ValueError):
        raise UserError(
            f"{method.__name__}.privacy gives {declared!r}.",
            "Return None, or (epsilon, delta) with epsilon from 0 up and delta from 0 to under 1.",
        ) from None


def _meets(privacy: Privacy | None, limit: Privacy | None) -> bool:
    if limit is None:
        return True
    return privacy is not None and privacy.epsilon <= limit.epsilon and privacy.delta <= limit.delta


def _in_words(privacy: Privacy) -> str:
    return f"(epsilon {privacy.epsilon:g}, delta {privacy.delta:g})"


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
        if (part.files or part.plugin) and part.name not in DEFAULT_BACKBONES.values():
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
        f"{use}, but by default a study is closed: it allows only a method's backbone and the "
        "task's own data.",
        f"Leave it out, or declare it: `track: {{data: open, resources: [{entry}]}}`.",
    )
