"""Whether a method, and its backbone, can serve a task. No model is loaded to find out."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from carbonbench.backbones import registry as backbones
from carbonbench.backbones.kinds import FITTED, KINDS
from carbonbench.backbones.spec import BackboneSpec
from carbonbench.core.errors import UserError, listed, suggest
from carbonbench.episodes.simulator_settings import MODELS
from carbonbench.families.base import FEATURES, PROMPTING, Family
from carbonbench.families.registry import FAMILIES
from carbonbench.methods.base import Method
from carbonbench.methods.common.linear import LinearMethod
from carbonbench.methods.score_jobs import ScoreJob, inspect_score
from carbonbench.methods.simpleshot import SimpleShot
from carbonbench.study.planned_task import PlannedTask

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
_FOR_TRACK = {
    "federated": "an ordinary method, which runs on each client, or one such as `shared_means`",
    "independent": "a task of the method's own track",
    "continual": "a method with `update`, such as `reset`, `running_means` or `replay`",
}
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

    def check_method(self) -> None:
        for need in set(self.method.needs) - _EVERY_NEED:
            cause = f"{self.method.__name__} needs '{need}', which no backbone offers."
            raise UserError(cause, suggest(need, _EVERY_NEED))
        if FEATURES in self.method.needs and FEATURES not in self.family.capabilities:
            raise self.refusal(f"frozen features cannot do {self.task.family}", "`icl` or `lora`")
        if self.method.needs_classes and not self.family.has_classes:
            instead = "`ridge`" if self.family.head else "`icl`"
            raise self.refusal(f"it picks a class, and {self.task.family} has none", instead)
        if "hidden" in self.method.needs and not self._own_model:
            raise self.refusal("it adapts a simulator's model, and this has none", "`lora`")
        if self.method.needs and not self.default_backbone():
            readers = [kind for kind in KINDS.values() if kind.modality == self.task.modality]
            offered = {name for kind in readers for name in kind.capabilities}
            wanted = self._capabilities(offered)
            needs = " with ".join(sorted(wanted - offered or wanted))
            reason = f"no backbone that reads {_inputs(self.task.modality)} offers {needs}"
            raise self.refusal(reason, "another method")

    def check_knobs(self, knobs: Mapping[str, Any]) -> None:
        if (track := self.task.draws["test"].track) not in self.method.tracks(knobs):
            raise self.refusal(f"it does not support the {track} track", _FOR_TRACK[track])
        whole_texts = self.task.modality == "text" and not self.family.per_word
        if issubclass(self.method, LinearMethod) and knobs.get("pairs") and not whole_texts:
            raise self.refusal("`pairs` is for pairs of texts with one target", "pairs: false")
        if obstacle := self.method.obstacle(knobs, self.family):
            raise self.refusal(*obstacle)
        if self.task.pool.simulation and not knobs.get("memory"):
            asked, offered = knobs.get("retrieved"), self.task.further
            if isinstance(asked, int) and asked > offered:
                reason = f"it retrieves {asked} further draws, and the task offers {offered}"
                raise self.refusal(reason, f"`further: {asked}` on the task")

    def default_backbone(self) -> str | None:
        for kind, name in ({model: model for model in self._own_model} | DEFAULT_BACKBONES).items():
            if not self._obstacle(name, [KINDS[kind].modality], KINDS[kind].capabilities):
                return name
        return None

    def check_backbone(self, spec: BackboneSpec | None, knobs: Mapping[str, Any]) -> None:
        if spec is None:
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

    def check_centre(self, knobs: Mapping[str, Any], spec: BackboneSpec | None) -> None:
        on_dev = issubclass(self.method, LinearMethod) and knobs.get("centre") == "dev"
        if on_dev and spec and spec.kind in FITTED:
            reason = f"{spec.name}'s features differ in each episode, so dev has no mean of them"
            raise self.refusal(reason, "`centre: support`")

    def check_score(self, knobs: Mapping[str, Any], spec: BackboneSpec | None) -> None:
        if not issubclass(self.method, ScoreJob):
            return
        name, score = knobs["score"], inspect_score(knobs["score"]).value
        sampling = self.task.draws["test"].sampling
        # A hold-out's few rare classes leave a score its meaning.
        shots = max(sampling.shot_range) if sampling.natural else min(sampling.shot_range)
        if shots < score.least_shots:
            reason = f"`{name}` needs {score.least_shots} shots, and an episode may have {shots}"
            raise self.refusal(reason, "more shots or another score")
        if score.needs_fixed_features and spec and spec.kind in FITTED:
            reason = f"{spec.name}'s features differ in each episode, and `{name}` compares them"
            raise self.refusal(reason, f"{FITTED[spec.kind]} or another score")

    def versions(self, spec: BackboneSpec, knobs: Mapping[str, Any]) -> dict[str, int]:
        """Of the capabilities that the method declares, as this task uses them."""
        used = self._capabilities(spec.capabilities, self.method.needs_with(knobs))
        return {name: spec.capabilities[name] for name in sorted(used)}

    def params_vary(self, spec: BackboneSpec | None) -> bool:
        """Whether episodes of one shape can train different numbers of parameters."""
        if self.task.draws["test"].federated:
            return True  # the clients' shares differ in shape
        if spec and "trainable" in self.method.needs and is_prompted(spec.capabilities):
            return self.task.family == "decision"  # a log with no reward trains none
        # Its features are the n-grams of each support. Class means train nothing.
        fits = issubclass(self.method, LinearMethod) and self.method is not SimpleShot
        return fits and spec is not None and spec.kind == "tfidf"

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
