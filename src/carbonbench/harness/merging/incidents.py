"""What went amiss in a study's jobs, gathered during the merge and put into words."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from carbonbench.core.errors import counted, listed
from carbonbench.harness.jobs.metered_job import EMULATED_BF16
from carbonbench.harness.merging.hosted_incidents import HostedIncidents
from carbonbench.metering.calibration import gpu_watts_two_ways
from carbonbench.metering.neighbours import BUSY_HOST, DESKTOP, FOREIGN_PROCESS
from carbonbench.metering.settings import IdleWatts

SLOW_MACHINE, SENSOR_FAULT, BUSY_IDLE = "slow_machine", "sensor_fault", "busy_calibration"
# A job whose probe took this many times the study's median ran on an unusually slow machine.
SLOW_FACTOR = 1.5
# The share by which a GPU's energy counter and its power reading may differ.
_DISAGREEMENT = 0.2
_FLAGS = {
    FOREIGN_PROCESS: "Another process used the GPU, so time and energy are only upper bounds",
    DESKTOP: "The GPU also drew a desktop, of whose energy only that at rest is subtracted",
    BUSY_HOST: "Other processes kept the CPU busy, so energy is only an upper bound",
    EMULATED_BF16: "The GPU has no bf16 and emulated it, so fp32 or fp16 may cost much less",
    SLOW_MACHINE: f"The machine was over {SLOW_FACTOR:g} times slower than for the median job, "
    "which widens the intervals of time and energy",
    BUSY_IDLE: "Other work raised the idle draw at calibration, so net energy may be too low",
    SENSOR_FAULT: "A sensor's counter fell, stood still or could not be read, so those episodes "
    "fell back to the model, or for a GPU without `hardware.gpu_watts` have no energy",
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


class Incidents:
    def __init__(self, usual_probe_s: float) -> None:
        self._usual_probe_s = usual_probe_s
        self._errors: dict[str, list[str]] = defaultdict(list)
        self._shortfalls: Counter[tuple[str, str]] = Counter()
        self._flagged: dict[str, list[str]] = defaultdict(list)
        self._unread: dict[str, None] = {}
        self._retrained: dict[str, None] = {}
        self._gpu_watts: tuple[float, float] | None = None
        self._busy_idle = False
        self.failures: Counter[str] = Counter()  # by status
        self.hosted = HostedIncidents()

    def add_calibration(self, record: dict[str, Any], declared: IdleWatts) -> None:
        self._gpu_watts = gpu_watts_two_ways(record)
        spoilt = {FOREIGN_PROCESS: declared.gpu is None, BUSY_HOST: declared.host is None}
        self._busy_idle = bool(record["readings"]) and any(map(spoilt.get, record["flags"]))

    def add_job(self, label: str, job: dict[str, Any], fell_back: bool) -> list[str]:
        """Returns its flags."""
        slow = job["probe_s"] > SLOW_FACTOR * self._usual_probe_s
        flags = [*job["flags"], *[SLOW_MACHINE] * slow, *[SENSOR_FAULT] * fell_back]
        flags += [BUSY_IDLE] * self._busy_idle
        for flag in flags:
            self._flagged[flag].append(label)
        if job["unread"]:
            self._unread[job["unread"]] = None
        return flags

    def add_episode(self, label: str, record: dict[str, Any]) -> None:
        if record["status"] != "ok":
            self.failures[record["status"]] += 1
            self._errors[label].append(f"{record['status']}: {record['error']}")
        artefacts = record.get("artefacts") or {}
        self._shortfalls.update((label, kind) for kind in _SHORTFALLS if artefacts.get(kind))

    def compare_artefacts(self, label: str, used: str, stored: str | None) -> None:
        if used != stored:
            self._retrained[label] = None

    def warnings(self) -> Iterator[str]:
        for label in self._retrained:
            yield (
                f"{label} ran on an artefact that was lost since, and training again gave another. "
                "`run --remeasure` runs all its shards on one."
            )
        for (label, shortfall), episodes in self._shortfalls.items():
            yield f"{label} {_SHORTFALLS[shortfall]}, in {counted(episodes, 'episode')}."
        for label, errors in self._errors.items():
            yield f"{label} failed in {counted(len(errors), 'episode')}. The first was {errors[0]}"
        yield from self.hosted.warnings()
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
        yield from self.hosted.cautions()
        for flag, jobs in self._flagged.items():
            yield (
                f"{_FLAGS[flag]}, in {counted(len(jobs), 'job')}: {listed(jobs, 3)}. "
                f"The log's `flags` say `{flag}`; `run --remeasure` measures afresh."
            )
