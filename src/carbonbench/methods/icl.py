"""In-context learning (Brown et al., 2020): the answer that is likeliest after demonstrations."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, StrictBool, field_validator, model_validator

from carbonbench.backbones.capabilities import CanPromptLocally
from carbonbench.core.errors import listed, suggest
from carbonbench.core.settings import PositiveCount
from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.families.base import PROMPTING, Family
from carbonbench.families.prompts import Prompt
from carbonbench.methods.base import DRAWN_ORDERS, KnobValues, Obstacle, Situation
from carbonbench.methods.common.demonstrations import (
    DEFAULT_ORDER,
    SELECTIONS,
    Demonstrations,
    check_order,
)
from carbonbench.methods.common.prompting import FormatName, PromptingMethod, TemplateName
from carbonbench.methods.common.retrieving import RetrievingMethod, waits_for_queries
from carbonbench.methods.common.voters import (
    ContextualVoter,
    Voter,
    elected,
    fit_temperature,
    folds,
    pooled,
)
from carbonbench.retrieval.retrieved import Retrieved
from carbonbench.retrieval.settings import Request

MAX_VOTES = 100  # each holds a prefix cache of its own
# What the first voter's prefix depends on, where nothing is retrieved or generated.
PREFIX_KNOBS = ("demos", "selection", "order", "template", "format")
Ready = tuple[list[Voter], Support, dict[str, float]]  # the last is for the artefacts


class IclKnobs(Request):
    demos: int | str = "all"
    """How many support examples are shown, or `all`."""
    selection: str = "balanced"
    """Which ones: `balanced` or `random`. A higher `demos` adds to the examples of a lower one."""
    order: str = DEFAULT_ORDER
    """`interleaved`, `random`, `canonical` or `reversed`; with a memory, also `similarity` or
    `diversity`. `interleaved` is random rounds of one example a class, and `canonical` goes class
    by class. It never changes which examples are shown."""
    votes: Annotated[PositiveCount, Field(le=MAX_VOTES)] = 1
    """How many orders are asked. Each costs a whole prompt. Their probabilities are averaged, and
    of written answers the commonest wins."""
    template: TemplateName = None
    """`arrow`, `fields`, `instructed` or `label_only` for classes; `labels`, `entities`, `question`
    and `rating` for the other families; or a `.toml` file. Only the default for classification was
    tuned. Default: the family's."""
    format: FormatName = "auto"
    """A chat's turns, or plain text. `auto` is `chat` for a model trained on its template."""
    decoding: Literal["auto", "score", "generate"] = "auto"
    """`auto` scores where the family has a fixed list of answers. In regression those are up to 12
    round numbers, and the prediction is their expected value."""
    max_tokens: PositiveCount | None = None
    """The longest reply. Default: the family's."""
    calibration: Literal["none", "contextual", "temperature"] = "none"
    """How the scores are corrected. `contextual` divides by the probabilities for an empty input.
    `temperature` is fitted on the support, for about four more prompts. It changes no prediction,
    so it shows only under `brier`, and is too high with one demonstration a class."""
    prefix_cache: StrictBool = True
    """Runs the demonstrations once, and not for each query."""

    @field_validator("demos", mode="before")
    @classmethod
    def _is_a_count(cls, demos: Any) -> Any:
        if demos != "all" and (type(demos) is not int or demos < 0):
            raise ValueError(f"{demos!r} is not a count. Give 0 or more, or `all`.")
        return demos

    @field_validator("selection")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in SELECTIONS:
            raise ValueError(f"There is no selection '{name}'. {suggest(name, SELECTIONS)}")
        return name

    @field_validator("calibration", mode="before")
    @classmethod
    def _null_is_none(cls, calibration: Any) -> Any:
        return "none" if calibration is None else calibration

    @model_validator(mode="after")
    def _make_sense_together(self) -> Self:
        check_order(self.order, self)
        if self.votes > 1 and self.order not in DRAWN_ORDERS:
            raise ValueError(
                f"`votes: {self.votes}` needs several orders, and `order: {self.order}` is one. "
                f"Use `votes: 1`, or an order that is drawn: {listed(DRAWN_ORDERS)}."
            )
        if self.votes > 1 and self.demos in (0, 1) and not self.retrieved:
            raise ValueError(
                f"`votes: {self.votes}` needs several orders, and `demos: {self.demos}` has one. "
                "Use `votes: 1` with it. `grid` may be a list of maps."
            )
        if self.decoding == "generate" and self.calibration != "none":
            raise ValueError(
                f"`calibration: {self.calibration}` adjusts scores, and `decoding: generate` gives "
                "none. Use `decoding: score` or `calibration: none`."
            )
        if self.decoding == "score" and self.max_tokens:
            raise ValueError(
                "`max_tokens` limits a reply, and `decoding: score` writes none. Leave it out."
            )
        return self


class Icl(RetrievingMethod[CanPromptLocally], PromptingMethod[CanPromptLocally]):
    """On a hosted model, `misfit` refuses the knobs that call more than `CanPrompt` has."""

    version = 1
    needs = (PROMPTING,)
    zero_shot = True
    main_knob = "demos"
    parts: ClassVar = {"votes": 1, "calibration": "none"}
    shows_other_classes = True
    _found = Retrieved()  # in this episode

    class Knobs(IclKnobs):
        pass

    @classmethod
    def obstacle(cls, knobs: KnobValues, family: Family) -> Obstacle:
        calibration = f"`calibration: {knobs['calibration']}`"
        if family.capabilities[PROMPTING] == "generate":
            reason = "needs a fixed list of answers to score, and this task's are written freely"
            if knobs["decoding"] == "score":
                return f"`decoding: score` {reason}", "`decoding: auto`"
            if knobs["calibration"] != "none":
                return f"{calibration} {reason}", "`calibration: none`"
        if knobs["calibration"] == "temperature" and "brier" not in family.utilities:
            reason = "is fitted to true classes, which only classification has"
            return f"{calibration} {reason}", "`calibration: none` or `contextual`"
        return None

    @classmethod
    def misfit(cls, knobs: KnobValues, situation: Situation) -> Obstacle:
        if situation.sampling.shots == 0 and knobs["calibration"] == "temperature":
            return "`calibration: temperature` is fitted to shots", "`calibration: contextual`"
        if situation.hosted:
            reason = f"needs scores of given labels, and '{situation.hosted}' only writes replies"
            if (name := knobs["calibration"]) != "none":
                return f"`calibration: {name}` {reason}", "`calibration: none` or a local model"
            if knobs["decoding"] == "score":
                return f"`decoding: score` {reason}", "`decoding: auto`"
        return super().misfit(knobs, situation)

    @classmethod
    def defaults_in(cls, situation: Situation) -> KnobValues:
        found = super().defaults_in(situation)
        return {**found, "decoding": "generate"} if situation.hosted else found

    @classmethod
    def needs_with(cls, knobs: KnobValues) -> tuple[str, ...]:
        return ("generate",) if knobs["decoding"] == "generate" else cls.needs

    @classmethod
    def first_pass(cls, knobs: KnobValues) -> Mapping[str, KnobValues] | None:
        differs = knobs["decoding"] == "generate" or knobs["max_tokens"] or knobs.get("retrieved")
        if differs or not (knobs["prefix_cache"] and knobs["demos"]):
            return None
        return {PROMPTING: {name: knobs[name] for name in PREFIX_KNOBS}}

    def adapt(self, support: Support, seed: int) -> Support | Ready:
        return support if waits_for_queries(self.knobs) else self._primed(support, seed)

    def _primed(self, support: Support, seed: int, queries: Queries | None = None) -> Ready:
        knobs, family = self.knobs, self.context.family
        self._found = found = self.retrieve(support, seed, queries)
        generate = knobs.decoding == "generate"
        showing = Demonstrations(
            family, self.template, support, seed, found, knobs.max_tokens, generate
        )
        chosen = showing.select(knobs.selection, knobs.demos)
        arranged = showing.arrange(chosen, self.backbone.room, knobs.order, knobs.votes)
        voters = [self._voter(order, prompt) for order, prompt in arranged]
        own = sum(index < len(support.inputs) for index in chosen)
        missing = 0 if knobs.demos == "all" else int(knobs.demos) - own
        record: dict[str, float] = {"missing_demonstrations": missing}
        if knobs.calibration == "temperature":
            record["temperature"] = self._temperature(showing, voters)
        return voters, support, record

    def evaluate(self, queries: Queries, state: Any, seed: int) -> Predictions:
        if waits_for_queries(self.knobs):
            state = self._primed(state, seed, queries)
        (voters, support, record), family = state, self.context.family
        ballots = [voter.answer(queries.inputs) for voter in voters]
        if "candidates" in ballots[0].artefacts:
            scores, artefacts = pooled(ballots)
            scores = [[score / record.get("temperature", 1) for score in row] for row in scores]
            predictions = family.predict(scores, support, queries, artefacts)
        else:
            predictions = elected(ballots, family, support, queries)
        predictions = self._found.noted_in(predictions)
        return replace(predictions, artefacts=record | (predictions.artefacts or {}))

    def _temperature(self, showing: Demonstrations, voters: list[Voter]) -> float:
        """Each support example is scored as a query would be, by prompts that do not show it."""
        scores: list[list[float]] = []
        truth: list[int] = []
        support, bare = showing.support, showing.prompt([])

        def hold_out(examples: list[int], judges: list[Voter]) -> None:
            if examples := [at for at in examples if self.backbone.fits(bare, support.inputs[at])]:
                texts = [support.inputs[at] for at in examples]
                scores.extend(pooled([judge.answer(texts) for judge in judges]).outputs)
                truth.extend(support.labels[at] for at in examples)

        shown = [at for at in voters[0].order if at < len(support.inputs)]
        hold_out([at for at in range(len(support.inputs)) if at not in shown], voters)
        for fold in folds(shown, self.context.family.groups(support)):
            others = ([at for at in voter.order if at not in fold] for voter in voters)
            hold_out(fold, [self._voter(order, showing.prompt(order)) for order in others])
        return fit_temperature(scores, truth)

    def _voter(self, order: list[int], prompt: Prompt) -> Voter:
        kind = ContextualVoter if self.knobs.calibration == "contextual" else Voter
        return kind(self.backbone, prompt, order, self.knobs.prefix_cache)
