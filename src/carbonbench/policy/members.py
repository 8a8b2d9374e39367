"""The configs that a gate is made of: its actions, and the scores by which it chooses."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

GAIN = "gain"


class ScoreChoice(BaseModel):
    """Every other key is a knob of the method that computes the score. `gain` has one, `of`: the
    actions whose losses it estimates, by default all."""

    model_config = ConfigDict(extra="allow", frozen=True, allow_inf_nan=False)
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)

    name: str | None = None
    """`gain`, a shift score, or your own as `file.py:Class`. Default: `prequential` on a language
    model, else `loo`."""

    @model_validator(mode="before")
    @classmethod
    def _bare_name(cls, given: Any) -> Any:
        return {"name": given} if given is None or isinstance(given, str) else given

    @property
    def of(self) -> list[str] | None:
        given = (self.model_extra or {}).get("of")
        return None if given is None else [*map(str, given if isinstance(given, list) else [given])]


class Member(BaseModel):
    """A config of the study, as one of a gate's actions or scores."""

    name: str  # of its entry under `methods`
    config: str
    # module:Class or file.py:Class. Another tool's log does not say.
    method: str | None = None
    knobs: dict[str, Any] = {}  # the defaults and the backbone included
    # Names the pass over the support that it begins with. A gate makes each pass only once.
    first_pass: str | None = None
    tunes: bool = False

    @property
    def label(self) -> str:
        return self.name if self.config == "default" else f"{self.name} ({self.config})"


class ScoreMember(Member):
    choice: ScoreChoice = ScoreChoice()  # as the gate asked for it
    of: str | None = None  # for a part of `gain`: the entry whose loss it estimates
    # False where the action's own fit also sets thresholds, which the score's does not.
    leaves_fit: bool = True

    def is_of(self, action: Member) -> bool:
        return (self.of, self.config) == (action.name, action.config)

    def fits(self, action: Member) -> bool:
        """Whether the action is ready for its queries once this score is known."""
        return self.leaves_fit and self.is_of(action)

    @property
    def title(self) -> str:
        """Such as `loo on tfidf`, or `gain of ridge`."""
        if self.of:
            return f"{GAIN} of {Member(name=self.of, config=self.config).label}"
        name, backbone = self.knobs.get("score", self.name), self.knobs.get("backbone")
        return f"{name} on {backbone.rpartition('/')[2]}" if backbone else name


def with_score_list(stored: Any) -> Any:
    """Format 1 gave a gate one `score`, and marked the actions that share its pass."""
    if not (isinstance(stored, dict) and "score" in stored):
        return stored
    settings, shared = stored.get("settings", {}), {"first_pass": stored["score"]["name"]}
    others = zip(stored.get("other_scores", []), settings.get("other_scores", []), strict=False)
    return stored | {
        "scores": [stored["score"] | shared | {"choice": settings.get("score")}],
        "other_scores": [score | {"choice": choice} for score, choice in others],
        "actions": [own | shared if own.get("shares_score") else own for own in stored["actions"]],
        "first_passes": [(*config, *shared.values()) for config in stored.get("sharing", [])],
    }
