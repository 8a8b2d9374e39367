"""Whether a method, and its backbone, can serve a task. No model is loaded to find out."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from carbonbench.backbones import registry as backbones
from carbonbench.backbones.kinds import KINDS
from carbonbench.backbones.spec import BackboneSpec
from carbonbench.core.errors import UserError, listed, suggest
from carbonbench.core.simulator_settings import MODELS
from carbonbench.families.base import FEATURES, PROMPTING, Family
from carbonbench.families.registry import FAMILIES
from carbonbench.methods import suggestions
from carbonbench.methods.base import Method, Situation
from carbonbench.methods.common.members import Composite
from carbonbench.study.plan import PlannedTask

ENCODER, IMAGE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2", "facebook/dinov2-small"
# By kind. Where a study names no backbone, a method gets the first that serves the task.
DEFAULT_BACKBONES = {
    "text_encoder": ENCODER,
    "causal_lm": "HuggingFaceTB/SmolLM2-135M",
    "image_encoder": IMAGE_ENCODER,
    "audio_encoder": "openai/whisper-tiny",
    "joined": f"{IMAGE_ENCODER} + {ENCODER}",
    "identity": "identity",
}
_INPUTS = {"image": "images", "image_text": "images with text", "features": "numeric features"}
_LEAVE_OUT = "give this entry `tasks: [...]` with only the tasks that it is for."
_EVERY_NEED = {FEATURES, PROMPTING}.union(*(kind.capabilities for kind in KINDS.values()))


@dataclass(frozen=True)
class Pairing:
    """A method entry on a task, each with the name that the study gives it."""

    name: str
    method: type[Method]
    task_name: str
    task: PlannedTask

    @property
    def family(self) -> Family:
        return FAMILIES[self.task.family]

    @property
    def _own_model(self) -> list[str]:
        """The backbone that comes with the task, if it is simulated."""
        return [self.task.pool.simulation.frozen_model] if self.task.pool.simulation else []

    def situation(
        self, backbone: BackboneSpec | None, members: Sequence[BackboneSpec | None] = ()
    ) -> Situation:
        sampling, theirs = self.task.draws["test"].sampling, list(map(self.situation, members))
        return Situation(self.family, self.task.modality, sampling, backbone, theirs)

    def check_method(self) -> None:
        for need in set(self.method.needs) - _EVERY_NEED:
            cause = f"{self.method.__name__} needs '{need}', which no backbone offers."
            raise UserError(cause, suggest(need, _EVERY_NEED))
        if FEATURES in self.method.needs and FEATURES not in self.family.capabilities:
            reason = f"frozen features cannot do {self.task.family}"
            raise self.refusal(reason, suggestions.WITHOUT_FROZEN_FEATURES)
        if self.method.needs_classes and not self.family.has_classes:
            instead = suggestions.FOR_NUMBERS if self.family.head else suggestions.FOR_TEXT
            raise self.refusal(f"it picks a class, and {self.task.family} has none", instead)
        if self.task.draws["test"].sampling.shots == 0 and not self.method.zero_shot:
            reason = "there are no shots, and it does not set `zero_shot`"
            raise self.refusal(reason, suggestions.WITHOUT_SHOTS)
        if "hidden" in self.method.needs and not self._own_model:
            reason = "it adapts a simulator's model, and this has none"
            raise self.refusal(reason, suggestions.FOR_TUNING)
        if self.method.needs and not self.default_backbone():
            readers = [kind for kind in KINDS.values() if kind.modality == self.task.modality]
            offered = {name for kind in readers for name in kind.capabilities}
            wanted = self._capabilities(offered)
            needs = " with ".join(sorted(wanted - offered or wanted))
            reason = f"no backbone that reads {_inputs(self.task.modality)} offers {needs}"
            raise self.refusal(reason, "another method")

    def check_knobs(self, knobs: Mapping[str, Any]) -> None:
        if (track := self.task.draws["test"].track) not in self.method.tracks(knobs):
            raise self.refusal(
                f"it does not support the {track} track", suggestions.FOR_TRACK[track]
            )
        self.check_fit(None, knobs)
        if self.task.pool.simulation and not knobs.get("memory"):
            asked, offered = knobs.get("retrieved"), self.task.further
            if isinstance(asked, int) and asked > offered:
                reason = f"it retrieves {asked} further draws, and the task offers {offered}"
                raise self.refusal(reason, f"`further: {asked}` on the task")

    def check_fit(
        self,
        spec: BackboneSpec | None,
        knobs: Mapping[str, Any],
        members: Sequence[BackboneSpec | None] = (),
    ) -> None:
        if misfit := self.method.misfit(knobs, self.situation(spec, members)):
            raise self.refusal(*misfit)

    def default_backbone(self) -> str | None:
        for kind, name in ({model: model for model in self._own_model} | DEFAULT_BACKBONES).items():
            if not self._obstacle(name, [KINDS[kind].modality], KINDS[kind].capabilities):
                return name
        return None

    def check_backbone(self, spec: BackboneSpec | None, knobs: Mapping[str, Any]) -> None:
        if issubclass(self.method, Composite):
            if spec:
                cause = f"'{self.name}' runs the backbones of the entries that it lists."
                raise UserError(cause, "Give those a `backbone`, and remove this one.")
        elif spec is None:
            if self.task.rotation and not self.method.model_free:
                reason = "the shift `rotate` acts inside a backbone, and it has none"
                raise self.refusal(reason, "a `backbone`")
        elif obstacle := self._obstacle(
            spec.name, spec.modalities, spec.capabilities, self.method.needs_with(knobs)
        ):
            example = self.default_backbone()
            instead = f"a backbone such as {example}" if example else "another backbone"
            raise self.refusal(obstacle, instead)
        elif rotation := self.task.rotation:
            backbones.check_rotation(spec, rotation.rank, rotation.layer)

    def check_runtime(self, spec: BackboneSpec, knobs: Mapping[str, Any], runtime: str) -> None:
        """Of a backbone whose torch form has passed `check_backbone`."""
        if self.task.rotation:
            reason = f"the shift `rotate` acts inside a torch model, and the runtime is {runtime}"
            raise self.refusal(reason, "`runtime: torch`")
        if missing := self.calls(spec, knobs) - set(spec.capabilities):
            raise UserError(
                f"`runtime: {runtime}` is for frozen encoders, and '{self.name}' needs "
                f"{listed(sorted(missing))}.",
                "Remove `runtime`. `carbonbench export --runtime` converts a tuned encoder.",
            )

    def check_unlabelled(self, knobs: object) -> None:
        dataset, sampling = self.task.pool.dataset, self.task.draws["test"].sampling
        offered = sampling.unlabelled or (dataset and dataset.unlabelled)
        if self.method.uses_unlabelled(knobs) and not offered:
            reason = "it reads unlabelled inputs, and the task offers none"
            raise self.refusal(reason, "`unlabelled: 10` on the task")

    def versions(self, spec: BackboneSpec, knobs: Mapping[str, Any]) -> dict[str, int]:
        """Of the capabilities that the method declares, as this task uses them."""
        return {name: spec.capabilities[name] for name in sorted(self.calls(spec, knobs))}

    def calls(self, spec: BackboneSpec, knobs: Mapping[str, Any]) -> set[str]:
        return self._capabilities(spec.capabilities, self.method.needs_with(knobs))

    def params_vary(self, spec: BackboneSpec | None) -> bool:
        """Whether episodes of one shape can train different numbers of parameters."""
        if self.task.draws["test"].federated:
            return True  # the clients' shares differ in shape
        return self.method.params_vary(self.situation(spec))

    def _capabilities(self, offered: Collection[str], declared: Collection[str] = ()) -> set[str]:
        needs = set(declared or self.method.needs)
        if "trainable" in needs:
            # A language model is tuned through a prompt, and an encoder through a head.
            needs.add(PROMPTING if is_prompted(offered) else FEATURES)
        if self.task.rotation:
            needs.add("rotate")
        return {self.family.capabilities.get(need, need) for need in needs}

    def _obstacle(
        self,
        name: str,
        modalities: list[str],
        offered: Collection[str],
        needs: Collection[str] = (),
    ) -> str | None:
        if name in MODELS and name not in self._own_model:
            return f"'{name}' is the model of another kind of task"
        if self.task.modality not in modalities:
            reads, has = listed(map(_inputs, modalities)), _inputs(self.task.modality)
            return f"'{name}' reads {reads}, and the task has {has}"
        missing = self._capabilities(offered, needs) - set(offered)
        if FEATURES in missing:
            return f"'{name}' is not a language model, which {self.task.family} needs"
        if missing == {"rotate"}:
            return f"'{name}' has no hidden layer for the task's shift `rotate` to turn"
        if missing:
            return (
                f"it needs a backbone that offers {listed(sorted(missing))}, but '{name}' "
                f"offers only {listed(offered)}"
            )
        return None

    def refusal(self, reason: str, instead: str) -> UserError:
        return UserError(
            f"'{self.name}' cannot serve the task '{self.task_name}': {reason}.",
            f"Use {instead}, or {_LEAVE_OUT}",
        )


def is_prompted(capabilities: Collection[str]) -> bool:
    return "generate" in capabilities


def _inputs(modality: str) -> str:
    return _INPUTS.get(modality, modality)
