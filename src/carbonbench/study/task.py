"""A task, as a study's YAML file gives it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, TypeAdapter, WrapValidator, field_validator, model_validator

from carbonbench.core.block_settings import Continual
from carbonbench.core.errors import suggest
from carbonbench.core.settings import Count, Positive, PositiveCount, Settings
from carbonbench.core.simulator_settings import Simulation
from carbonbench.data.settings import Dataset
from carbonbench.data.split_settings import DEV_MEMORY, Regime, Split
from carbonbench.episodes.federation_settings import Federation
from carbonbench.episodes.settings import Sampling
from carbonbench.episodes.shift_settings import Shift
from carbonbench.families.registry import DEFAULT_FAMILY, FAMILIES

MAX_EPISODES = 1_000_000
DEFAULT_EPISODES = 100

Episodes = Annotated[Count, Field(le=MAX_EPISODES)]
TestEpisodes = Annotated[PositiveCount, Field(le=MAX_EPISODES)]


class Race(Settings):
    """Episodes are added in rounds, for the configs that are still in doubt."""

    max: TestEpisodes
    """The most test episodes that a config runs."""
    tolerance: Annotated[float, Field(strict=True, ge=0, lt=1)] = 0.01
    """The gap in utility that is too small to matter."""


_COUNT: TypeAdapter[int] = TypeAdapter(TestEpisodes)


def _count_or_race(given: Any, _: object) -> int | Race:
    """Only the form that was written is checked, so that a mistake gets one message."""
    is_map = isinstance(given, Mapping | Race)
    return Race.model_validate(given) if is_map else _COUNT.validate_python(given)


def _part_of(given: Any, key: str) -> Any:
    """Of a setting that has not been validated yet."""
    return given.get(key) if isinstance(given, Mapping) else getattr(given, key, None)


class Task(Sampling, Simulation):
    dataset: Dataset | None = None
    """A name from `carbonbench data list`, a file, a folder, `hf://datasets/OWNER/NAME`, or a map.
    Default: required, unless there is a `simulator`."""
    source: Dataset | None = None
    """Under `cross_domain`, a second data set that serves as dev. Near-duplicates of the first are
    not sought in it."""
    family: str = DEFAULT_FAMILY
    """`classification`, `multi_label`, `tagging`, `generation`, `regression` or `decision`.
    Default: the data's own."""
    utility: str | None = None
    """What an episode scores: `accuracy`, `macro_f1` or `brier`; `micro_f1`, `macro_f1` or
    `exact_match`; `span_f1`; `exact_match`, `token_f1` or `edit_similarity`; `one_minus_mse`;
    `reward`. Default: the family's first."""
    out_of_scope: Annotated[float, Field(strict=True, ge=0, le=0.9)] = 0.0
    """The share of the queries that are of none of the episode's classes. It adds the utilities
    `auroc` and `one_minus_aurc`."""
    regime: Regime = "in_domain"
    """What dev and test do not share: examples; also classes; or also domains."""
    split: Split = Split()
    """`official`, or the shares of the rows that are kept from test."""
    shift: Shift = Shift()
    """How the examples are altered."""
    also_shifted: list[Literal["memory", "dev"]] = Field([])
    """What else gets the shift of its inputs: the rows of a `memory`, and the `dev` rows that
    trainings and source statistics read."""
    continual: Continual | None = None
    """Runs the episodes in blocks, through which a method's state lasts."""
    federated: Federation | None = None
    """Deals each episode out to clients."""
    severity: Annotated[float, Field(strict=True)] | None = None
    """The number by which the report orders and groups shifted tasks. Default: the shift's."""
    episodes: Annotated[TestEpisodes | Race, WrapValidator(_count_or_race)] = DEFAULT_EPISODES
    """Test episodes, or a race as `{max: 5000, tolerance: 0.01}`. `carbonbench plan` says how many
    you need. With `split: official` and `shots: all` it is 1: more differ only in their seeds."""
    dev_episodes: Episodes = 0
    """Episodes from the dev split, for `analysis.choose_knobs_on: dev`, portfolios and gates."""
    diagnostic_episodes: Episodes | None = None
    """Episodes from the diagnostic split, for ablations. Default: `episodes`, or 100 in a race,
    if there is that split."""
    weight: Positive = 1.0
    """The task's weight in the overall score."""
    # Empty by now: `expand_task` has made one task of each combination.
    grid: dict[str, Any] = Field({})
    """Keys such as `shift.blur` with lists of values: one task a combination. Default: one task."""

    @model_validator(mode="before")
    @classmethod
    def _simulated_shape(cls, given: Any) -> Any:
        name = given.get("simulator") if isinstance(given, dict) else None
        if name in (None, "softmax"):
            return given
        if name == "logistic":
            return {"ways": 2, **given}
        size = given.get("dimension", Simulation().dimension)
        # Enough queries for their error to be the true risk.
        return {"queries": 2 * size + 1, **given} if type(size) is int and size > 0 else given

    @model_validator(mode="before")
    @classmethod
    def _blocks_skip_small_classes(cls, given: Any) -> Any:
        """A block already leaves out the classes that one of its stages lacks."""
        in_blocks = isinstance(given, dict) and given.get("continual") is not None
        return {"small_classes": "skip", **given} if in_blocks and given.get("dataset") else given

    @model_validator(mode="before")
    @classmethod
    def _fixed_sets(cls, given: Any) -> Any:
        """A fixed test set is asked whole. With a fixed support too, there is nothing to draw."""
        if not isinstance(given, dict):
            return given
        if _part_of(given.get("dataset"), "test"):
            whole = {"ways": "all", "queries": "all"} if type(given.get("shots")) is int else {}
            has_shape = given.keys() & {"ways", "shots", "queries", "variable"}
            given = {"split": "official", **(whole if has_shape else {"shots": "all"}), **given}
        is_official = given.get("split") == "official" or _part_of(given.get("split"), "official")
        return {"episodes": 1, **given} if is_official and given.get("shots") == "all" else given

    @field_validator("family")
    @classmethod
    def _known_family(cls, family: str) -> str:
        if family not in FAMILIES:
            raise ValueError(f"Unknown family '{family}'. {suggest(family, FAMILIES)}")
        return family

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for is_wrong, message in (*self._split_mistakes(), *self._other_mistakes()):
            if is_wrong:
                raise ValueError(message)
        return self

    def _split_mistakes(self) -> list[tuple[Any, str]]:
        split, regime = self.split, self.regime
        has_dev = split.dev or split.official or split.dev_domains or split.dev_classes
        dev_share = 0 if self.source or split.dev_domains or split.dev_classes else split.dev
        return [
            (
                self.dataset and self.dataset.test and not split.official,
                "Shares would mix `dataset.test` with the rest. Remove `split`, or write it as "
                "{official: true, dev: 0.1}.",
            ),
            (
                (self.source or split.dev_domains) and regime != "cross_domain",
                "`source` and `dev_domains` need another regime. Set regime: cross_domain.",
            ),
            (
                self.source and split.dev_domains,
                "Both `source` and `dev_domains` say what dev is. Keep one of them.",
            ),
            (
                split.dev_classes and (regime != "cross_label" or split.official),
                "`dev_classes` needs regime: cross_label, without the official split.",
            ),
            (
                dev_share + split.diagnostic + split.memory > 1 - 1e-9,
                "The split's shares leave nothing for test. Lower dev, diagnostic or memory.",
            ),
            (
                self.dev_episodes and not (has_dev or self.source),
                "There are dev_episodes, but no dev data. Set split.dev above 0.",
            ),
            (
                self.diagnostic_episodes and not split.diagnostic,
                "There are diagnostic_episodes, but no such data. Set split.diagnostic above 0.",
            ),
        ]

    def _other_mistakes(self) -> list[tuple[Any, str]]:
        split, shift, plain = self.split, self.shift, Sampling()
        drifts = shift.time or shift.topic
        return [
            (
                not (self.dataset or self.simulator),
                "The key 'dataset' is missing. Add it, or name a `simulator`.",
            ),
            (
                self.dataset and self.simulator,
                "Both `dataset` and `simulator` say where examples come from. Keep one of them.",
            ),
            (
                self.dataset and FAMILIES[self.family].simulated_only,
                f"Only the simulator has {self.family}. Use `regression`, with one task an output.",
            ),
            *(
                (
                    getattr(self.variable, key, None) and getattr(self, key) != getattr(plain, key),
                    f"`{key}` is both fixed and variable. Keep one of them.",
                )
                for key in ("ways", "shots")
            ),
            (
                self.dataset and self.dataset.unlabelled and (not self.natural or self.federated),
                "A file of unlabelled inputs serves plain hold-outs. Set `shots: all`, or draw "
                "them from the data itself, as in `unlabelled: 10` on the task.",
            ),
            (
                shift.time is not None and not split.later,
                "shift.time draws from later examples. Set them aside with split: {later: 0.5}.",
            ),
            (
                shift.topic is not None and not split.topics,
                "shift.topic draws from other topics. Name them in split: {topics: [...]}.",
            ),
            (
                self.also_shifted and not self.simulator and shift.of_inputs() == Shift(),
                "`also_shifted` passes on a shift of the inputs, such as `typos` or `blur`, and "
                "the task has none. Add one to `shift`, or remove it.",
            ),
            (
                drifts and not isinstance(self.queries, int),
                "A time or topic shift replaces queries one for one. Give `queries` a number.",
            ),
            (
                self.federated
                and self.federated.partition == "domain"
                and (self.stratify or self.natural),
                "Clients by domain need episodes that span domains, with `shots` and `queries` "
                "of their own. Remove `stratify`, and give those as numbers.",
            ),
            (
                self.out_of_scope and (self.continual or self.federated),
                "The threshold of `out_of_scope` is fitted on one whole support, which no block "
                "or client has. Remove it, or the track.",
            ),
            (
                drifts and self.source and self.dev_episodes,
                "A source has no examples set aside for this shift. Use split.dev_domains.",
            ),
        ]

    @property
    def sampling(self) -> Sampling:
        return Sampling(**self.model_dump(include=set(Sampling.model_fields)))

    @property
    def utility_name(self) -> str:
        return self.utility or FAMILIES[self.family].default_utility

    @property
    def race(self) -> Race | None:
        return self.episodes if isinstance(self.episodes, Race) else None

    @property
    def most_episodes(self) -> int:
        """Of the test split."""
        return self.episodes.max if isinstance(self.episodes, Race) else self.episodes

    @property
    def episodes_by_split(self) -> dict[str, int]:
        """The most that a config runs."""
        test, diagnostic = self.most_episodes, self.diagnostic_episodes
        if diagnostic is None and self.split.diagnostic:
            diagnostic = min(test, DEFAULT_EPISODES) if self.race else test
        counts = {"test": test, "dev": self.dev_episodes, "diagnostic": diagnostic}
        return {split: count for split, count in counts.items() if count}

    def shift_on(self, rows: Literal["memory", "dev"]) -> Shift:
        return self.shift.of_inputs().active() if rows in self.also_shifted else Shift()

    def memory_share(self, split: str) -> str:
        """The pool that this split's episodes retrieve from."""
        apart = split == "dev" and self.regime == "cross_domain" and self.split.memory
        return DEV_MEMORY if apart else "memory"
