"""Why two studies' figures for one cost may not mean the same."""

from collections.abc import Iterator
from typing import Any

from carbonbench.analysis.reading.columns import is_energy, is_timed
from carbonbench.analysis.reading.panels import Entry
from carbonbench.analysis.tables.scores import counts_tokens
from carbonbench.audit.compare.results import Results
from carbonbench.metering.costs import COSTS
from carbonbench.results.records import BackboneInfo
from carbonbench.stats.settings import PROXY, CostSettings

# The one flag under which two figures can still be compared.
OTHER_RUNS = "measured in different runs"


def cost_flags(cost: str, a: Results, b: Results, entries: tuple[Entry, Entry]) -> list[str]:
    first, second = (dict(_depends_on(cost, *own)) for own in zip((a, b), entries, strict=True))
    flags = [f"different {what}" for what in first | second if first.get(what) != second.get(what)]
    if "hardware" in first:
        if not (a.manifest.hardware and b.manifest.hardware):
            return ["hardware not stated"]
        if entries[0].runs != entries[1].runs and not flags:
            flags.append(OTHER_RUNS)
    return flags


def _depends_on(cost: str, side: Results, entry: Entry) -> Iterator[tuple[str, Any]]:
    manifest, analysis = side.manifest, side.manifest.analysis
    terms = analysis.weighted_costs.get(cost, {})
    parts, backbone = [*terms] or [cost], side.info(entry).backbone or BackboneInfo()
    yield "weights", side.log.proxy if cost == PROXY else terms
    yield "units", analysis.costs.get(cost, CostSettings()).unit
    if is_timed(cost, analysis) or "peak_gpu_memory_bytes" in parts:
        yield "hardware", (manifest.hardware.cpu, manifest.hardware.gpu)
        # A study of class means on n-grams states no precision, and its figures depend on none.
        yield "precision", backbone.tokenizer and manifest.hardware.precision
        for setting in ("threads", "batch_tokens", "query_batch"):
            yield setting, getattr(manifest.protocol, setting)
    if any(map(is_energy, parts)):
        models = manifest.energy.host_model, manifest.energy.gpu_model
        yield "energy sources", [side.plan.energy_source, *models]
    if "co2_g" in parts:
        yield "carbon factors", (manifest.carbon.intensity_g_per_kwh, manifest.carbon.pue)
    if "usd" in parts:
        yield "prices", manifest.prices
    if counts_tokens([cost], analysis):
        yield "tokenizers", entry.tokenizers
    if counts_flops := any(part in COSTS and COSTS[part].unit == "FLOPs" for part in parts):
        yield "FLOP estimators", backbone.flop_estimator
    if is_timed(cost, analysis) or counts_flops or counts_tokens([cost], analysis):
        # Only a model has them, and only a model has a tokenizer.
        yield "fast paths", backbone.tokenizer and manifest.protocol.fast_paths
