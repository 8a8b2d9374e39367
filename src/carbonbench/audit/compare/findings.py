"""What a comparison found, as `--json` prints it. `a` is the first folder, and `b` the second."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

FORMAT = 1


class _Model(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")


class Difference(_Model):
    """None is a setting that a study does not have, or does not state."""

    kind: str
    setting: str
    a: Any
    b: Any
    of: str | None = None  # the config that it belongs to


class MeanWithInterval(_Model):
    value: float
    lo: float
    hi: float


class StudyGap(MeanWithInterval):
    """b - a. The intervals of one task hold together."""

    n: int  # the units that both configs ran
    guarantee: str
    verdict: Literal["a", "b", "undecided"] | None  # None across tracks
    approx_t_lo: float
    approx_t_hi: float


class CostPair(_Model):
    a: float
    b: float
    comparable: bool
    flags: list[str]


class ComparedConfig(_Model):
    method: str
    config: str
    name: str
    utility: MeanWithInterval


class ConfigPair(_Model):
    a: ComparedConfig
    b: ComparedConfig
    # Where a config has no counterpart: the side whose best config stands in for one.
    best_of: Literal["a", "b"] | None = None
    gap: StudyGap | None = None
    costs: dict[str, CostPair] = {}


class MethodRank(_Model):
    """In the method's own study, among all of that study's methods."""

    method: str
    score: float
    rank_lo: int
    rank_hi: int
    feasible: bool = True  # that a config fits the budget, or reaches the target
    needs: str = ""  # if none fits, what the nearest costs


class RankPair(_Model):
    a: MethodRank | None
    b: MethodRank | None


class Swap(_Model):
    """Two methods, by their names in the first study."""

    leads_in_a: str
    leads_in_b: str
    certain: bool  # both studies decide the pair


class Ranks(_Model):
    score_a: str
    score_b: str
    methods: list[RankPair]
    swaps: list[Swap]


class TaskPair(_Model):
    a: str
    b: str
    differences: list[Difference]
    unit: str
    n_a: int
    n_b: int
    n_paired: int
    not_paired: str | None  # why, if no unit is
    configs: list[ConfigPair]
    only_a: list[str]
    only_b: list[str]
    ranks: Ranks | None


class ComparedFolder(_Model):
    path: str
    name: str
    track: str | None
    unmatched_tasks: list[str]


class Comparison(_Model):
    format: int = FORMAT
    a: ComparedFolder
    b: ComparedFolder
    confidence: float
    differences: list[Difference]
    tasks: list[TaskPair]
    cautions: list[str]
