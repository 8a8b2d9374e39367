"""`carbonbench.load`, and the model that it gives."""

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from carbonbench.core.errors import UserError, listed, located
from carbonbench.core.files import user_path
from carbonbench.core.seeding import seed_global_generators
from carbonbench.core.types import Predictions
from carbonbench.deploy.fitted import Fitted
from carbonbench.deploy.inputs import made_up, read_inputs
from carbonbench.deploy.machine import (
    PROCESS_LOCK,
    hardware_here,
    keeping_generators,
    model_lock,
    software,
)
from carbonbench.deploy.manifest import ModelManifest
from carbonbench.deploy.own_code import OwnCode, named_code
from carbonbench.deploy.parts import Parts, service_of
from carbonbench.deploy.probabilities import probabilities, scores_of
from carbonbench.study.specs import Setup

# How far a probability may move under other software or on another device, without a warning.
DRIFT = 0.01


class Model:
    """A fitted classifier. Threads may share it, and take turns. It outlasts a fork."""

    def __init__(self, manifest: ModelManifest, fitted: Fitted, code: OwnCode | None) -> None:
        self.manifest, self._fitted, self._code = manifest, fitted, code
        self._lock = PROCESS_LOCK if code else model_lock()

    @property
    def classes(self) -> list[str]:
        """In the order of the columns of `predict_proba` and `scores`."""
        return list(self.manifest.classes)

    def predict(self, inputs: Iterable[Any]) -> list[str | None]:
        """Each input's class. None only where a model wrote a reply that names no class."""
        names = self.manifest.classes
        labels = (label for batch in self._batches(inputs) for label in batch.labels)
        return [None if label is None else names[label] for label in labels]

    def predict_proba(self, inputs: Iterable[Any]) -> np.ndarray:
        """[inputs, classes]. Each row sums to 1."""
        about = self.manifest
        return probabilities(self.scores(inputs), about.temperatures or about.temperature)

    def scores(self, inputs: Iterable[Any]) -> np.ndarray:
        """[inputs, classes]: the method's own scores, as a study logs them."""
        ways = len(self.manifest.classes)
        batches = (scores_of(batch, ways) for batch in self._batches(inputs))
        return np.concatenate([np.empty((0, ways)), *batches])

    def __repr__(self) -> str:
        about = self.manifest
        return f"<Model {about.method} [{about.config}], {len(about.classes)} classes>"

    def _batches(self, inputs: Iterable[Any]) -> Iterator[Predictions]:
        waiting = read_inputs(inputs, self.manifest.inputs)
        while batch := list(islice(waiting, self.manifest.batch_size)):
            yield self._predict(batch)

    def _predict(self, batch: list[Any]) -> Predictions:
        with self._lock:
            if self._code is None:
                return self._fitted.predict(batch)
            with self._code.active(), keeping_generators():
                seed_global_generators(self.manifest.seed)
                return self._fitted.predict(batch)


def load(
    path: str | os.PathLike[str],
    *,
    device: str = "auto",
    threads: int | None = None,
    trust_code: bool = False,
    api: str | None = None,
) -> Model:
    """The model that `carbonbench export` wrote to this folder. Nothing is trained.

    `device` is `cpu`, `cuda`, or `auto` for the one that it was fitted on, where there is one.
    `threads` sets the whole process's. A folder that holds a plug-in needs `trust_code`, and one
    with a hosted model needs that service's URL as `api`.
    """
    folder = user_path(os.fspath(path)).absolute()
    manifest = ModelManifest.read(folder)
    with located(folder), _explained(manifest):
        setup = Parts.read(folder).setup
        _check_service(setup, api)
        fitted, code = restore(folder, device, threads, trust_code)
        model = Model(manifest, fitted, code if named_code(setup) else None)
        here = software(), fitted.method.context.device
        drift = (
            0 if setup.is_hosted or here == (manifest.software, manifest.device) else _drift(model)
        )
    if not drift <= DRIFT:
        warnings.warn(
            f"{folder}: with this software and device, a probability is {drift:.2g} from what it "
            "was at the export. Check the model on your own data, or export it again here.",
            stacklevel=2,
        )
    return model


def restore(
    folder: Path, device: str = "auto", threads: int | None = None, trust_code: bool = False
) -> tuple[Fitted, OwnCode]:
    parts, code = Parts.read(folder), OwnCode(folder)
    # By what would run, and not by what the manifest says.
    if (plugins := named_code(parts.setup)) and not trust_code:
        raise UserError(
            f"This model runs code that is not CarbonBench's: {listed(plugins)}.",
            "If you trust where it came from, load it with trust_code=True.",
        )
    hardware = hardware_here(parts.setup, device, threads)
    with PROCESS_LOCK, keeping_generators(), code.active():
        return Fitted.read(parts.build(folder, hardware, code), folder, bool(plugins)), code


def _check_service(setup: Setup, api: str | None) -> None:
    """A stranger's folder could otherwise send any variable to any host."""
    service = service_of(setup)
    if service and service.api != (api or "").rstrip("/"):
        raise UserError(service.sending, f"If that is right, load it with api={service.api!r}.")


def _drift(model: Model) -> float:
    about = model.manifest
    return np.abs(model.predict_proba(made_up(about.inputs)) - about.check).max()


@contextmanager
def _explained(manifest: ModelManifest) -> Iterator[None]:
    """A state names the classes and fields of the code that made it."""
    try:
        yield
    except (AttributeError, ImportError, LookupError, TypeError, ValueError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name in manifest.software:
            raise UserError(
                f"This model needs {error.name}, which is not installed.",
                f"Install it. The export had version {manifest.software[error.name]}.",
            ) from error
        if manifest.software == software():
            raise
        versions = listed((f"{n} {v}" for n, v in manifest.software.items() if n != "code"), 9)
        raise UserError(
            f"This software cannot restore the model ({type(error).__name__}: {error}).",
            f"Export it again, or install what exported it: {versions}.",
        ) from error
