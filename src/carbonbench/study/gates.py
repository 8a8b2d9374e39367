"""Gates, expanded into ordinary runs: their actions' own, and one method entry for each score."""

from collections.abc import Mapping
from itertools import product
from typing import Any

from carbonbench.core.config_file import ConfigFile
from carbonbench.core.errors import UserError, listed, located, suggest
from carbonbench.metering.costs import ADDITIVE, COSTS
from carbonbench.metering.ledger import COUNTERS
from carbonbench.metering.settings import Prices
from carbonbench.methods import suggestions
from carbonbench.methods.base import Method
from carbonbench.methods.common.knobs import BACKBONE
from carbonbench.methods.common.live_gate import pass_name
from carbonbench.methods.common.members import Composite
from carbonbench.methods.common.score_job import in_loss_units
from carbonbench.methods.registry import BUILT_IN
from carbonbench.policy.members import Member
from carbonbench.policy.settings import Gate, PlannedGate, is_score_entry, most_shifted
from carbonbench.stats.settings import PROXY
from carbonbench.study.configs import Config, ConfigResolver, Configs
from carbonbench.study.gate_scores import ScorePlanner
from carbonbench.study.plan import PlannedTask, Run
from carbonbench.study.settings import Study


def check_gates(study: Study, file: ConfigFile) -> None:
    """All that can be checked without the data or the methods' code."""
    for name in filter(is_score_entry, study.methods):
        cause = "A name with ':score' in it is kept for the runs of a gate's score."
        raise UserError(cause, "Rename this entry.", file.place("methods", name))
    for name, gate in study.gates.items():
        if name in study.methods:
            cause = f"A gate is ranked beside the methods, and one of those is called '{name}'."
            raise UserError(cause, "Rename the gate.", file.place("gates", name))
        with located(file.place("gates", name, "tasks")):
            tasks = _weights(study, gate)
            if in_blocks := [task for task in tasks if study.tasks[task].continual]:
                raise UserError(
                    f"A gate chooses for each episode alone, but on {listed(in_blocks)} an "
                    "episode depends on those before it.",
                    "Give the gate `tasks` that are not continual.",
                )
            if dealt := [task for task in tasks if study.tasks[task].federated]:
                raise UserError(
                    f"A gate scores the whole support, but on {listed(dealt)} no one holds it.",
                    "Give the gate `tasks` that are not federated.",
                )
            if lacking := [task for task in tasks if not study.tasks[task].dev_episodes]:
                raise UserError(
                    f"A gate is calibrated on dev, but there are no dev episodes for "
                    f"{listed(lacking)}.",
                    "Give each of its tasks `dev_episodes`, such as 50.",
                )
        for index, action in enumerate(gate.actions):
            with located(file.place("gates", name, "actions", index)):
                _check_action(study, action, tasks)
        with located(file.place("gates", name, "cost")):
            _check_cost(study, gate.cost)


def _check_action(study: Study, action: str, tasks: Mapping[str, float]) -> None:
    if action not in study.methods:
        raise UserError(f"Unknown method '{action}'.", suggest(action, study.methods))
    if lacking := [task for task in tasks if task not in (study.methods[action].tasks or tasks)]:
        raise UserError(
            f"The action '{action}' does not run on {listed(lacking)}.",
            "Add to that method's `tasks`, or give the gate `tasks` that all its actions run on.",
        )


def _check_cost(study: Study, cost: str) -> None:
    weighted = study.analysis.weighted_costs
    for term in weighted.get(cost, [cost]):
        if term in COSTS and term not in ADDITIVE:
            cause = f"A gate adds its score's cost to its action's, and '{term}' does not add up."
            raise UserError(cause, "Use another, such as `proxy`, `seconds` or `joules`.")
        if term not in (*ADDITIVE, PROXY):
            raise UserError(f"Unknown cost '{term}'.", suggest(term, [*ADDITIVE, PROXY, *weighted]))
    if "usd" in weighted.get(cost, [cost]) and (study.prices or Prices()).device_hour is None:
        cause = "There are no prices for local work, such as the gate's score."
        raise UserError(cause, "Add them, as in `prices: {device_hour: 2.5}`.")


def check_gates_are_metered(
    study: Study, gates: Mapping[str, PlannedGate], runs: list[Run], file: ConfigFile
) -> None:
    """The proxy is counted from what methods note, so it needs no meter."""
    unmetered = {(run.task, run.method) for run in runs if not run.metered_episodes}
    for name, gate in gates.items():
        cost = gate.settings.cost
        members = product(gate.weights, (member.name for member in (*gate.scores, *gate.actions)))
        measured = set(study.analysis.weighted_costs.get(cost, [cost])) - {PROXY}
        if measured and unmetered.intersection(members):
            raise UserError(
                f"The gate trades loss against '{cost}', and `protocol.metered: 0` measures none.",
                f"Meter some episodes, as in `metered: 30`, or use `cost: {PROXY}`.",
                file.place("gates", name, "cost"),
            )


def _weights(study: Study, gate: Gate) -> dict[str, float]:
    return gate.weights({name: task.weight for name, task in study.tasks.items()})


class GatePlanner:
    """Adds each score's entry to the study's methods, and its configs to `configs`."""

    def __init__(
        self,
        study: Study,
        file: ConfigFile,
        tasks: Mapping[str, PlannedTask],
        resolver: ConfigResolver,
        configs: Configs,
    ) -> None:
        self._study, self._file, self._tasks = study, file, tasks
        self._resolver, self._configs = resolver, configs

    def plan(self, name: str) -> PlannedGate:
        gate, methods = self._study.gates[name], self._study.methods
        weights = _weights(self._study, gate)
        with located(self._file.place("gates", name, "actions")):
            members = [member for entry in gate.actions for member in self._members(entry, weights)]
            actions = [member for member in members if methods[member.name].role != "reference"]
            if len(actions) < 2:
                raise UserError(
                    "The gate has nothing to choose between.",
                    "Give it two or more configs that are not references, by `actions` or a grid.",
                )
            self._check_logged(gate, members, actions)
        tasks = {task: self._tasks[task] for task in weights}
        scoring = ScorePlanner(name, actions, self._study, tasks, self._resolver, self._configs)
        scores = scoring.plan(gate.score, self._file.place("gates", name, "score"))
        others = [
            scoring.plan([choice], self._file.place("gates", name, "other_scores", index))
            for index, choice in enumerate(gate.other_scores)
        ]
        planned = PlannedGate(
            settings=gate,
            weights=weights,
            shifted=most_shifted({task: self._severity(task) for task in weights}),
            scores=scores,
            score_in_loss_units=not scores[0].of and in_loss_units(scores[0].knobs["score"]),
            other_scores=[score for own in others for score in own],
            actions=actions,
            references=[member for member in members if methods[member.name].role == "reference"],
            first_passes=self._first_passes(next(iter(weights))),
        )
        with located(self._file.place("gates", name, "score")):
            planned.check_score()
        return planned

    def _first_passes(self, task: str) -> list[tuple[str, str, str]]:
        return [
            (name, config.label, first)
            for name in self._study.methods
            for config in self._configs.get((task, name), [])
            if not is_score_entry(name) and (first := pass_name(self._class(name), config.knobs))
        ]

    def _check_logged(self, gate: Gate, members: list[Member], actions: list[Member]) -> None:
        """What a plug-in notes is known only once it has run."""
        costs = self._study.analysis.weighted_costs.get(gate.cost, [gate.cost])
        for member, cost in product(members, set(costs) & set(COUNTERS)):
            cls = self._class(member.name)
            if not (member.knobs.get(BACKBONE) or cls.model_free or issubclass(cls, Composite)):
                raise UserError(
                    f"'{member.name}' has no backbone, so its {cost} will be unknown.",
                    "Give the gate another `cost`, or declare the method `model_free`.",
                )
        backbones = {action.knobs.get(BACKBONE) for action in actions} - {None}
        if len(backbones) > 1 and "cost" not in gate.model_fields_set:
            raise UserError(
                "The actions have different backbones, and the default cost counts none of "
                "their work.",
                "Give the gate a `cost`, such as `flops` or `seconds`.",
            )
        may_tune = (
            action.method not in BUILT_IN.values() or self._class(action.name).tunes
            for action in actions
        )
        if gate.kind == "pac_bayes" and not any(may_tune):
            raise UserError(
                "A PAC-Bayes gate weighs how far tuning moves the weights, and no action tunes.",
                f"Add an action such as {suggestions.FOR_TUNING}, or use another `kind`.",
            )

    def _members(self, entry: str, tasks: Mapping[str, float]) -> list[Member]:
        first, *others = (self._configs[task, entry] for task in tasks)
        for configs in others:
            if [_identity(c) for c in configs] != [_identity(c) for c in first]:
                raise UserError(
                    f"A gate never sees the task, but '{entry}' has other configs or another "
                    "backbone on some of its tasks.",
                    "Name the `backbone`, and give the gate tasks of one modality.",
                )
        return [
            Member(
                name=entry,
                config=config.label,
                method=config.setup.method,
                knobs=config.knobs,
                first_pass=pass_name(self._class(entry), config.knobs),
            )
            for config in first
        ]

    def _class(self, entry: str) -> type[Method]:
        return self._resolver.method(entry).cls

    def _severity(self, task: str) -> float:
        """A task under several shifts has none of its own."""
        severity, shift = self._tasks[task].severity, self._study.tasks[task].shift
        return float(any(shift.severities.values())) if severity is None else severity


def _identity(config: Config) -> tuple[str, Any]:
    return config.label, config.knobs.get(BACKBONE)
