"""Loading a folder that is not portable: its method is built again, and given its state."""

import copy
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from carbonbench.core import artefacts
from carbonbench.core.errors import UserError, listed, located
from carbonbench.core.seeding import seed_global_generators
from carbonbench.deploy.destination import check_unchanged
from carbonbench.deploy.fitted import Fitted
from carbonbench.deploy.machine import (
    PROCESS_LOCK,
    hardware_here,
    keeping_generators,
    model_lock,
    software,
)
from carbonbench.deploy.own_code import OwnCode, named_code
from carbonbench.deploy.paid_replies import PaidReplies
from carbonbench.deploy.parts import Parts, service_of
from carbonbench.methods.common.probabilities import scores_of
from carbonbench.methods.common.rehearsing import is_hosted
from carbonbench.methods.common.remembering import remember
from carbonbench.methods.common.scope import Scope
from carbonbench.runtime.predict import Exit, Scored, Scoring, Stages
from carbonbench.study.specs import Setup

SCOPE, STAGES = "scope.safetensors", "stages.json"


def stage_folder(folder: Path, place: int) -> Path:
    return folder / "stages" / str(place)


def read_methods(
    folder: Path,
    about: Mapping[str, Any],
    device: str,
    threads: int | None,
    trust_code: bool,
    api: str | None,
    paid: PaidReplies,
) -> tuple[Scoring, bool]:
    """Also whether its scores may differ from those at the export."""

    def loaded(own: Path) -> MethodScorer:
        scorer = MethodScorer(folder, own, about, device, threads, trust_code, api)
        if is_hosted(method := scorer.fitted.method):
            paid.connect(method.backbone)
        return scorer

    def loaded_later(own: Path) -> MethodScorer:
        check_unchanged(folder, about)
        return loaded(own)

    if STAGES not in about["files"]:
        return (scorer := loaded(folder)), scorer.may_differ
    route = json.loads((folder / STAGES).read_bytes())
    folders = [stage_folder(folder, int(place)) for place in route["places"]]
    with located(folder), _explained(about["software"]):
        setups = [Parts.read(own).setup for own in folders]
        for setup in setups:  # so that a refusal comes now, and not with some later input
            _check_service(setup, api)
            _check_trust(setup, trust_code)
    first, later = loaded(folders[0]), (partial(loaded_later, own) for own in folders[1:])
    exits = [Exit(**own) for own in route["exits"]]
    stages = Stages([first, *map(_WhenNeeded, later)], exits, route["judge"])
    return stages, first.may_differ and not any(setup.is_hosted for setup in setups)


@dataclass
class _WhenNeeded:
    """A later stage of a cascade, which loads with the first input that reaches it."""

    load: Callable[[], Scoring]
    _scorer: Scoring | None = None

    def __call__(self, inputs: list[Any], with_nearness: bool) -> Scored:
        if self._scorer is None:
            with PROCESS_LOCK:
                self._scorer = self._scorer or self.load()
        return self._scorer(inputs, with_nearness)


class MethodScorer:
    """Scores by the method's own `evaluate`. Threads take turns."""

    def __init__(
        self,
        export: Path,
        folder: Path,
        about: Mapping[str, Any],
        device: str,
        threads: int | None,
        trust_code: bool,
        api: str | None,
    ) -> None:
        """`folder` is the `export` itself, or that of one of its stages."""
        with located(folder), _explained(about["software"]):
            setup = Parts.read(folder).setup
            _check_service(setup, api)
            self.fitted, code = restore(folder, device, threads, trust_code)
        has_scope = (folder / SCOPE).relative_to(export).as_posix() in about["files"]
        stored = has_scope and artefacts.decode((folder / SCOPE).read_bytes())
        self._scope = Scope(**stored) if stored else None
        self._code = code if named_code(setup) else None
        self._lock = PROCESS_LOCK if self._code else model_lock()
        here = software(), self.fitted.method.context.device
        self.may_differ = not setup.is_hosted and here != (about["software"], about["device"])

    def __call__(self, inputs: list[Any], with_nearness: bool = False) -> Scored:
        with self._lock:
            if self._code is None:
                return self._scored(inputs, with_nearness)
            with self._code.active(), keeping_generators():
                seed_global_generators(self.fitted.seed)
                return self._scored(inputs, with_nearness)

    def _scored(self, inputs: list[Any], with_nearness: bool) -> Scored:
        fitted, nearness = self.fitted, None
        if with_nearness and self._scope:
            fitted = replace(fitted, method=copy.copy(fitted.method))
            remember(fitted.method, by_input=False)
            nearness = self._scope.nearness(fitted.method, inputs)
        given = fitted.predict(inputs)
        # The thresholds of label sets are the export's, and not the method's.
        is_cut = given.scores and fitted.method.context.family.label_sets
        return Scored(scores_of(given, fitted.ways), nearness, None if is_cut else given.labels)


def restore(
    folder: Path, device: str = "auto", threads: int | None = None, trust_code: bool = False
) -> tuple[Fitted, OwnCode]:
    parts, code = Parts.read(folder), OwnCode(folder)
    plugins = _check_trust(parts.setup, trust_code)
    hardware = hardware_here(parts.setup, device, threads)
    with PROCESS_LOCK, keeping_generators(), code.active():
        return Fitted.read(parts.build(folder, hardware, code), folder, bool(plugins)), code


def _check_trust(setup: Setup, trust_code: bool) -> list[str]:
    """By what would run, and not by what the manifest says. Returns that code's names."""
    if (plugins := named_code(setup)) and not trust_code:
        raise UserError(
            f"This model runs code that is not CarbonBench's: {listed(plugins)}.",
            "If you trust where it came from, load it with trust_code=True.",
        )
    return plugins


def _check_service(setup: Setup, api: str | None) -> None:
    """A stranger's folder could otherwise send any variable to any host."""
    service = service_of(setup)
    if service and service.api != (api or "").rstrip("/"):
        raise UserError(service.sending, f"If that is right, load it with api={service.api!r}.")


@contextmanager
def _explained(then: Mapping[str, str]) -> Iterator[None]:
    """A state names the classes and fields of the code that made it."""
    try:
        yield
    except (AttributeError, ImportError, LookupError, TypeError, ValueError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name in then:
            raise UserError(
                f"This model needs {error.name}, which is not installed.",
                f"Install it. The export had version {then.get(error.name or '')}.",
            ) from error
        if then == software():
            raise
        versions = listed((f"{n} {v}" for n, v in then.items() if n != "code"), 9)
        raise UserError(
            f"This software cannot restore the model ({type(error).__name__}: {error}).",
            f"Export it again, or install what exported it: {versions}.",
        ) from error
