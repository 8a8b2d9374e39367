"""What all tuning methods share. Each adds only what it trains."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import Field

from carbonbench.backbones.capabilities import CanTrain, Tuned
from carbonbench.backbones.tuning.training import Regulariser, TuningPlan
from carbonbench.core.settings import Count, Positive, PositiveCount, Settings
from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.episodes.dev import Dev
from carbonbench.families.base import PROMPTING, Family
from carbonbench.methods.base import DevUse, KnobValues, Obstacle, Situation
from carbonbench.methods.common.losses import (
    ClassWeightKnobs,
    RegulariserKnobs,
    Weights,
    is_balanced,
    loss_obstacle,
    regulariser_of,
    weight_of,
)
from carbonbench.methods.common.meta import MetaTrain
from carbonbench.methods.common.own_arithmetic import replaced_steps
from carbonbench.methods.common.prompting import FormatName, PromptingMethod, TemplateName
from carbonbench.runtime.predict import Embeds, Head, Term

if TYPE_CHECKING:
    from peft import PeftConfig
    from torch.nn import Module

RATE = 1e-4  # on a kind of backbone for which a method gives none


class StepKnobs(Settings):
    steps: Count = 8
    """Adam updates, each on the whole support."""
    lr: Positive | None = None
    """The rate, which is constant. Default: by method and backbone."""
    stop_loss: Positive | None = None
    """Stops after the first step whose loss is at most this."""
    patience: PositiveCount | None = None
    """Stops once the loss has stalled for this many steps. To stall is to stay within 1% of the
    best loss before."""


class StartKnobs(MetaTrain):
    episodes: Annotated[PositiveCount, Field(le=10_000_000)] = 200
    """Dev episodes, each one update."""
    lr: Positive | None = None
    """The rate of those updates. Default: by method and backbone."""


class InnerKnobs(ClassWeightKnobs, RegulariserKnobs, StepKnobs):
    """All that only an episode's own steps read."""

    unlabelled_batch: PositiveCount = 16
    """The inputs that a step's regulariser reads."""


class TuningKnobs(InnerKnobs):
    start: Literal["zero", "pretrained", "meta"] = "zero"
    """The weights that an episode begins from: the model's own, or ones trained or meta-learned on
    dev. `pretrained` minimises the loss of dev episodes' queries, and `meta` is first-order
    MAML."""
    meta_train: StartKnobs = StartKnobs()
    """How the last two are learned."""
    template: TemplateName = None
    """For a language model, as for `icl`. Default: the family's."""
    format: FormatName = "auto"
    """For a language model, as for `icl`."""
    max_tokens: PositiveCount | None = None
    """For a language model, the longest reply. Default: the family's."""


class Rates(NamedTuple):
    """A method's default rate for each kind of backbone. benchmarks/tuning_rates.py finds them."""

    text_encoder: float = RATE
    causal_lm: float = RATE
    seq2seq_lm: float = RATE
    conv4: float = RATE
    image_encoder: float = RATE
    pretrained_convolutional: float = RATE
    audio_encoder: float = RATE


class TuningMethod(PromptingMethod[CanTrain]):
    """Trains part of the backbone on the support, through a head or through its answers' tokens.

    A subclass gives `peft_config`, or replaces `inject`.
    """

    version = 1
    needs = ("trainable",)
    tunes = True
    main_knob = "steps"
    rates: ClassVar[Rates] = Rates()
    regulariser_weights: ClassVar[Weights] = Weights(
        entropy=0.01, consistency=0.01, squared_output=1.0
    )
    # The knobs that a subclass adds, and that learning a start does not read.
    unread_on_dev: ClassVar[tuple[str, ...]] = ()

    class Knobs(TuningKnobs):
        pass

    def peft_config(self, layers: list[str]) -> "PeftConfig":
        """`layers` names the linear layers of the model's blocks, or their convolutions."""
        raise NotImplementedError(f"{type(self).__name__} needs `peft_config` or `inject`.")

    def inject(self, model: "Module") -> None:
        """Adds or unfreezes the parameters to train. They are restored before each episode."""
        from carbonbench.backbones.tuning.adapter_sites import block_layers

        if layers := block_layers(model):
            add_peft_adapter(self.peft_config(layers), model)

    def initialise(self, model: "Module") -> None:
        """Draws an episode's random starting weights. Torch is seeded already."""

    def default_rate(self) -> float:
        """Where the study gives no `lr`. A joined backbone gets the lower of its parts' rates."""
        return min(getattr(self.rates, kind, RATE) for kind in self.backbone.rate_kinds())

    @classmethod
    def uses_unlabelled(cls, knobs: Any) -> bool:
        return bool(regulariser_of(knobs))

    @classmethod
    def obstacle(cls, knobs: KnobValues, family: Family) -> Obstacle:
        return loss_obstacle(cls, knobs, family)

    @classmethod
    def misfit(cls, knobs: KnobValues, situation: Situation) -> Obstacle:
        writes = situation.prompted and situation.family.capabilities[PROMPTING] != "score"
        if writes and knobs["regulariser"] != "none":
            reason = "reads the scores of given answers, and here the model writes its own"
            return f"a regulariser {reason}", "`regulariser: none`"
        return super().misfit(knobs, situation)

    @classmethod
    def dev_use(cls, knobs: Any) -> DevUse | None:
        if knobs.start == "zero":
            return None
        unread = InnerKnobs.model_fields if knobs.start == "pretrained" else ()
        return knobs.meta_train.use(ignores=("max_tokens", *unread, *cls.unread_on_dev))

    def setup(self) -> None:
        super().setup()
        self.tuner = self.backbone.trainable(self.inject)

    def prepare(self, dev: Dev) -> Any:
        """A `meta` start is good after tuning, and a `pretrained` one before it."""
        from carbonbench.backbones.tuning.outer_loop import learn_start

        self.tuner.draw(self.initialise, dev.seed)
        inner = self._training(dev.seed)
        if self.knobs.start == "pretrained":
            inner = replace(inner, rates=[])
        rate = self.knobs.meta_train.lr or self.default_rate()
        return {"start": learn_start(self.tuner, dev, self.context.family, inner, rate)}

    def load_artefact(self, artefact: Any) -> None:
        self.tuner.start_from(artefact["start"])

    def adapt(self, support: Support, seed: int) -> Any:
        return self._tuned(support, seed, self._training(seed)), support

    def evaluate(self, queries: Queries, state: Any, seed: int) -> Predictions:
        tuned, support = state
        rows, artefacts = self.tuner.outputs(tuned.state, queries.inputs)
        artefacts |= {"lr": self._rate(), "losses": tuned.losses}
        return self.context.family.predict(rows, support, queries, artefacts)

    def explicit(self, state: Any, encoder: Embeds) -> Head | None:
        """Over the tuned encoder. A language model has no head."""
        head = getattr(state[0].state, "head", None)
        if head is None or replaced_steps(type(self)):
            return None
        weights, biases = (part.detach().cpu().numpy() for part in head.linear())
        return Head([Term(encoder, weights)], biases)

    def _tuned(self, support: Support, seed: int, training: TuningPlan) -> Tuned:
        if self.knobs.start == "zero":
            self.tuner.draw(self.initialise, seed)
        return self.tuner.fit(support, self.context.family, training)

    def _rate(self) -> float:
        return self.knobs.lr or self.default_rate()

    def _training(self, seed: int = 0) -> TuningPlan:
        knobs, rates = self.knobs, [self._rate()] * self.knobs.steps
        plain = TuningPlan(
            rates,
            self.template,
            knobs.max_tokens,
            knobs.stop_loss,
            knobs.patience,
            balanced=is_balanced(knobs),
        )
        if not (name := regulariser_of(knobs)):
            return plain
        weight = weight_of(knobs, self.regulariser_weights)
        return replace(plain, regulariser=Regulariser(name, weight, knobs.unlabelled_batch, seed))


def add_peft_adapter(config: "PeftConfig", model: "Module") -> None:
    from peft import inject_adapter_in_model

    with warnings.catch_warnings():
        # Peft sees for itself that GPT-2's weights are transposed.
        warnings.filterwarnings("ignore", "fan_in_fan_out")
        inject_adapter_in_model(config, model)
