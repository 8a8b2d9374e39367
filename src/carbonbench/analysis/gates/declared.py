"""The gates of a config that is given to `analyze`, on the runs that a log already has."""

from collections.abc import Iterator, Sequence

import pandas as pd

from carbonbench.analysis.reading.log import Log
from carbonbench.core.errors import UserError, suggest
from carbonbench.policy.members import GAIN, Member, ScoreChoice, ScoreMember
from carbonbench.policy.settings import Gate, PlannedGate, most_shifted, score_entry_name
from carbonbench.results.manifest import Manifest
from carbonbench.stats.units import natural_key


def planned_on(log: Log, manifest: Manifest, name: str, gate: Gate) -> PlannedGate:
    """What only planning knows, such as the work that is shared, comes from the manifest."""
    frame = log.frame
    methods, tasks = list(frame["method"].unique()), sorted(frame["task"].unique(), key=natural_key)
    if name in methods:
        raise UserError(f"A method is called '{name}' too.", "Rename the gate.")
    if gate.cost not in (costs := [*log.costs, *manifest.analysis.weighted_costs]):
        raise UserError(f"The log has no cost '{gate.cost}'.", suggest(gate.cost, costs))
    if "shift_score" not in frame:
        raise UserError("The log has no `shift_score` column.", "Add it, or remove the gate.")
    order = [task for task in manifest.tasks if task in tasks]
    weights = gate.weights({t: manifest.task(t).weight for t in (*order, *tasks)})
    # The gates whose scores ran on all of these tasks, with its namesake first.
    ran = [manifest.gates.get(name), *manifest.gates.values()]
    earlier = [known for known in ran if known and weights.keys() <= known.weights.keys()]
    known = {
        (c.method, c.config): Member(
            name=c.method,
            config=c.config,
            method=c.implementation,
            knobs=c.knobs,
        )
        for c in manifest.configs
    }
    known |= {
        (m.name, m.config): m.model_copy() for planned in earlier[:1] for m in planned.actions
    }

    def members(method: str) -> list[Member]:
        if method not in methods:
            raise UserError(f"The log has no method '{method}'.", suggest(method, methods))
        configs = sorted(frame["config"][frame["method"] == method].unique(), key=natural_key)
        declared = [
            c.config for c in manifest.configs if c.method == method and c.config in configs
        ]
        return [
            known.get((method, config)) or Member(name=method, config=config)
            for config in dict.fromkeys([*declared, *configs])
        ]

    references = {info.method for info in manifest.configs if info.role == "reference"}
    every = [member for action in gate.actions for member in members(action)]
    actions = [member for member in every if member.name not in references]
    if len(actions) < 2:
        raise UserError("The gate has nothing to choose between.", "Give it two or more configs.")
    entries: list[str] = []

    def scores(choice: ScoreChoice) -> list[ScoreMember]:
        entries.append(entry := score_entry_name(name, choice.name, entries))
        if found := _scores_that_ran(choice, gate, actions, earlier):
            return found
        if name in manifest.gates or entry not in methods:
            which = f"the score '{choice.name}'" if choice.name else "the default score"
            raise UserError(
                f"The log has no runs of {which} on this gate's tasks and with its backbones.",
                f"Run the study with this gate, or add rows of the method '{entry}' with a "
                "`shift_score`.",
            )
        return [ScoreMember(**dict(members(entry)[0]), choice=choice)]

    deciding = list({(s.name, s.config): s for c in gate.score for s in scores(c)}.values())
    source = next((own for own in earlier if deciding[0] in (*own.scores, *own.other_scores)), None)
    first_passes = source.first_passes if source else []
    passes = {(method, config): first for method, config, first in first_passes}
    for action in actions:
        action.first_pass = passes.get((action.name, action.config))
    shifted = [task for task in earlier[0].shifted if task in weights] if earlier else None
    if shifted is None or len(shifted) == len(weights):  # The least shifted task is another now.
        shifted = most_shifted(_severities(frame, list(weights)))
    planned = PlannedGate(
        settings=gate,
        weights=weights,
        shifted=shifted,
        scores=deciding,
        # A study says that only of its gates' first scores.
        score_in_loss_units=not source
        or (source.score_in_loss_units and source.scores[0] == deciding[0]),
        other_scores=[score for choice in gate.other_scores for score in scores(choice)],
        actions=actions,
        references=[member for member in every if member.name in references],
        first_passes=first_passes,
    )
    planned.check_score()
    return planned


def _scores_that_ran(
    choice: ScoreChoice, gate: Gate, actions: Sequence[Member], earlier: Sequence[PlannedGate]
) -> list[ScoreMember]:
    """A shift score that names no backbone takes it from the gate's actions."""
    ran = [(known, score) for known in earlier for score in (*known.scores, *known.other_scores)]

    def gain_of(action: Member) -> ScoreMember | None:
        return next((score for _, score in ran if score.is_of(action)), None)

    def following(backbone: str | None) -> Iterator[ScoreMember]:
        for known, score in ran:
            if not score.of and score.choice == choice:
                # The default scores of a regression gate each follow a backbone of their own.
                then = (
                    [] if known.settings.stands_for_all(choice) else _backbones(known.actions)[:1]
                )
                named = "backbone" in (choice.model_extra or {})
                if named or backbone in (score.knobs.get("backbone"), *then):
                    yield score

    if choice.name == GAIN:
        gains = [
            gain_of(action) for action in actions if action.name in (choice.of or gate.actions)
        ]
        return list(filter(None, gains)) if all(gains) else []
    every, backbones = gate.stands_for_all(choice), _backbones(actions)
    found = [next(following(own), None) for own in (backbones if every else backbones[:1])]
    return list(filter(None, [*found, *map(gain_of, actions if every else ())]))


def _backbones(actions: Sequence[Member]) -> list[str | None]:
    return [*dict.fromkeys(filter(None, (own.knobs.get("backbone") for own in actions)))] or [None]


def _severities(frame: pd.DataFrame, tasks: list[str]) -> dict[str, float]:
    if "severity" not in frame:
        return {}
    levels = pd.to_numeric(frame["severity"].astype(object), errors="coerce").fillna(0.0)
    return {task: float(levels[frame["task"] == task].mean()) for task in tasks}
