"""Each method entry, checked and resolved into keyed setups."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

from rapidfuzz.distance import OSA

from carbonbench.backbones import registry as backbones
from carbonbench.backbones.hosted.settings import SUFFIX, Service
from carbonbench.backbones.runtimes import TORCH, on_runtime
from carbonbench.backbones.spec import BackboneSpec
from carbonbench.core.config_file import ConfigFile
from carbonbench.core.errors import UserError, located, suggest
from carbonbench.core.hashing import digest
from carbonbench.core.store import Store
from carbonbench.families.prompts import read_template
from carbonbench.metering.profile import ProfileResolver
from carbonbench.methods.base import Method
from carbonbench.methods.common import own_arithmetic
from carbonbench.methods.common.knobs import (
    BACKBONE,
    RUNTIME,
    as_json,
    build_knobs,
    declared_knobs,
    model_input,
    resources_hash,
)
from carbonbench.methods.common.members import Composite
from carbonbench.methods.common.prompting import TEMPLATE
from carbonbench.methods.common.score_job import ScoreJob
from carbonbench.methods.registry import BUILT_IN, LoadedMethod, find_reference, inspect_method
from carbonbench.study.data_checks import DataChecker
from carbonbench.study.grid import GridPoint, expand
from carbonbench.study.members import check_member, composed, label_with
from carbonbench.study.memories import Memories
from carbonbench.study.metered import as_frozen, is_frozen
from carbonbench.study.plan import PlannedTask
from carbonbench.study.settings import MethodEntry, Study
from carbonbench.study.specs import SERVING_VERSION, Setup, Training
from carbonbench.study.suitability import Pairing
from carbonbench.study.training import (
    declared_use,
    dev_stands_for,
    knobs_for_training,
    plan_training,
)

_ENTRY_KEYS = (*MethodEntry.model_fields, BACKBONE)


@dataclass(frozen=True)
class Config:
    label: str
    knobs: dict[str, Any]  # defaults included
    setups: dict[str, Setup]  # by split. They differ at most in their memory's rows.
    training: Training | None = None
    members: Sequence[tuple[str, "Config"]] = ()  # with the names of their entries

    @property
    def setup(self) -> Setup:
        return self.setups["test"]


Configs = dict[tuple[str, str], list[Config]]  # by task and method


class _CheckedKnobs(NamedTuple):
    given: dict[str, Any]
    every: dict[str, Any]
    changed: dict[str, Any]  # those that are not at their default


class ConfigResolver:
    def __init__(self, study: Study, file: ConfigFile, store: Store) -> None:
        self._study, self._file, self._checker = study, file, DataChecker(store, study.seed)
        protocol = study.protocol
        self._profiles = ProfileResolver(
            study.hardware, protocol.threads, protocol.batch_tokens, protocol.fast_paths
        )
        self._backbone = cache(lambda name: backbones.resolve(name, store, study.revisions))
        self._find, self._inspect = cache(find_reference), cache(inspect_method)
        self._memories = Memories(
            study, file, self._checker, self._profiles, self._backbone, self._inspect
        )

    def reference(self, name: str) -> str:
        with located(self._file.place("methods", name, "method")):
            return self._find(self._study.methods[name].method or name)

    def method(self, name: str) -> LoadedMethod:
        with located(self._file.place("methods", name, "method")):
            return self._inspect(self.reference(name))

    def most_episodes(self, name: str) -> int | None:
        """The entry's cap. Where the method has a knob of that name, the key is that knob."""
        return None if self._reads(name, "episodes") else self._study.methods[name].episodes

    def _reads(self, name: str, knob: str) -> bool:
        method = self.method(name)
        if method.cls.Knobs is None:  # Only its source tells which knobs it reads.
            pattern = re.compile(rf"knobs\W{{1,6}}{knob}\b".encode())
            return any(map(pattern.search, method.sources.values()))
        return knob in declared_knobs(method.cls)

    def _split(self, name: str, point: GridPoint) -> tuple[dict[str, Any], dict[str, Any]]:
        """The method's knobs, and `runtime` unless the method has a knob of that name."""
        knobs = dict(point.knobs)
        is_ours = RUNTIME in knobs and not self._reads(name, RUNTIME)
        ours = {RUNTIME: knobs.pop(RUNTIME)} if is_ours else {}
        return knobs, ours

    def configs(self, name: str, task: str, planned: PlannedTask) -> list[Config]:
        pairing = Pairing(name, self.method(name).cls, task, planned)
        with located(self._file.place("methods", name, "grid")):
            points = expand(entry := self._study.methods[name])
        if entry.episodes != self.most_episodes(name):
            points = [replace(p, knobs={"episodes": entry.episodes, **p.knobs}) for p in points]
        distinct: dict[str, Config] = {}
        with located(self._file.place("methods", name)):
            pairing.check_method()
            for point in points:
                for config in self._with_members(self._config(pairing, point), pairing, point):
                    config = replace(config, training=self._training(config, pairing, point))
                    distinct.setdefault(digest(config.setup.keyed), config)
        return list(distinct.values())

    def _with_members(self, own: Config, pairing: Pairing, point: GridPoint) -> Iterator[Config]:
        """One for each combination of their configs, if it is made of other entries."""
        if not issubclass(cls := pairing.method, Composite):
            yield own
            return
        with located(place := self._knob_place(pairing.name, point, cls.member_knob)):
            offered = {name: self._member(name, pairing) for name in own.knobs[cls.member_knob]}
        for configs in product(*offered.values()):
            with located(place):
                pairing.check_fit(None, own.knobs, [config.setup.backbone for config in configs])
            members = list(zip(offered, configs, strict=True))
            swept = [(name, config) for name, config in members if len(offered[name]) > 1]
            knobs = {
                f"{name}.{knob}": value
                for name, config in swept
                for knob, value in config.knobs.items()
                if any(other.knobs.get(knob) != value for other in offered[name])
            }
            setups = {
                split: composed(setup, cls, [config.setups[split] for config in configs])
                for split, setup in own.setups.items()
            }
            label = label_with(own.label, [(name, config.label) for name, config in swept])
            yield Config(label, own.knobs | knobs, setups, members=members)

    def _member(self, name: str, pairing: Pairing) -> list[Config]:
        if name not in self._study.methods:
            fix = f"{suggest(name, self._study.methods)} Each needs an entry under `methods`."
            raise UserError(f"There is no entry '{name}'.", fix.strip())
        if issubclass(cls := self.method(name).cls, Composite):
            raise UserError(f"'{name}' is itself made of other entries.", "List those instead.")
        configs = self.configs(name, pairing.task_name, pairing.task)
        check_member(name, cls, [config.setup for config in configs])
        return configs

    def _training(self, config: Config, pairing: Pairing, point: GridPoint) -> Training | None:
        if (use := declared_use(pairing.method, config.setup.knobs)) is None:
            return None
        knobs, runtime = self._split(pairing.name, point)
        read = replace(point, knobs=knobs_for_training(pairing.method, use, knobs) | runtime)
        setup = self._config(pairing, read).setup
        task, every = self._study.tasks[pairing.task_name], self._study.protocol.checkpoint_s
        if use.rehearses:
            # A member that learns from dev, or retrieves, would answer otherwise there.
            apart = any(own.training or own.setup.memory for _, own in config.members)
            if apart or not dev_stands_for(task):
                return None
        if issubclass(pairing.method, Composite):
            setup = composed(setup, pairing.method, config.setup.members)
        try:
            return plan_training(setup, use, task, pairing.task, self._checker, every)
        except UserError as error:
            if use.rehearses:
                return None
            raise UserError(
                f"'{pairing.name}' cannot learn from the dev split of the task "
                f"'{pairing.task_name}'. {error.cause}",
                f"{error.fix} {use.fix}".strip(),
            ) from None

    def _config(self, pairing: Pairing, point: GridPoint) -> Config:
        name, cls = pairing.name, pairing.method
        given, runtime = self._split(name, point)
        if cls.needs and given.get(BACKBONE) is None:
            # Where that cannot serve, `identity` must be asked for by name.
            scaled = pairing.task.mixed_scales
            given[BACKBONE] = "standardised" if scaled else pairing.default_backbone()
        knobs = self._checked_knobs(name, cls, given, point)
        pairing.check_knobs(knobs.every)
        with located(place := self._knob_place(name, point, BACKBONE)):
            backbone = self._resolved_backbone(given.get(BACKBONE), place)
            if backbone and backbone.service:  # before its defaults can clash with such a knob
                pairing.check_fit(backbone, knobs.every)
            if defaults := cls.defaults_in(pairing.situation(backbone)):
                given |= {k: value for k, value in defaults.items() if knobs.changed.get(k) is None}
                knobs = self._checked_knobs(name, cls, given, point)
                changed = {k: v for k, v in knobs.changed.items() if (k, v) not in defaults.items()}
                knobs = knobs._replace(changed=changed)
            pairing.check_backbone(backbone, knobs.every)
        pairing.check_unlabelled(build_knobs(cls, given))
        with located(place):
            pairing.check_fit(backbone, knobs.every)
        if runtime.get(RUNTIME, TORCH) != TORCH:
            with located(self._knob_place(name, point, RUNTIME)):
                backbone = self._on_runtime(pairing, backbone, knobs.every, runtime[RUNTIME])
        if TEMPLATE in defaults:
            with located(self._knob_place(name, point, TEMPLATE)):
                read_template(given[TEMPLATE]).phrased(pairing.task.paraphrases)
        setup = self._setup(pairing, backbone, knobs)
        named = {BACKBONE: backbone.name, **runtime} if backbone else {}
        setups = {split: self._memories.bind(setup, pairing, split) for split in pairing.task.draws}
        if is_frozen(pairing, setups["test"], knobs.every):
            protocol = self._study.protocol
            setups = {split: as_frozen(own, protocol) for split, own in setups.items()}
        return Config(point.label, {**named, **knobs.every, **named}, setups)

    def _on_runtime(
        self, pairing: Pairing, source: BackboneSpec | None, knobs: dict[str, Any], runtime: object
    ) -> BackboneSpec:
        if source is None:
            raise UserError(f"'{pairing.name}' has no backbone to run.", "Remove `runtime`.")
        backbone = on_runtime(source, runtime)
        pairing.check_runtime(backbone, knobs, str(runtime))
        if self._study.hardware.device == "cuda":
            raise UserError(
                f"`runtime: {runtime}` runs on the CPU, and the study asks for cuda.",
                "Use `runtime: torch`, or `hardware.device: auto`, which gives the GPU to torch.",
            )
        return backbone

    def _setup(
        self, pairing: Pairing, backbone: BackboneSpec | None, knobs: _CheckedKnobs
    ) -> Setup:
        cls, protocol = pairing.method, self._study.protocol
        reference, code = self.reference(pairing.name), self.method(pairing.name).code
        with located(self._file.place("hardware", "device")):
            hardware = self._profiles.for_job(
                cls.needs_device or bool(backbone and backbone.uses_torch)
            )
        versions = backbone.capabilities if backbone else {}
        # A plug-in may call more than it declares, so for it every capability counts.
        if backbone and reference in BUILT_IN.values():
            versions = pairing.versions(backbone, knobs.every)
        if own_arithmetic.own_steps(cls):
            versions = {**versions, "own arithmetic": own_arithmetic.VERSION}
        # A gate's score is taken once an episode, and answers no request.
        if batch := None if issubclass(cls, ScoreJob) else protocol.query_batch:
            versions = {**versions, "serving": SERVING_VERSION}
        keyed = {
            "method code": code,
            "knobs": {knob: value for knob, value in knobs.changed.items() if knob != BACKBONE},
            "templates": resources_hash(cls, build_knobs(cls, knobs.given)),
            "model": backbone and backbone.identity,
            "shared code version": {**versions, "family": pairing.family.version},
            "hardware": hardware.model_dump(exclude_defaults=True),
            "limits": protocol.model_dump(
                include={"timeout_s", "memory_mb"}, exclude_defaults=True
            ),
            "query batch": batch,
        }
        return Setup(
            method=reference,
            code=code,
            knobs=knobs.given,
            backbone=backbone,
            hardware=hardware,
            timeout_s=protocol.timeout_s,
            memory_mb=protocol.memory_mb,
            query_batch=batch,
            params_vary=pairing.params_vary(backbone),
        ).keyed_by(keyed)

    def _checked_knobs(
        self, name: str, cls: type[Method], given: dict[str, Any], point: GridPoint
    ) -> _CheckedKnobs:
        if cls.Knobs is None:
            self._refuse_mistyped_keys(name)
            return _CheckedKnobs(given, given, given)
        known = [*declared_knobs(cls), BACKBONE, RUNTIME]
        for knob in given:
            if knob not in known and cls.Knobs.model_config.get("extra") != "allow":
                fixed = knob in (self._study.methods[name].model_extra or {})
                fix = suggest(knob, [*known, *_ENTRY_KEYS] if fixed else known)
                raise UserError(f"Unknown knob '{knob}'.", fix, self._knob_place(name, point, knob))
        place = partial(self._knob_place, name, point)
        knobs = self._file.validate(cls.Knobs, model_input(cls, given), place=place)
        return _CheckedKnobs(given, as_json(knobs), as_json(knobs, exclude_defaults=True))

    def _refuse_mistyped_keys(self, name: str) -> None:
        """Without a `Knobs` model any key is a knob, so a mistyped `grid` would pass for one."""
        for knob, key in product(self._study.methods[name].model_extra or {}, _ENTRY_KEYS):
            if knob not in _ENTRY_KEYS and _is_slip_for(knob.lower(), key):
                raise UserError(
                    f"The knob '{knob}' looks like a mistyped key.",
                    f"Did you mean '{key}'? If not, declare the knob in a `Knobs` model.",
                    self._file.place("methods", name, knob),
                )

    def _resolved_backbone(self, name: Any, place: str) -> BackboneSpec | None:
        if name is None:
            return None
        if isinstance(name, dict):
            service = self._file.validate(
                Service, name, place=lambda *keys: ".".join(map(str, [place, *keys]))
            )
            return backbones.resolve_hosted(service)
        if isinstance(name, str) and name.endswith(SUFFIX):  # which a gate's score took over
            raise UserError(
                f"'{name}' only writes replies, so it can give no shift score.",
                "Name a score that reads embeddings, such as `loo`.",
            )
        if not (name and isinstance(name, str)):
            raise UserError(
                f"The backbone must be one name, not {name!r}.",
                "Give a model's name or folder; several go under `grid`.",
            )
        return self._backbone(name)

    def _knob_place(self, name: str, point: GridPoint, knob: str = "", *_: Any) -> str:
        if knob in self._study.methods[name].grid[point.block]:
            return self._file.place("methods", name, "grid", point.block, knob)
        return self._file.place("methods", name, knob)


def _is_slip_for(word: str, key: str) -> bool:
    # One other letter in a short word makes a real one, such as `rule` or `masks`.
    other_letter = len(word) == len(key) < 6 and sorted(word) != sorted(key)
    return OSA.distance(word, key) <= 1 and not other_letter
