"""In-context learning (Brown et al., 2020): the answer that is likeliest after demonstrations."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.families.base import PROMPTING, Family
from carbonbench.families.prompts import Prompt
from carbonbench.methods.base import KnobValues, Obstacle, Situation
from carbonbench.methods.common.calibration import fit_temperature, folds
from carbonbench.methods.common.demonstrations import SELECTIONS, draw_orders
from carbonbench.methods.common.icl_knobs import PREFIX_KNOBS, IclKnobs, family_obstacle
from carbonbench.methods.common.prompting import PromptingMethod
from carbonbench.methods.common.retrieving import RetrievingMethod, waits_for_queries
from carbonbench.methods.common.voters import ContextualVoter, Voter, elected, pooled
from carbonbench.retrieval.retrieved import Retrieved


class Icl(RetrievingMethod, PromptingMethod):
    version = 1
    needs = (PROMPTING,)
    main_knob = "demos"
    parts: ClassVar[Mapping[str, Any]] = {"votes": 1, "calibration": "none"}
    Knobs = IclKnobs
    shows_other_classes = True
    _found = Retrieved()  # in this episode

    @classmethod
    def obstacle(cls, knobs: Mapping[str, Any], family: Family) -> tuple[str, str] | None:
        return family_obstacle(knobs, family)

    @classmethod
    def misfit(cls, knobs: KnobValues, situation: Situation) -> Obstacle:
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
    def needs_with(cls, knobs: Mapping[str, Any]) -> tuple[str, ...]:
        return ("generate",) if knobs["decoding"] == "generate" else cls.needs

    @classmethod
    def first_pass(cls, knobs: Mapping[str, Any]) -> Mapping[str, Any] | None:
        differs = knobs["decoding"] == "generate" or knobs["max_tokens"] or knobs.get("retrieved")
        if differs or not (knobs["prefix_cache"] and knobs["demos"]):
            return None
        return {PROMPTING: {name: knobs[name] for name in PREFIX_KNOBS}}

    def adapt(self, support: Support, seed: int) -> Any:
        return support if waits_for_queries(self.knobs) else self._primed(support, seed)

    def _primed(self, support: Support, seed: int, queries: Queries | None = None) -> Any:
        knobs, family = self.knobs, self.context.family
        self._found = found = self.retrieve(support, seed, queries)
        ranked = SELECTIONS[knobs.selection](family, support, seed)
        chosen = ranked if knobs.demos == "all" else ranked[: knobs.demos]
        missing = 0 if knobs.demos == "all" else knobs.demos - len(chosen)
        chosen = chosen + found.demonstrations(family, support, seed)
        # What cannot fit goes before ordering, so that every order shows the same examples.
        shown = chosen[: self.backbone.room(self._prompt(support, chosen))]
        groups = family.groups(found.after(support))
        orders = draw_orders(knobs.order, knobs.votes, shown, groups, seed, found)
        voters = [self._voter(support, order, len(chosen) - len(shown)) for order in orders]
        record: dict[str, float] = {"missing_demonstrations": missing}
        if knobs.calibration == "temperature":
            record["temperature"] = self._temperature(support, voters)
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

    def _temperature(self, support: Support, voters: list[Voter]) -> float:
        """Each support example is scored as a query would be, by prompts that do not show it."""
        scores: list[list[float]] = []
        truth: list[int] = []
        bare = self._prompt(support, [])

        def hold_out(examples: list[int], judges: list[Voter]) -> None:
            if examples := [at for at in examples if self.backbone.fits(bare, support.inputs[at])]:
                texts = [support.inputs[at] for at in examples]
                scores.extend(pooled([judge.answer(texts) for judge in judges]).outputs)
                truth.extend(support.labels[at] for at in examples)

        shown = [at for at in voters[0].order if at < len(support.inputs)]
        hold_out([at for at in range(len(support.inputs)) if at not in shown], voters)
        for fold in folds(shown, self.context.family.groups(support)):
            others = ([at for at in voter.order if at not in fold] for voter in voters)
            hold_out(fold, [self._voter(support, order) for order in others])
        return fit_temperature(scores, truth)

    def _voter(self, support: Support, order: list[int], left_out: int = 0) -> Voter:
        kind = ContextualVoter if self.knobs.calibration == "contextual" else Voter
        prompt = replace(self._prompt(support, order), left_out=left_out)
        return kind(self.backbone, prompt, order, self.knobs.prefix_cache)

    def _prompt(self, support: Support, shown: list[int]) -> Prompt:
        generate = self.knobs.decoding == "generate"
        prompt = self._found.prompt(self.context.family, self.template, support, shown, generate)
        return replace(prompt, max_tokens=self.knobs.max_tokens or prompt.max_tokens)
