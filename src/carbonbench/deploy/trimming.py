"""Leaving the user's examples out of a state, wherever predicting does not read them.

A state often holds its whole support only for the names of the classes. No method has to say so:
each list of examples, each matrix with a row an example and the memory is left out on trial.
"""

import copy
import gc
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import numpy as np

from carbonbench.backbones.hosted.reply import Reply
from carbonbench.core.errors import UserError
from carbonbench.core.hashing import digest
from carbonbench.core.seeding import seed_global_generators
from carbonbench.core.types import Support
from carbonbench.deploy.fitted import Fitted
from carbonbench.deploy.inputs import made_up
from carbonbench.deploy.packing import LeftOut, Packer
from carbonbench.deploy.restoring import restore
from carbonbench.deploy.rows import TaskRows
from carbonbench.deploy.stored_classes import stored_name
from carbonbench.families.base import InvalidPredictions, class_names
from carbonbench.families.prompts import Prompt
from carbonbench.methods.base import Method
from carbonbench.methods.common.probabilities import scores_of
from carbonbench.retrieval.retrieved import Retrieved

REAL_ROWS = 4
TOLERANCE = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 5e-2}
_FIX = (
    "Have `adapt` return all that it learns, rather than change what `setup` made; draw only from "
    "the seed; and declare the files that it reads in `resources`."
)


class Probes:
    """A few inputs, whose scores must outlast trimming, storing and loading."""

    def __init__(self, fitted: Fitted, rows: TaskRows, precision: str, is_hosted: bool) -> None:
        self._real, self._made_up = rows.support.inputs[:REAL_ROWS], made_up(rows.form)
        self._names = class_names(rows.support)
        self._tolerance, self._is_hosted = TOLERANCE[precision], is_hosted
        try:
            self._expected = self._scores(fitted)
        except InvalidPredictions as error:
            raise UserError(str(error), "Mend its `evaluate`.") from None

    def predicts_alike(self, fitted: Fitted) -> bool:
        return np.allclose(self._scores(fitted), self._expected, self._tolerance, self._tolerance)

    def check_loading(self, folder: Path) -> None:
        """From an empty working directory. It finds whatever a method keeps where no one looks."""
        gc.collect()  # the backbone that was fitted, before its twin is loaded
        try:
            with TemporaryDirectory() as elsewhere, chdir(elsewhere):
                fitted, code = restore(folder, trust_code=True)
                with code.active():
                    # Twice, since `evaluate` may change its state.
                    alike = self.predicts_alike(fitted) and self.predicts_alike(fitted)
        except Exception as error:
            reason = error.cause if isinstance(error, UserError) else f"{error!r}."
            raise UserError(f"Once stored and loaded, it fails: {reason}", _FIX) from error
        if not alike:
            raise UserError("Once stored and loaded, it gives other scores.", _FIX)

    def _scores(self, fitted: Fitted) -> np.ndarray:
        seed_global_generators(fitted.seed)
        with self._sending_nothing(fitted.method.backbone):
            return scores_of(fitted.predict([*self._real, *self._made_up]), fitted.ways)

    @contextmanager
    def _sending_nothing(self, backbone: Any) -> Iterator[None]:
        """A service's replies cost money, and vary. This stand-in's follow from the request."""
        if not self._is_hosted:
            yield
            return
        send, names = backbone.send, self._names
        backbone.send = lambda messages, *_: Reply(names[int(digest(messages), 16) % len(names)])
        try:
            yield
        finally:
            backbone.send = send


@dataclass(frozen=True)
class Trimmed:
    packed: Any
    packer: Packer  # which knows what is still in it
    keeps_vectors: bool
    keeps_memory: bool

    @property
    def prompts(self) -> list[Prompt]:
        return [each for each in self.packer.objects if isinstance(each, Prompt)]


def trimmed(
    built: Method,
    fitted: Fitted,
    is_example: Callable[[Any], bool],
    predicts_alike: Callable[[Fitted], bool] | None,
    trusted: bool,
) -> Trimmed:
    """Without `predicts_alike` nothing is tried, and all is kept."""
    packed, packer = fitted.pack(built, trusted, is_example)
    sizes = {len(each.inputs) for each in packer.objects if isinstance(each, Support | Retrieved)}
    sizes.discard(0)
    prefixes = [each for each in packer.objects if stored_name(type(each)) == "Prefix"]

    def vectors() -> list[str]:
        return [place for place, rows in packer.matrices.items() if rows in sizes]

    def prefix(tokens: list[int]) -> Any:
        return next(each for each in prefixes if each.tokens == tokens and each.cache is not None)

    def works(trial: Any, without_memory: bool) -> bool:
        assert predicts_alike
        method = copy.copy(built)
        if without_memory:
            method.context = replace(built.context, memory=cast(Any, LeftOut()))
        try:
            ways, seed = fitted.ways, fitted.seed
            return predicts_alike(Fitted.unpack(method, trial, ways, seed, trusted, prefix))
        except Exception:  # whatever the method makes of a part that is not there
            return False

    keeps_memory = built.context.memory is not None
    if predicts_alike and keeps_memory:
        keeps_memory = not works(packed, without_memory=True)
    left_out, tried = set[str](), set[str]()
    while predicts_alike and (untried := {*packer.lists_of_examples, *vectors()} - tried):
        tried.add(place := min(untried))
        trial, its_packer = fitted.pack(built, trusted, is_example, left_out | {place})
        if works(trial, not keeps_memory):
            packed, packer = trial, its_packer
            left_out.add(place)
    return Trimmed(packed, packer, bool(vectors()), keeps_memory)
