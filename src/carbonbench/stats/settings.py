"""The `analysis` part of the config."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from carbonbench.core.errors import suggest
from carbonbench.core.settings import Count, Positive, PositiveCount, Settings

Amount = Annotated[float, Field(strict=True, ge=0)]
Utility = Annotated[float, Field(strict=True, ge=0, le=1)]
Location = tuple[str | int, ...]
IntervalKind = Literal[
    "betting", "bernstein", "hoeffding", "subgaussian", "anytime", "t", "bootstrap"
]
Metric = Literal[
    "auf_log",
    "auf",
    "hypervolume",
    "acc_at_budget",
    "cost_at_utility",
    "quantile_at_budget",
    "utility",
]
PROXY = "proxy"
AT_A_BUDGET = ("acc_at_budget", "quantile_at_budget")


def _as_list(given: Any) -> Any:
    return [given] if isinstance(given, int | float) else given


class CostSettings(Settings):
    budgets: list[Amount] = Field(default_factory=list)
    """Limits on the mean cost of an episode. Default: derived from the log."""
    range: tuple[Amount, Positive] | None = None
    """The costs that the areas span. One that starts at 0 has no `auf_log`. Default: derived from
    the log."""
    reference: Positive | None = None
    """The hypervolume's reference cost. Default: the top of the range."""
    cap: Positive | None = None
    """The most that an episode can cost, which gives the cost's bounds a guarantee. A value over it
    is an error, and a loose one widens the bounds."""
    exact: Annotated[bool, Field(strict=True)] | None = None
    """The cost never varies within a config. Default: true for `params`."""
    timed: Annotated[bool, Field(strict=True)] | None = None
    """Its noise is shared within a job. Default: true for built-in times and energies, and for
    `usd` under `prices.device_hour`."""
    variance_proxy: Positive | None = None
    """For `interval: subgaussian`. Default: from `cap`."""
    unit: str | None = None
    """For figures and the page. Default: the built-in one."""

    _one_budget = field_validator("budgets", mode="before")(_as_list)

    @field_validator("range", mode="before")
    @classmethod
    def _two_ends(cls, given: Any) -> Any:
        if given is not None and not (isinstance(given, list | tuple) and len(given) == 2):
            raise ValueError("A range has two ends. Write it as [low, high].")
        return given

    @field_validator("range")
    @classmethod
    def _rising(cls, ends: tuple[float, float] | None) -> tuple[float, float] | None:
        if ends and ends[0] >= ends[1]:
            raise ValueError(
                f"The range [{ends[0]:g}, {ends[1]:g}] is empty. Write the lower end first."
            )
        return ends

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.exact and self.variance_proxy:
            raise ValueError("An exact cost has no variance. Remove `exact` or `variance_proxy`.")
        return self


class CostTerm(Settings):
    weight: Positive = 1.0
    """The sum is of weight x cost / scale."""
    scale: Positive
    """An amount of this cost that counts as 1."""


class Proxy(Settings):
    """alpha L + beta r s + gamma Retr(m, L) + kappa Comm + per_step s."""

    alpha: Amount = 1.0
    """The weight of each example retrieved or shown, L."""
    beta: Amount = 0.1
    """The weight of rank times steps, r s. r is the trained parameters, without the head, over
    those of rank-1 LoRA on the same model."""
    gamma: Amount = 0.5
    """The weight of retrieval, `retr`."""
    kappa: Amount = 0.0
    """The weight of each byte sent."""
    per_step: Amount = 0.0
    """The weight of each step, s."""
    retr: Literal["L", "m", "m+L", "m*L", "L*log(m)"] = "L"
    """What retrieving L items from a pool of m costs."""
    fit: Literal["seconds", "cpu_seconds", "joules", "joules_gross"] | None = None
    """In place of the weights: the measured cost that they are fitted to, on dev. It suits methods
    on one backbone."""

    @model_validator(mode="after")
    def _declared_or_fitted(self) -> Self:
        if self.fit and self.model_dump(exclude_defaults=True).keys() - {"fit", "retr"}:
            raise ValueError("The proxy's weights are both declared and fitted. Keep one of them.")
        return self


class Ablation(Settings):
    method: str
    """An entry of `methods`."""
    knob: str
    """The knob whose values are compared, with the others held fixed."""


class Coverage(Settings):
    """At most `configs` configs, such that one of them reaches `utility` on most episodes."""

    configs: PositiveCount
    """The most configs in the set."""
    utility: Utility
    """What one of them should reach on an episode."""
    method: str | None = None
    """Takes only this method's configs. Default: all."""


class Leaderboard(Settings):
    metric: Metric = "auf_log"
    """The score that sorts it. `utility` ranks by utility alone, whatever the cost."""
    cost: str | None = None
    """A cost, or the name of a joint budget. Default: the first axis."""
    at: Amount | None = None
    """The budget or target, for a metric that has one."""

    @model_validator(mode="after")
    def _at_fits_the_metric(self) -> Self:
        needs_at = self.metric in (*AT_A_BUDGET, "cost_at_utility")
        if self.at is not None and not needs_at:
            raise ValueError(f"`{self.metric}` has no budget or target. Remove `at`.")
        return self


class Deploy(Settings):
    """The choice that `fit` makes."""

    budget: dict[str, Amount] = Field(default_factory=dict)
    """Limits on one prediction, as `{cost: limit}`."""
    cost: str = "cpu_seconds"
    """What is to be least. Other work on the machine hardly moves this one."""


class Analysis(Settings):
    confidence: Annotated[float, Field(strict=True)] = 0.95
    """Of every interval and verdict, from 0.5 to below 1."""
    interval: IntervalKind = "betting"
    """The kind of interval for a mean. `t` is approximate and `bootstrap` exploratory. The others
    hold at any sample size, `subgaussian` only if its `variance_proxy` is true. `anytime` also lets
    you look and then add episodes."""
    variance_proxy: Positive | None = None
    """The utility's, for `interval: subgaussian`."""
    resamples: Annotated[int, Field(strict=True, ge=100, le=100_000)] = 2000
    """For `interval: bootstrap`."""
    seed: Count = 0
    """For `interval: bootstrap`."""
    costs: dict[str, CostSettings] = Field(default_factory=dict)
    """The axes, as a list of names or a map. Default: those of `joules`, `seconds`, `tokens`,
    `flops`, `usd` and `comm_bytes` that are logged."""
    targets: list[Utility] = Field(default_factory=list)
    """Utilities for `cost_at_utility`. Default: derived from the log."""
    quantile: Annotated[float, Field(strict=True, gt=0, lt=1)] = 0.1
    """The level of `quantile_at_budget`."""
    joint_budgets: dict[str, dict[str, Amount]] = Field(default_factory=dict)
    """Budgets on several costs at once, as `{name: {cost: budget}}`."""
    weighted_costs: dict[str, dict[str, CostTerm]] = Field(default_factory=dict)
    """Sums of costs, as `{name: {cost: {weight, scale}}}`. Each is an axis."""
    proxy: Proxy | None = None
    """The weights of the proxy cost, which does not depend on the machine: alpha L + beta r s +
    gamma Retr(m, L) + kappa bytes + per_step s. It sees no embedding and no closed-form fit. List
    `proxy` under `costs` to make it an axis."""
    hypervolumes: list[list[str]] | None = None
    """Lists of costs that get a joint hypervolume. Default: the first two or three axes."""
    reference_utility: Annotated[float, Field(strict=True, ge=0, lt=1)] = 0.0
    """The hypervolume's floor."""
    compare_to: str | None = None
    """The method that is tested against each other one, and no others against each other.
    Default: all pairs."""
    ranking: Literal["holm", "overlap"] = "holm"
    """Whether ranks rest on corrected paired tests, or on intervals that do not overlap."""
    holm_family: Literal["score", "cost", "task", "study"] = "score"
    """How much one Holm correction spans: the pairs of one score, one cost, one task or the
    study."""
    choose_knobs_on: Literal["test", "dev"] = "test"
    """The episodes on which each method's best config is chosen."""
    ablations: list[Ablation] = Field(default_factory=list)
    """Knobs whose effect is given as a paired change."""
    portfolio: dict[str, Amount] = Field(default_factory=dict)
    """Mean budgets, as `{cost: budget}`, under which a mix of configs is chosen on dev. Each task,
    domain and severity gets one config, by an exact integer program."""
    portfolio_episodes: PositiveCount | None = None
    """The episodes that share the portfolio's start-up and offline costs. Default: all test
    episodes."""
    coverage: Coverage | None = None
    """Asks for a few configs, such that one of them does well on most episodes. They are picked
    greedily on dev, or else on test, which is exploratory."""
    leaderboard: Leaderboard = Leaderboard()
    """A metric, or a map. Default: `auf_log` on the first axis, or `utility` if a config has no
    metered episode."""
    deploy: Deploy | None = None
    """Has `recommend` and the report choose as `fit` does: the cheapest config that is as good
    as the best. Default: they choose the best."""
    worst_examples: Annotated[int, Field(strict=True, ge=0, le=100)] = 5
    """How many of each config's mistakes go in tables/worst_examples.csv. The page lists them all,
    and quotes none if this is 0."""

    _one_target = field_validator("targets", mode="before")(_as_list)

    @field_validator("confidence")
    @classmethod
    def _a_probability(cls, confidence: float) -> float:
        if not 0.5 <= confidence < 1:
            raise ValueError(
                f"A confidence of {confidence:g} is not possible. "
                "Give a share from 0.5 to below 1, such as 0.95."
            )
        return confidence

    @field_validator("costs", mode="before")
    @classmethod
    def _bare_names(cls, given: Any) -> Any:
        if isinstance(given, list) and all(isinstance(name, str) for name in given):
            return {name: {} for name in given}
        if isinstance(given, Mapping):
            return {name: {} if axis is None else axis for name, axis in given.items()}
        return given

    @field_validator("leaderboard", mode="before")
    @classmethod
    def _bare_metric(cls, given: Any) -> Any:
        return {"metric": given} if isinstance(given, str) else given

    @field_validator("joint_budgets", "weighted_costs")
    @classmethod
    def _none_is_empty(cls, entries: dict[str, Any]) -> dict[str, Any]:
        for name, costs in entries.items():
            if not costs:
                raise ValueError(f"'{name}' names no cost. Add one, or remove the entry.")
        return entries

    @field_validator("weighted_costs")
    @classmethod
    def _not_nested(cls, entries: dict[str, Any]) -> dict[str, Any]:
        for name, terms in entries.items():
            for cost in terms.keys() & entries.keys():
                raise ValueError(
                    f"'{name}' sums '{cost}', which is the name of a weighted cost. "
                    "Sum logged costs only, and give the sum a name of its own."
                )
        return entries

    @field_validator("hypervolumes")
    @classmethod
    def _several_costs(cls, sets: list[list[str]] | None) -> list[list[str]] | None:
        if any(len(set(costs)) < max(2, len(costs)) for costs in sets or []):
            raise ValueError(
                "Each entry needs two or more different costs, since every single cost already "
                "has a hypervolume. Write it as [[joules, tokens]]."
            )
        return sets

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.interval == "subgaussian" and self.variance_proxy is None:
            raise ValueError(
                "`interval: subgaussian` needs the utility's variance proxy. "
                "Add `variance_proxy` (0.25 always holds)."
            )
        proxies = [self.variance_proxy, *(axis.variance_proxy for axis in self.costs.values())]
        if self.interval != "subgaussian" and any(proxies):
            raise ValueError(
                f"`interval: {self.interval}` uses no `variance_proxy`. "
                "Remove it, or set `interval: subgaussian`."
            )
        for name in self.joint_budgets.keys() & {*self.costs, *self.weighted_costs}:
            raise ValueError(f"The joint budget '{name}' has the name of a cost. Rename it.")
        self._check_leaderboard()
        return self

    def _check_leaderboard(self) -> None:
        board = self.leaderboard
        if board.cost in self.joint_budgets:
            if board.metric not in AT_A_BUDGET or board.at is not None:
                raise ValueError(
                    f"The leaderboard's '{board.cost}' is a joint budget. "
                    "Set its `metric` to acc_at_budget, with no `at`."
                )
            return
        axes = [*self.costs, *self.weighted_costs]
        if self.costs and board.cost is not None and board.cost not in axes:
            raise ValueError(
                f"The leaderboard sorts by '{board.cost}', which is not under `costs`. "
                + suggest(board.cost, axes)
            )
        if board.metric in (*AT_A_BUDGET, "cost_at_utility") and board.at is None:
            raise ValueError(
                f"The leaderboard's `{board.metric}` needs a budget or target. Add `at`."
            )
        if board.metric == "cost_at_utility" and board.at is not None and board.at > 1:
            raise ValueError(
                f"The leaderboard's target {board.at:g} is no utility. Give one from 0 to 1."
            )

    @property
    def error_rate(self) -> float:
        return round(1 - self.confidence, 15)

    def with_proxy_for(self, costs: Iterable[str]) -> Self:
        """With the proxy's default weights, if it has none and these costs or its own name it."""
        if self.proxy or PROXY not in (*costs, *(cost for _, cost in self.cost_references())):
            return self
        return self.model_copy(update={PROXY: Proxy()})

    def dev_references(self) -> list[Location]:
        """The settings that choose on dev, and so need dev episodes."""
        wanted = {"choose_knobs_on": self.choose_knobs_on == "dev", "portfolio": self.portfolio}
        return [(key,) for key, used in wanted.items() if used]

    def cost_references(self) -> list[tuple[Location, str]]:
        """Every logged cost that is named, with its location under `analysis`."""
        found: list[tuple[Location, str]] = [(("costs", cost), cost) for cost in self.costs]
        maps: dict[str, Mapping[str, Mapping[str, Any]]] = {
            "joint_budgets": self.joint_budgets,
            "weighted_costs": self.weighted_costs,
        }
        for key, entries in maps.items():
            found += [((key, name, cost), cost) for name in entries for cost in entries[name]]
        for entry, costs in enumerate(self.hypervolumes or []):
            found += [(("hypervolumes", entry, index), cost) for index, cost in enumerate(costs)]
        found += [(("portfolio", cost), cost) for cost in self.portfolio]
        if deploy := self.deploy:
            found += [(("deploy", "budget", cost), cost) for cost in deploy.budget]
            found.append((("deploy", "cost"), deploy.cost))
        if self.leaderboard.cost and self.leaderboard.cost not in self.joint_budgets:
            found.append((("leaderboard", "cost"), self.leaderboard.cost))
        return [(location, cost) for location, cost in found if cost not in self.weighted_costs]
