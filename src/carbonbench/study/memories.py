"""From a config that retrieves to its memory, and the job that builds that memory's index."""

from collections.abc import Callable

from carbonbench.backbones.kinds import FITTED, KINDS
from carbonbench.backbones.spec import BackboneSpec
from carbonbench.core.config_file import ConfigFile
from carbonbench.core.errors import UserError, listed, located, suggest
from carbonbench.metering.profile import ProfileResolver
from carbonbench.methods.common.indexing import Indexing, Storing
from carbonbench.methods.common.knobs import build_knobs
from carbonbench.methods.common.retrieving import RetrievingMethod, own_selector
from carbonbench.methods.registry import LoadedMethod
from carbonbench.retrieval.settings import VERSION, MemorySettings, Request
from carbonbench.study.data_checks import DataChecker, MemoryFacts
from carbonbench.study.settings import Study
from carbonbench.study.specs import MemorySpec, Setup, Training
from carbonbench.study.suitability import DEFAULT_BACKBONES, Pairing, is_prompted

KNOB = "memory"
_MORE_ROWS = "Set the task's `split: {memory: 0.3}`"


class Memories:
    def __init__(
        self,
        study: Study,
        file: ConfigFile,
        checker: DataChecker,
        profiles: ProfileResolver,
        backbone: Callable[[str], BackboneSpec],
        inspect: Callable[[str], LoadedMethod],
    ) -> None:
        self._study, self._file, self._checker = study, file, checker
        self._profiles, self._backbone, self._inspect = profiles, backbone, inspect

    def bind(self, setup: Setup, pairing: Pairing, split: str) -> Setup:
        """With the memory, if any, for this split's episodes. A memory's name enters no key."""
        method, knobs = pairing.method, build_knobs(pairing.method, setup.knobs)
        if issubclass(method, RetrievingMethod):
            request = knobs
        elif self._study.memories and isinstance(setup.knobs.get(KNOB), str):
            request = Request(memory=setup.knobs[KNOB], retrieved=1)  # a plug-in asks as it likes
        else:
            return setup
        changed = {k: value for k, value in setup.keyed.get("knobs", {}).items() if k != KNOB}
        setup = setup.keyed_by({"knobs": changed})
        with located(self._file.place("methods", pairing.name)):
            if not ((name := self._name(request, pairing)) and request.retrieved):
                return setup
            self._check_request(name, request, setup, pairing)
        with located(self._file.place("memories", name)):
            memory = self._memory(name, request, setup, pairing, split)
        torch = bool(memory.encoder and memory.encoder.uses_torch)
        hardware = self._profiles.for_job(True) if torch else setup.hardware
        parts = {KNOB: memory.keyed, "hardware": hardware.model_dump(exclude_defaults=True)}
        return setup.keyed_by(parts, memory=memory, hardware=hardware)

    def _name(self, request: Request, pairing: Pairing) -> str | None:
        declared = self._study.memories
        if not (request.memory or request.retrieved):
            return None
        if self._study.tasks[pairing.task_name].simulator:
            for knob, field in Request.model_fields.items():
                if knob != "retrieved" and getattr(request, knob) != field.default:
                    reason = "a simulated task offers further draws, and has no memory to search"
                    raise pairing.refusal(reason, f"`retrieved` without `{knob}`")
            return None
        if not declared:
            raise UserError(
                f"'{pairing.name}' retrieves, but the study has no memory.",
                "Declare one, as in `memories: {main: {kind: labelled}}`.",
            )
        if request.memory is None and len(declared) > 1:
            cause = f"'{pairing.name}' retrieves, and the study has several memories."
            raise UserError(cause, f"Set its knob `memory` to one of {listed(declared)}.")
        if (name := request.memory or next(iter(declared))) not in declared:
            raise UserError(f"Unknown memory '{name}'.", suggest(name, declared))
        return name

    def _check_request(self, name: str, request: Request, setup: Setup, pairing: Pairing) -> None:
        kind, family, method = self._study.memories[name].kind, pairing.task.family, pairing.method
        by_class = {
            f"the memory '{name}' is {kind}, which": (kind != "labelled", "a labelled memory"),
            "`realign`": (request.realign, "`realign: false`"),
            "`weights: fisher`": (request.weights == "fisher", "`weights: relevance`"),
        }
        for what, (used, instead) in by_class.items():
            if used and not pairing.family.labels_are_classes:
                raise pairing.refusal(f"{what} needs classification, and this is {family}", instead)
        if kind == "disjoint" and issubclass(method, RetrievingMethod):
            prompted = setup.backbone and is_prompted(setup.backbone.capabilities)
            if not (method.shows_other_classes and prompted):
                reason = f"the memory '{name}' is disjoint, and only a prompt can use other classes"
                raise pairing.refusal(reason, "an `unlabelled` or `labelled` memory")
        if kind == "disjoint" and request.oracle:
            reason = f"the labels of the disjoint memory '{name}' are true already"
            raise pairing.refusal(reason, "`oracle: false`")
        if kind != "labelled" and request.realign:
            reason = f"`realign` mends the episode's labels, and the memory '{name}' holds none"
            raise pairing.refusal(reason, "`realign: false`")
        if request.oracle and self._study.methods[pairing.name].role != "reference":
            raise UserError(
                "Oracle retrieval reads true labels, so it may be drawn but never ranked.",
                "Give the oracle an entry of its own, with `role: reference`.",
            )

    def _memory(
        self, name: str, request: Request, setup: Setup, pairing: Pairing, split: str
    ) -> MemorySpec:
        settings, own, method = self._study.memories[name], setup.backbone, pairing.method
        searched = request.keys_from != "none"
        embeds = searched or (settings.kind == "unlabelled" and not request.oracle)
        encoder = self._encoder(settings, own, pairing) if embeds else None
        knobs = build_knobs(method, setup.knobs)
        tuned = "trainable" in method.needs
        if issubclass(method, RetrievingMethod):
            tuned = method.retrieves_when_tuned(knobs)
        same = bool(encoder and own and encoder.identity == own.identity and own.kind != "tfidf")
        exact = searched and settings.is_lossless and not pairing.task.rotation
        plugin = own_selector(request)
        return MemorySpec(
            name=name,
            settings=settings,
            index=self._index(name, encoder if searched else None, pairing, split),
            encoder=encoder,
            shares_backbone=same and not tuned,
            gives_features=same and not tuned and exact,
            same_encoder=same and not pairing.task.rotation,
            plugins=plugin.recorded() if plugin else {},
        )

    def _encoder(
        self, settings: MemorySettings, own: BackboneSpec | None, pairing: Pairing
    ) -> BackboneSpec:
        """The memory's own, else the method's backbone if that embeds, else the default."""
        modality = pairing.task.modality
        default = next(
            name
            for kind, name in DEFAULT_BACKBONES.items()
            if KINDS[kind].modality == modality and "embed" in KINDS[kind].capabilities
        )
        # A memory holds hashed n-grams in the place of tfidf's.
        if (kind := settings.backbone or (own.kind if own else "")) in FITTED.keys() - {"tfidf"}:
            raise UserError(
                f"{kind}'s features differ in each episode, so a memory cannot hold them.",
                f"Give the memory a `backbone` such as {FITTED[kind]}.",
            )
        if not settings.backbone and own and "embed" in own.capabilities:
            return own
        spec = self._backbone(settings.backbone or default)
        if "embed" not in spec.capabilities or modality not in spec.modalities:
            raise UserError(
                f"'{spec.name}' cannot embed the inputs of the task '{pairing.task_name}'.",
                f"Give the memory a backbone such as {default}.",
            )
        return spec

    def _index(
        self, name: str, encoder: BackboneSpec | None, pairing: Pairing, served: str
    ) -> Training:
        settings, task = self._study.memories[name], self._study.tasks[pairing.task_name]
        source = settings.source or ("share" if task.split.memory else "dev")
        split = task.memory_share(served) if source == "share" else "dev"
        address, found = self._checker.check_memory(task, split)
        where = f"'{name}' on the task '{pairing.task_name}'"
        if split == "dev" and "dev" in task.episodes_by_split:
            raise UserError(
                f"The memory {where} would be the dev split, so a dev episode could retrieve its "
                "own queries.",
                f"{_MORE_ROWS}, and leave out the memory's `source`.",
            )
        _check_rows(where, settings, found, encoder is not None)
        protocol, draws = self._study.protocol, pairing.task.draws["test"]
        hardware = self._profiles.for_job(bool(encoder and encoder.uses_torch))
        builder = Indexing if encoder else Storing
        reference = f"{builder.__module__}:{builder.__name__}"
        built = settings.built.model_dump(exclude_defaults=True) if encoder else {}
        code = self._inspect(reference).code
        keyed = {
            "method code": code,
            "knobs": built,
            "model": encoder and encoder.identity,
            "shared code version": [VERSION, encoder and encoder.capabilities["embed"]],
            "hardware": hardware.model_dump(exclude_defaults=True),
            "limits": protocol.memory_mb,
        }
        setup = Setup(
            method=reference,
            code=code,
            knobs=built,
            backbone=encoder,
            hardware=hardware,
            timeout_s=protocol.timeout_s,
            memory_mb=protocol.memory_mb,
        ).keyed_by(keyed)
        return Training(
            setup=setup,
            memory_split=split,
            dev=found.content,
            family=pairing.task.pool.family,
            seed=0,  # no seed bears on a clean index, so studies share it
            sampling=None,
            episodes=0,
            range=None,
            pool=draws.pool,
            data_check=address,
            checkpoint_s=protocol.checkpoint_s,
        ).shifted(task.shift_on("memory"), draws.seed)


def _check_rows(where: str, settings: MemorySettings, found: MemoryFacts, indexed: bool) -> None:
    if not (rows := found.rows):
        raise UserError(f"The memory {where} has no rows.", f"{_MORE_ROWS}, or more.")
    if indexed and rows < settings.rows_needed:
        raise UserError(
            f"The memory {where} has {rows:,} rows, and its IVF-PQ index needs "
            f"{settings.rows_needed:,} to train.",
            "Use `index: flat`, which is exact and quick at this size.",
        )
    if settings.kind != "disjoint" and found.splits_without_classes:
        raise UserError(
            f"The memory {where} is {settings.kind}, but holds no class of the "
            f"{listed(found.splits_without_classes)} episodes.",
            f"{_MORE_ROWS} and leave out the memory's `source`, or use `kind: disjoint`.",
        )
    if settings.kind == "disjoint" and not found.has_other_classes:
        raise UserError(
            f"The memory {where} is disjoint, but an episode can hold all of its classes.",
            "Lower `ways`, or use `kind: labelled`.",
        )
