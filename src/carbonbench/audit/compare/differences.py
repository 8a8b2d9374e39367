"""Every setting and disclosed fact in which two studies differ."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from carbonbench.analysis.reading.panels import Entry
from carbonbench.audit.compare.findings import Difference
from carbonbench.audit.compare.results import Results

Facts = Mapping[str, Any]


def of_studies(a: Results, b: Results) -> Iterator[Difference]:
    recorded = bool(a.study and b.study)
    first, second = (_study_facts(side, side.study if recorded else {}) for side in (a, b))
    for kind in first:
        yield from _between(kind, first[kind], second[kind])
    # A library or a file that only one study loaded is no difference in what both ran.
    yield from _between("software", *_in_both(a.manifest.versions, b.manifest.versions))
    own, other = _in_both(a.code[1], b.code[1])
    if edited := sorted(name for name in own if own[name] != other[name]):
        hashes = ({name: code[name] for name in edited} for code in (own, other))
        yield Difference(kind="software", setting="shared code", a=next(hashes), b=next(hashes))


def stated(found: Iterable[Difference], a: Results, b: Results) -> list[Difference]:
    """What a folder from `analyze` does not say is no difference from a study that was run."""
    if bool(a.study) == bool(b.study):
        return list(found)
    return [d for d in found if (d.b if a.study else d.a) is not None]


def of_tasks(a: Results, b: Results, tasks: tuple[str, str]) -> Iterator[Difference]:
    def facts(side: Results, task: str) -> Facts:
        told = side.task(task).model_dump(mode="json", exclude={"draws"})
        if not (a.study and b.study):
            return told
        # The settings themselves are more exact than their description.
        written = dict(side.study.get("tasks", {}).get(task, {}))
        written["dataset"] = {**(written.get("dataset") or {}), **told["dataset"]}
        return written

    yield from _between("data", facts(a, tasks[0]), facts(b, tasks[1]))


def of_configs(a: Results, b: Results, entries: tuple[Entry, Entry]) -> Iterator[Difference]:
    def facts(side: Results, entry: Entry) -> Facts:
        info = side.info(entry).model_dump(mode="json", exclude={"method", "config", "knobs"})
        code = side.code[0].get(entry.key) if a.code[0] and b.code[0] else None
        return {**info, "code": code, "knobs": entry.knobs}

    for found in _between("method", facts(a, entries[0]), facts(b, entries[1])):
        yield found.model_copy(update={"of": entries[0].name})


def _study_facts(side: Results, study: Facts) -> dict[str, Facts]:
    manifest = side.manifest
    resources = {r.name: f"{r.source} ({r.licence})" for r in manifest.track.resources}
    protocol = manifest.protocol.model_dump(exclude={"analysed_log"})
    if protocol:  # An older study does not say that they were on.
        protocol["fast_paths"] = manifest.protocol.fast_paths
    gates = {name: gate.settings.model_dump(mode="json") for name, gate in manifest.gates.items()}
    return {
        "suite": {"standing": manifest.suite and manifest.suite.label},
        "track": {"data": manifest.track.data, "resources": resources},
        "protocol": protocol | {"on_failure": manifest.on_failure},
        "hardware": {**study.get("hardware", {}), **manifest.hardware.model_dump()},
        "energy": manifest.energy.model_dump(exclude={"offline_costs"}),
        "carbon": manifest.carbon.model_dump(exclude={"whole_study"}),
        "prices": manifest.prices.model_dump(mode="json") if manifest.prices else {},
        "memories": study.get("memories", {}),
        "gates": gates,
        "analysis": manifest.analysis.model_dump(mode="json", by_alias=True),
    }


def _between(kind: str, a: Facts, b: Facts) -> Iterator[Difference]:
    first, second = dict(_flat(a)), dict(_flat(b))
    for setting in first | second:
        if (own := first.get(setting)) != (other := second.get(setting)):
            yield Difference(kind=kind, setting=setting, a=own, b=other)


def _flat(facts: Facts, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in facts.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        elif value != []:
            yield f"{prefix}{key}", value


def _in_both(a: Facts, b: Facts) -> tuple[Facts, Facts]:
    return {key: a[key] for key in a if key in b}, {key: b[key] for key in a if key in b}
