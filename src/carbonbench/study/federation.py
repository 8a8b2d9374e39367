"""What a federated task asks of its data and of each config, checked before any job."""

from collections.abc import Iterator, Mapping
from typing import Any

from carbonbench.backbones.kinds import FITTED
from carbonbench.core.config_file import ConfigFile
from carbonbench.core.errors import UserError, counted, listed, located
from carbonbench.episodes.federation_settings import Federation, Privacy
from carbonbench.methods.base import Method
from carbonbench.methods.common.federated import FederatedMethod
from carbonbench.methods.common.knobs import build_knobs
from carbonbench.study.gates import Configs
from carbonbench.study.planned_task import PlannedTask
from carbonbench.study.settings import Study
from carbonbench.study.specs import Setup
from carbonbench.study.suitability import Pairing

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
                    _check(pairing, config.setup, federation)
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
    return admitted, [*advice, *_on_trust(list(claims))]


def _on_trust(claims: list[str]) -> Iterator[str]:
    if claims:
        yield f"Privacy is as each method declares it, and is not verified: {listed(claims, 20)}."


def _check(pairing: Pairing, setup: Setup, federation: Federation) -> None:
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
