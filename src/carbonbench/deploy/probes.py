"""A few inputs, whose scores must outlast trimming, storing and loading."""

import gc
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from carbonbench.backbones.hosted.reply import Reply
from carbonbench.core.errors import UserError
from carbonbench.core.hashing import digest
from carbonbench.core.seeding import seed_global_generators
from carbonbench.deploy.fitted import Fitted
from carbonbench.deploy.inputs import made_up
from carbonbench.deploy.model import restore
from carbonbench.deploy.probabilities import scores_of
from carbonbench.deploy.rows import Rows
from carbonbench.families.base import InvalidPredictions, class_names

REAL_ROWS = 4
TOLERANCE = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 5e-2}
_FIX = (
    "Have `adapt` return all that it learns, rather than change what `setup` made; draw only from "
    "the seed; and declare the files that it reads in `resources`."
)


class Probes:
    def __init__(self, fitted: Fitted, rows: Rows, precision: str, is_hosted: bool) -> None:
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
