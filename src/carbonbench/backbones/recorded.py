"""A backbone in metered episodes: it records each call, so that equal calls have one cost."""

import hashlib
import os
import pickle
import tempfile
import threading
from collections import Counter
from dataclasses import dataclass
from itertools import compress
from typing import Any

from carbonbench.backbones.base import Backbone
from carbonbench.backbones.capabilities import Matrix
from carbonbench.backbones.plugged import BEYOND_ROUNDING, check_loads_alike
from carbonbench.backbones.stand_in import KEY_BYTES, Wrapper, input_keys, truncated
from carbonbench.backbones.table import EmbeddingTable, LookingUp
from carbonbench.core.types import Support
from carbonbench.metering.ledger import CLOCKS, COUNTERS
from carbonbench.metering.memory import PeakMemory, Peaks
from carbonbench.metering.raw import BackboneCall
from carbonbench.runtime.predict import unit_length


@dataclass(frozen=True)
class _Made:
    """A call's result, with all that making it cost."""

    result: Any
    truncated: list[bool]
    clocks: dict[str, float]
    counts: dict[str, float | None]
    peaks: Peaks


class RecordedBackbone(Wrapper):
    """Configs use it one after another. A model's call that an earlier one made is replayed.

    That holds within one episode, and for another config only: each is billed what it would have
    paid alone. Results wait in a file, where they add nothing to peak memory.
    """

    def __init__(self, backbone: Backbone, memory: PeakMemory) -> None:
        self._real, self._memory, self._lends = backbone, memory, False
        self._adapting: LookingUp | None = None
        self._unmatched: EmbeddingTable | None = None  # made by a plug-in in another process
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._places: dict[tuple[int, str], tuple[int, int]] = {}  # there, by episode and key
        self.begin_recording(0)
        super().__init__(backbone.spec, backbone.runtime, backbone.ledger)

    def begin_config(self, borrows: bool, lends: bool, table: EmbeddingTable | None = None) -> None:
        """Whether another config went before it on the same episodes, and whether one follows.

        A `table` answers while it adapts, and never while it predicts.
        """
        self._adapting = LookingUp(self._real, [table], self._truncated) if table else None
        self._unmatched = table if self.spec.plugins else None
        self._lends = lends and self.spec.has_model  # others may be fitted as they are called
        if not borrows:
            self._places.clear()
            self._file.truncate(self._file.seek(0))

    def begin_recording(self, episode: int) -> None:
        self._episode, self.calls, self._seen = episode, list[BackboneCall](), Counter[bytes]()

    def begin_episode(self, support: Support) -> None:
        self._truncated.clear()
        self._real.begin_episode(support)

    def _answer(self, name: str, inputs: list[Any], *options: bool) -> Any:
        ledger, phase = self.ledger, self.ledger.open_phase
        if self._adapting and phase == "adapt":
            return getattr(self._adapting, name)(inputs, *options)
        # The ledger cannot tell apart the calls of several threads.
        if phase is None or threading.current_thread() is not threading.main_thread():
            return self._compute(name, inputs, *options)
        with ledger.unbilled():
            keys, before = input_keys(inputs), ledger.read()
            key = self._key(name, keys or [], options)
            earlier = self._recall(key) if keys else None
            if self._lends and not earlier:
                self._memory.restart()
        result = earlier.result if earlier else self._compute(name, inputs, *options)
        if keys is None:
            return result
        with ledger.unbilled():
            if self._unmatched and name == "embed":
                self._match(self._unmatched, keys, result)
            if made := earlier:
                ledger.count(**made.counts)
                self._memory.include(made.peaks)
            else:
                made = self._keep(key, result, truncated(self._real, name, inputs), before, phase)
            self._truncated.update(compress(keys, made.truncated))
            at, replayed = before[f"seconds_{phase}"], bool(earlier)
            call = {"key": key, "phase": phase, "at": at, "replayed": replayed, **made.clocks}
            self.calls.append(BackboneCall.model_validate(call))
        return result

    def _match(self, table: EmbeddingTable, keys: list[bytes], rows: Matrix) -> None:
        """A support from the table says nothing of queries that another model embeds."""
        places = table.places(keys)
        if (known := places >= 0).any():
            stored = unit_length(table.vectors[places[known]])
            check_loads_alike(self.name, unit_length(rows[known]), stored, BEYOND_ROUNDING)
            self._unmatched = None

    def _key(self, name: str, inputs: list[bytes], options: tuple[bool, ...]) -> str:
        """A call that an episode repeats is another call each time."""
        # A backbone without a model may be fitted by an earlier call, on which its cost depends.
        earlier = self.calls[-1].key if self.calls and not self.spec.has_model else ""
        content = hashlib.sha256(f"{name} {options} {earlier}".encode() + b"".join(inputs)).digest()
        self._seen[content] += 1
        return f"{content[:KEY_BYTES].hex()}.{self._seen[content]}"

    def _recall(self, key: str) -> _Made | None:
        place = self._places.get((self._episode, key))
        return pickle.loads(os.pread(self._file.fileno(), *place)) if place else None

    def _keep(
        self, key: str, result: Any, cut: list[bool], before: dict[str, Any], phase: str
    ) -> _Made:
        after: dict[str, Any] = self.ledger.read()

        def added(column: str) -> Any:
            known = None not in (before[column], after[column])
            return after[column] - before[column] if known else None

        clocks = {clock: added(f"{clock}_embedding") for clock in CLOCKS}
        counts = {cost: added(f"{cost}_{phase}") for cost in COUNTERS}
        made = _Made(result, cut, clocks, counts, self._memory.latest() if self._lends else {})
        if self._lends:
            offset = self._file.tell()
            pickle.dump(made, self._file, protocol=5)
            self._file.flush()
            self._places[self._episode, key] = self._file.tell() - offset, offset
        return made
