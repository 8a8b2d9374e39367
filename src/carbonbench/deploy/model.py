"""`carbonbench.load`, and the model that it gives. For a portable folder it imports only NumPy."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from carbonbench.core.errors import UserError, suggest
from carbonbench.core.files import user_path
from carbonbench.deploy.destination import (
    README,
    check_destination,
    check_unchanged,
    replacing_folder,
)
from carbonbench.deploy.inputs import BadInput, made_up, raising, read_inputs
from carbonbench.runtime import predict as runtime
from carbonbench.runtime.predict import MANIFEST, MODEL, Classifier, InputForm, Scored

if TYPE_CHECKING:
    from carbonbench.deploy.manifest import ModelManifest
    from carbonbench.deploy.paid_replies import PaidReplies

DEVICES = ("auto", "cpu", "cuda")


class LoadOptions(TypedDict):
    device: str
    threads: int | None
    trust_code: bool
    api: str | None


class Model(Classifier):
    """A fitted classifier. Threads may share it, it outlasts a fork, and it can be pickled."""

    results: Any = None  # the `Results` of its study, if `fit` made it

    def __init__(
        self,
        about: Mapping[str, Any],
        score: Callable[[list[Any], bool], Scored],
        folder: Path,
        options: LoadOptions,
        paid: "PaidReplies | None" = None,
    ) -> None:
        super().__init__(about, score)
        self._folder, self._options, self._paid = folder, options, paid

    @cached_property
    def manifest(self) -> "ModelManifest":
        """All that `manifest.json` says, such as `.expected` and `.contains_examples`."""
        from carbonbench.deploy.manifest import ModelManifest

        return ModelManifest.model_validate(self._about)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the folder that `load` opens. It replaces nothing but an earlier export."""
        out = user_path(os.fspath(path)).resolve()
        check_destination(out)
        with replacing_folder(out) as folder:
            for name in self._files():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self._folder / name, folder / name)

    def __reduce__(self) -> tuple[Any, ...]:
        """As its files, so that a pickle works where the folder is not."""
        files = {name: (self._folder / name).read_bytes() for name in self._files()}
        return _unpickled, (files, self._options)

    def __str__(self) -> str:
        return str(self.manifest)

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        first, *rest = map(escape, str(self).splitlines())
        count, names = len(self.classes), escape(", ".join(map(str, self.classes)))
        paragraphs = "".join(f'<p style="white-space: pre-wrap">{line}</p>' for line in rest)
        # Two dollar signs in the user's names would otherwise be set as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{first}</b>{paragraphs}'
            f"<details><summary>{count:,} classes</summary>{names}</details></div>"
        )

    # scikit-learn's conventions, by which its scorers and displays take a model.

    @property
    def classes_(self) -> np.ndarray:
        """`classes` as an array."""
        return np.array(self.classes)

    @property
    def n_features_in_(self) -> int:
        if (width := self._about["inputs"]["width"]) is None:
            raise AttributeError("Only a model of numeric features has n_features_in_.")
        return width

    def score(self, X: Iterable[Any], y: Iterable[Any], sample_weight: Any = None) -> float:
        """The share of inputs whose class, or whole set of classes, is right."""
        predictions, truth = self.predict(X), list(y)
        if len(truth) != len(predictions) or not truth:
            cause = f"There are {len(predictions):,} inputs and {len(truth):,} labels."
            raise BadInput(cause, "Give at least one input, and a label for each.")
        right = [_as_set(a) == _as_set(b) for a, b in zip(predictions, truth, strict=True)]
        return float(np.average(right, weights=sample_weight))

    def fit(self, *_: object, **__: object) -> None:
        # scikit-learn takes only what has this method.
        raise UserError("This model is fitted already.", "Make another with carbonbench.fit.")

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, Tags, TargetTags

        own = ClassifierTags(multi_label=self._rules.above is not None)
        return Tags("classifier", TargetTags(required=True), classifier_tags=own)

    def _read(self, inputs: Iterable[Any]) -> Iterator[Any]:
        return read_inputs(inputs, InputForm(**self._about["inputs"]))

    def _batches(self, inputs: Iterable[Any], with_nearness: bool = False) -> Iterator[Scored]:
        with raising(BadInput):
            yield from super()._batches(inputs, with_nearness)
        if self._paid:
            self._paid.delivered()

    def _need_threshold(self) -> None:
        with raising(BadInput):
            super()._need_threshold()

    def _files(self) -> list[str]:
        check_unchanged(self._folder, self._about)
        return [MANIFEST, *self._about["files"], *[README] * (self._folder / README).is_file()]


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
    `threads` is how many share the work on one input. A folder that holds a plug-in needs
    `trust_code`, and one with a hosted model needs that service's URL as `api`.

    `threads` is 1 by default for a portable model. For any other it applies to the whole process,
    and by default that stays as it is. A model that was fitted on a GPU runs in fp32 without one.
    """
    folder = user_path(os.fspath(path)).absolute()
    options = LoadOptions(device=device, threads=threads, trust_code=trust_code, api=api)
    check_device(device)
    with raising(UserError):
        runtime.check_threads(threads)
        about = runtime.read_manifest(folder)
        if MODEL in about["files"]:
            if device == "cuda":
                raise UserError("A portable model runs on the CPU.", "Leave `device` out.", folder)
            arrays = runtime.read_scorer(folder, about["files"], threads)
            model, may_differ = Model(about, arrays, folder, options), True
        else:
            from carbonbench.deploy.paid_replies import PaidReplies
            from carbonbench.deploy.restoring import read_methods

            paid = PaidReplies()
            scorer, may_differ = read_methods(folder, about, **options, paid=paid)
            model = Model(about, scorer, folder, options, paid)
    if may_differ:
        runtime.check_drift(model, made_up(InputForm(**about["inputs"])), folder)
    return model


def check_device(device: str) -> None:
    if device not in DEVICES:
        raise UserError(f"There is no device '{device}'.", suggest(device, DEVICES))


def delete_with(model: Model, folder: Path) -> None:
    """Only by this process, since a forked child that ends would take it from the others."""
    owner = os.getpid()

    def delete() -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)

    weakref.finalize(model, delete)


def _unpickled(files: Mapping[str, bytes], options: LoadOptions) -> Model:
    """Pickles name this function, so it keeps its name and place."""
    folder = Path(tempfile.mkdtemp(prefix="carbonbench-"))
    try:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        model = load(folder, **options)
    except BaseException:
        shutil.rmtree(folder)
        raise
    delete_with(model, folder)
    return model


def _as_set(label: Any) -> set[str]:
    """Classes are named by text, also where the labels were numbers."""
    several = isinstance(label, Iterable) and not isinstance(label, str)
    return {runtime.as_lines([own]) for own in (label if several else [label])}
