"""What went amiss in a study's jobs, gathered during the merge and put into words."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from statistics import median

from carbonbench.core.errors import counted, listed
from carbonbench.families.replies import UNANSWERED
from carbonbench.harness.records import EpisodeRecord, ShardLog
from carbonbench.metering import flags
from carbonbench.metering.curve import curves_of
from carbonbench.metering.raw import CalibrationRecord, ShardRaw
from carbonbench.metering.settings import IdleWatts
from carbonbench.results.records import JobRecord
from carbonbench.study.rerunning import TO_DEBUG

# A job whose probe took this many times the study's median ran on an unusually slow machine.
SLOW_FACTOR = 1.5
# The share by which a GPU's energy counter and its power reading may differ.
_DISAGREEMENT = 0.2
_FLAGS = {
    flags.FOREIGN_PROCESS: "Another process used the GPU, so time and energy are only upper bounds",
    flags.DESKTOP: "The GPU also drew a desktop, of whose energy only that at rest is subtracted",
    flags.BUSY_HOST: "Other processes kept the CPU busy, so energy is only an upper bound",
    flags.EMULATED_BF16: "The GPU has no bf16 and emulated it, so fp32 or fp16 may cost much less",
    flags.SLOW_MACHINE: f"The machine was over {SLOW_FACTOR:g} times slower than for the median "
    "job, which widens the intervals of time and energy",
    flags.BUSY_IDLE: "Other work raised the idle draw at calibration, so net energy may be too low",
    flags.SENSOR_FAULT: "A sensor's counter fell, stood still or could not be read, so those "
    "episodes fell back to the model, or for a GPU without `hardware.gpu_watts` have no energy",
}
# Artefacts which say that a method saw less than the study gave it or asked of it.
_SHORTFALLS = {
    "truncated_inputs": "had inputs cut at the model's length limit",
    "dropped_demonstrations": "dropped demonstrations that did not fit the model's context",
    "missing_demonstrations": "asked for more demonstrations than the support holds",
    "missing_candidates": "found fewer candidates in its memory than `pool` asks for",
    "missing_retrieved": "found fewer items in its memory than `retrieved` asks for",
    "cut_off_replies": "had replies cut off, which a higher `max_tokens` would mend",
    "refused_replies": "had queries that the service or its filter declined, which count as wrong",
    "unmatched_replies": "had replies that matched no answer and count as wrong",
}
_ALL_CUT_OFF = (
    "Every reply reached `max_tokens` before it ended, as when a model reasons, so this config has "
    "no result. Raise that knob, to some thousands for a reasoning model."
)


def never_answered(shards: Iterable[ShardLog]) -> str | None:
    """The error of each of a hosted config's episodes, if it never got to an answer."""
    cut_off = False
    for shard in shards:
        meters = shard.meters
        for record in (record for record in shard.records if record.status == "ok"):
            endings = {request.ending for request in meters[record.episode].requests}
            # A reply that matches a class is an answer, however it ends.
            labels = record.labels or []
            unanswered = (record.artefacts or {}).get(UNANSWERED, labels)
            if "whole" in endings or len(unanswered) < len(labels):
                return None
            cut_off |= "cut_off" in endings
    return _ALL_CUT_OFF if cut_off else None


@dataclass
class _Requests:
    """What a hosted model's service did with one config's."""

    sent: int = 0
    uncounted: int = 0
    retried: int = 0
    replayed: int = 0
    waited: float = 0.0
    models: set[str] = field(default_factory=set)

    def warnings(self, label: str) -> Iterator[str]:
        if self.uncounted:
            yield (
                f"{label} got no `usage` for {self.uncounted:,} of {self.sent:,} requests, so "
                "those episodes' tokens and price are null, and a prompt that the server cut "
                "would go unnoticed."
            )
        if self.retried:
            yield (
                f"{label} waited {self.waited:,.1f} s on rate limits and faults of the service, "
                f"in {self.retried:,} of {self.sent:,} requests. That is logged as "
                "`seconds_waiting`, and is not in `seconds`."
            )
        if len(self.models) > 1:
            yield f"{label} was answered by several models: {listed(sorted(self.models))}."


class Incidents:
    def __init__(self, usual_probe_s: float) -> None:
        self._usual_probe_s = usual_probe_s
        self._failed: Counter[str] = Counter()  # by label
        self._first_failures: dict[str, str] = {}
        self._shortfalls: Counter[tuple[str, str]] = Counter()
        self._flagged: dict[str, list[str]] = defaultdict(list)
        self._requests: dict[str, _Requests] = defaultdict(_Requests)
        self._unread: dict[str, None] = {}
        self._retrained: dict[str, None] = {}
        # In calibration's long window: by the jobs' sensor, and by the GPU's own power reading.
        self._gpu_watts: tuple[float, float] | None = None
        self._busy_idle = False
        self.failures: Counter[str] = Counter()  # by status

    def add_calibration(self, record: CalibrationRecord, declared: IdleWatts) -> None:
        curve = curves_of(record.readings).get("gpu")
        if curve and record.gpu_watts_shown and (watts := curve.watts(*record.long[:2])):
            self._gpu_watts = watts, median(record.gpu_watts_shown)
        replaced_by = {flags.FOREIGN_PROCESS: declared.gpu, flags.BUSY_HOST: declared.host}
        spoilt = (flag in record.flags and watts is None for flag, watts in replaced_by.items())
        self._busy_idle = bool(record.readings) and any(spoilt)

    def add_job(self, label: str, job: JobRecord, fell_back: bool) -> list[str]:
        """Returns its flags."""
        holds = {
            flags.SLOW_MACHINE: job.probe_s > SLOW_FACTOR * self._usual_probe_s,
            flags.SENSOR_FAULT: fell_back,
            flags.BUSY_IDLE: self._busy_idle,
        }
        found = [*job.flags, *filter(holds.get, holds)]
        for flag in found:
            self._flagged[flag].append(label)
        if job.unread:
            self._unread[job.unread] = None
        return found

    def add_requests(self, label: str, raw: ShardRaw) -> None:
        for request in (request for meter in raw.meters for request in meter.requests):
            own = self._requests[label]
            own.sent += 1
            own.uncounted += request.input is None
            own.retried += request.waited > 0
            own.replayed += request.replayed
            own.waited += request.waited
            own.models.update(filter(None, [request.model]))

    def add_episode(self, label: str, record: EpisodeRecord, command: Callable[[int], str]) -> None:
        """`command` gives the one that runs an episode again."""
        if record.status != "ok":
            self.failures[record.status] += 1
            self._failed[label] += 1
            if label not in self._first_failures:
                self._first_failures[label] = (
                    f"The first was episode {record.episode}, with {record.status}: {record.error}"
                    f"\n{TO_DEBUG}{command(record.episode)}"
                )
        for kind in filter((record.artefacts or {}).get, _SHORTFALLS):
            self._shortfalls[label, kind] += 1

    def compare_artefacts(self, label: str, used: str | None, stored: str | None) -> None:
        if used != stored:
            self._retrained[label] = None

    def warnings(self) -> Iterator[str]:
        for label in self._retrained:
            yield (
                f"{label} ran on trained weights that were lost since, and training again gave "
                "others. `run --remeasure` runs all its episodes on the same."
            )
        for (label, shortfall), episodes in self._shortfalls.items():
            yield f"{label} {_SHORTFALLS[shortfall]}, in {counted(episodes, 'episode')}."
        for label, count in self._failed.items():
            yield f"{label} failed in {counted(count, 'episode')}. {self._first_failures[label]}"
        for label, requests in self._requests.items():
            yield from requests.warnings(label)
        for reason in self._unread:
            yield f"A GPU's energy was not measured. {reason}"
        if self._gpu_watts and not math.isclose(*self._gpu_watts, rel_tol=_DISAGREEMENT):
            by_counter, shown = self._gpu_watts
            yield (
                f"During calibration the GPU's energy counter gave {by_counter:.0f} W, but its "
                f"power reading {shown:.0f} W, so its Joules may be wrong by as much. "
                "`hardware.sensor: codecarbon` reads the counter less often, which may help."
            )

    def cautions(self) -> Iterator[str]:
        """On the conditions in which time and energy were measured."""
        if labels := [label for label, requests in self._requests.items() if requests.replayed]:
            yield (
                f"Replies that were paid for earlier were used again, for {listed(labels, 3)}. "
                "Each counts with the tokens and time that it took then."
            )
        for flag, jobs in self._flagged.items():
            yield (
                f"{_FLAGS[flag]}, in {counted(len(jobs), 'job')}: {listed(jobs, 3)}. "
                f"The log's `flags` say `{flag}`; `run --remeasure` measures afresh."
            )
