"""The gates of a config that is given to `analyze`, on the runs that a log already has."""

import pandas as pd

from carbonbench.analysis.reading.log import Log
from carbonbench.core.errors import UserError, suggest
from carbonbench.policy.frozen import Member
from carbonbench.policy.settings import Gate, PlannedGate, ScoreChoice, most_shifted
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
    backbones = {c.method: c.knobs.get("backbone") for c in reversed(manifest.configs)}

    def has_same_backbone(known: PlannedGate, choice: ScoreChoice) -> bool:
        """A score that names none takes it from the gate's actions."""
        first, then = (
            next(filter(None, map(backbones.get, own.actions)), None)
            for own in (gate, known.settings)
        )
        named = "backbone" in (choice.model_extra or {})
        return named or first in (then, known.score.knobs.get("backbone"))

    earlier = next(
        (
            known
            for known in (manifest.gates.get(name), *manifest.gates.values())
            if known
            and known.settings.score == gate.score
            and has_same_backbone(known, gate.score)
            and weights.keys() <= known.weights.keys()
        ),
        None,
    )
    if earlier is None and (name in manifest.gates or f"{name}:score" not in methods):
        raise UserError(
            "No gate of the log decides by this score, on these tasks and with this backbone.",
            f"Run the study with this gate, or add rows of the method '{name}:score' with a "
            "`shift_score`.",
        )
    sharing = earlier.sharing if earlier else []
    known = {
        (c.method, c.config): Member(
            name=c.method,
            config=c.config,
            method=c.implementation,
            knobs=c.knobs,
            shares_score=(c.method, c.config) in sharing,
        )
        for c in manifest.configs
    }
    known |= {(m.name, m.config): m for m in (earlier.actions if earlier else ())}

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

    def other_score(entry: str, choice: ScoreChoice) -> Member:
        for known in manifest.gates.values():
            choices = known.settings.score_entries(name).values()
            for ran, member in zip(choices, (known.score, *known.other_scores), strict=True):
                alike = ran == choice and has_same_backbone(known, choice)
                if alike and weights.keys() <= known.weights.keys():
                    return member
        if name in manifest.gates or entry not in methods:
            raise UserError(
                f"The log has no runs of the score '{choice.name}' on this gate's tasks.",
                "Run the study with it, or remove it from `other_scores`.",
            )
        return members(entry)[0]

    references = {info.method for info in manifest.configs if info.role == "reference"}
    every = [member for action in gate.actions for member in members(action)]
    actions = [member for member in every if member.name not in references]
    if len(actions) < 2:
        raise UserError("The gate has nothing to choose between.", "Give it two or more configs.")
    shifted = [task for task in earlier.shifted if task in weights] if earlier else None
    if shifted is None or len(shifted) == len(weights):  # The least shifted task is another now.
        shifted = most_shifted(_severities(frame, list(weights)))
    planned = PlannedGate(
        settings=gate,
        weights=weights,
        shifted=shifted,
        score=earlier.score if earlier else members(f"{name}:score")[0],
        score_in_loss_units=earlier.score_in_loss_units if earlier else True,
        other_scores=[other_score(*item) for item in list(gate.score_entries(name).items())[1:]],
        actions=actions,
        references=[member for member in every if member.name in references],
        sharing=sharing,
    )
    planned.check_score()
    return planned


def _severities(frame: pd.DataFrame, tasks: list[str]) -> dict[str, float]:
    if "severity" not in frame:
        return {}
    levels = pd.to_numeric(frame["severity"].astype(object), errors="coerce").fillna(0.0)
    return {task: float(levels[frame["task"] == task].mean()) for task in tasks}
