"""The `gates` part of the config, and a gate with its names resolved."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    field_validator,
    model_validator,
)

from carbonbench.core.errors import UserError, suggest
from carbonbench.core.settings import Positive, Settings
from carbonbench.policy.frozen import GateKind
from carbonbench.policy.members import GAIN, Member, ScoreChoice, ScoreMember, with_score_list
from carbonbench.stats.settings import PROXY, Amount

Many = BeforeValidator(lambda given: given if isinstance(given, list) else [given])


def _file_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.=+-]{0,59}", name):
        raise ValueError(
            f"The name {name!r} cannot be that of a gate's file. Use at most 60 letters, digits "
            "and . _ = + -, beginning with a letter or digit."
        )
    return name


GateName = Annotated[str, AfterValidator(_file_name)]


class Aim(NamedTuple):
    """One config of a gate: the least loss + lambda x cost, or the least loss under a budget."""

    kind: Literal["lambda", "mean_budget", "hard_budget"]
    value: float

    @property
    def label(self) -> str:
        return f"{self.kind}={self.value:.12g}"

    @property
    def lam(self) -> float:
        return self.value if self.kind == "lambda" else 0.0


class Gate(Settings):
    kind: GateKind = "regression"
    """The rule that turns scores into an action. `regression` predicts each action's loss from
    those scores that were worth their cost on dev. The others go by one score."""
    tasks: dict[str, Positive | None] = Field(default_factory=dict)
    """A list, or a map from task to its weight in the mixture. Each needs `dev_episodes`. Default:
    all."""
    actions: Annotated[list[str], Field(min_length=1), Many]
    """Entries of `methods`. Each of their configs is an action."""
    score: Annotated[list[ScoreChoice], Many] = Field([ScoreChoice()], min_length=1)
    """What it decides by: a score's name, or a map of `name` and its knobs. `regression` takes a
    list too. Default: `loo`, or `prequential` on a language model; for `regression`, that on each
    of the actions' backbones, and the `gain` of each action that neither tunes nor prompts."""
    other_scores: Annotated[list[ScoreChoice], Many] = Field(default_factory=list)
    """Scores that run too, for their AUC."""
    cost: str = PROXY
    """What is traded against loss: any cost that adds up. The default counts no backbone's work, so
    actions on different backbones must name one."""
    lambdas: Annotated[list[Amount], Many] = Field(default_factory=list)
    """One config each: the loss that a unit of cost is worth."""
    mean_budgets: Annotated[list[Amount], Many] = Field(default_factory=list)
    """One config each: a limit on the mean cost."""
    hard_budgets: Annotated[list[Amount], Many] = Field(default_factory=list)
    """One config each: a limit on every episode's cost."""
    variance: Positive | None = None
    """That of the prior and the posterior, which `pac_bayes` needs."""

    @field_validator("tasks", mode="before")
    @classmethod
    def _bare_names(cls, given: Any) -> Any:
        names = [given] if isinstance(given, str) else given
        is_list = isinstance(names, list) and all(isinstance(name, str) for name in names)
        return dict.fromkeys(names) if is_list else given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.aims:
            raise ValueError(
                "The gate has no objective. Add `lambdas`, `mean_budgets` or `hard_budgets`."
            )
        if self.kind == "pac_bayes" and self.variance is None:
            raise ValueError("A PAC-Bayes gate needs its prior's variance. Add `variance`.")
        if self.kind != "pac_bayes" and self.variance is not None:
            raise ValueError("Only a PAC-Bayes gate has a `variance`. Remove it.")
        if self.kind != "regression" and len(self.score) > 1:
            raise ValueError(
                f"The kind `{self.kind}` goes by one score. Keep one, or use `regression`."
            )
        for score in (*self.score, *self.other_scores):
            if score.name == GAIN:
                _check_gain(score, self.actions)
            elif score.of is not None:
                raise ValueError(f"Only `{GAIN}` has `of`. Write `name: {GAIN}`, or remove `of`.")
        if any(score.name is None for score in self.other_scores):
            raise ValueError("One of `other_scores` has no `name`. Add it.")
        for name, count in Counter(self.actions).items():
            if count > 1:
                raise ValueError(f"The action '{name}' is listed twice. Keep one.")
        return self

    @property
    def aims(self) -> list[Aim]:
        aims = [Aim("lambda", value) for value in sorted(self.lambdas)]
        aims += [Aim("mean_budget", value) for value in sorted(self.mean_budgets)]
        aims += [Aim("hard_budget", value) for value in sorted(self.hard_budgets)]
        return list({aim.label: aim for aim in aims}.values())

    def weights(self, own_weights: Mapping[str, float]) -> dict[str, float]:
        """By task. The name of a task's grid stands for each of its tasks."""
        weights = {}
        for name, weight in (self.tasks or dict.fromkeys(own_weights)).items():
            for task in _tasks_called(name, own_weights):
                weights[task] = weight or own_weights[task]
        return weights

    def stands_for_all(self, score: ScoreChoice) -> bool:
        """Whether it asks for every score that suits the actions, among which dev then chooses."""
        return self.kind == "regression" and score == ScoreChoice()


def _check_gain(score: ScoreChoice, actions: list[str]) -> None:
    for key in (score.model_extra or {}).keys() - {"of"}:
        raise ValueError(f"`{GAIN}` has no `{key}`: it runs each action as it is. Remove it.")
    if score.of == []:
        raise ValueError(f"The `of` of `{GAIN}` is empty. Name an action, or remove it.")
    for name in set(score.of or ()) - set(actions):
        raise ValueError(f"'{name}' is not one of the gate's actions. {suggest(name, actions)}")


class PlannedGate(BaseModel):
    settings: Gate
    weights: dict[str, float]  # by task
    shifted: list[str]  # the tasks that a score should tell from the others
    scores: list[ScoreMember]  # those that it may decide by
    score_in_loss_units: bool = True
    other_scores: list[ScoreMember] = []
    actions: list[Member]
    # Shown as fixed policies, and open to neither the gate nor the oracles.
    references: list[Member] = []
    # The method, config and pass of all that have one, for `analyze` to make actions of.
    first_passes: list[tuple[str, str, str]] = []

    _upgraded = model_validator(mode="before")(with_score_list)

    @property
    def members(self) -> list[Member]:
        return [*self.actions, *self.references]

    def without_references(self) -> Self:
        return self.model_copy(update={"references": []})

    def check_score(self) -> None:
        kind = self.settings.kind
        if kind in ("analytic", "pac_bayes") and not self.score_in_loss_units:
            raise UserError(
                f"A gate of the kind `{kind}` adds its score to a loss, and this score is in "
                "other units.",
                "Use `loo`, `residual` or `prequential`, or the kind `regression`.",
            )
        if kind == "threshold" and len(self.scores) > 2:
            raise UserError(
                f"A threshold cuts the `{GAIN}` of one config over another, and there are "
                f"{len(self.scores)}.",
                "Name two under `of`, or use the kind `regression`.",
            )


def score_entry_name(gate: str, score: str | None, taken: Collection[str]) -> str:
    """Of the method entry that computes a gate's next score, after those `taken`."""
    if not taken:
        return f"{gate}:score"
    entry = f"{gate}:score:{score}"
    return f"{entry}:{len(taken) + 1}" if entry in taken else entry


def gain_entry_name(gate: str, action: str) -> str:
    return f"{gate}:score:{GAIN}:{action}"


def is_score_entry(method: str) -> bool:
    return "score" in method.split(":")[1:]


def is_gain_entry(method: str) -> bool:
    return method.split(":")[1:3] == ["score", GAIN]


def most_shifted(severities: Mapping[str, float]) -> list[str]:
    return [task for task, severity in severities.items() if severity > min(severities.values())]


def _tasks_called(name: str, tasks: Collection[str]) -> Iterable[str]:
    found = [name] if name in tasks else [task for task in tasks if task.startswith(f"{name}:")]
    if not found:
        known = {*tasks, *(task.partition(":")[0] for task in tasks)}
        raise UserError(f"Unknown task '{name}'.", suggest(name, known))
    return found
