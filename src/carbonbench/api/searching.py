"""Where `fit` spends more: on the quickest runtime that works, and on further encoders."""

from pathlib import Path
from statistics import fmean

from carbonbench.analysis.deciding.cheapest import MOST_LOST, TOLERANCE
from carbonbench.analysis.deciding.result import Candidate, Recommendation
from carbonbench.api.candidates import LARGER, Embedder
from carbonbench.backbones import registry
from carbonbench.backbones.runtimes import on_runtime
from carbonbench.core import events
from carbonbench.core.errors import UserError
from carbonbench.core.store import Store
from carbonbench.data.examples import Data
from carbonbench.families.registry import FAMILIES
from carbonbench.harness.launching.preparation import fetch_derived
from carbonbench.results.folder import ResultsFolder
from carbonbench.results.frames import predictions_frame

_QUICKEST_FIRST, _STATIC = ("int8", "onnx"), "static"
# A larger encoder costs this many times as much, and mends about this share of the near misses.
_DEARER, _MENDED = 5, 0.2
_ONE_SIDED_95 = 1.645
_NEAR = 3  # a miss is near if the label is among this many best classes
_MOST_ROWS = 5000  # for a larger encoder, which takes minutes on as many


def on_best_runtime(
    backbone: str, data: Data, warnings: list[str], store: Store | None = None
) -> Embedder:
    """It is fetched and converted here, so that a refusal can be met by the next runtime."""
    spec, refusal = registry.resolve(backbone, store or Store()), None
    if data.modality not in spec.modalities or "embed" not in spec.capabilities:
        cause = f"'{backbone}' is no encoder of {data.modality}."
        raise UserError(cause, "Name another backbone, or leave it to the default.")
    for runtime in _QUICKEST_FIRST:
        try:
            converted = on_runtime(spec, runtime)
        except UserError:  # It is no encoder of that kind, and runs as it is.
            break
        try:
            for part in converted.parts or [converted]:
                if part.source:
                    fetch_derived(part)
            return Embedder(backbone, runtime)
        except UserError as error:
            refusal = error
    if refusal and not registry.is_fetched(spec):
        raise refusal
    if refusal:
        warnings.append(f"{refusal.cause} So it runs on torch, and its model is not portable.")
    return Embedder(backbone)


def further_encoders(
    first: Embedder, data: Data, results: Path, found: Recommendation, warnings: list[str]
) -> list[Embedder]:
    """Those that may pay, going by what the study made of the `first`."""
    tried = [own for own in found.candidates if own.knobs.get("backbone") == first.backbone]
    best = max(tried, key=lambda own: own.utility.value, default=None)
    if best is None or data.modality != "text":
        return []
    if found.choice and best.standing == "over_budget":
        may_pay = best.utility.value - found.choice.utility.value > MOST_LOST
        return [Embedder(first.backbone, _STATIC)] if may_pay else []
    limits = found.budgets.items()
    if not (
        first.backbone in LARGER
        and found.choice
        and (found.choice in tried or "stages" in found.choice.knobs)
        and len(data.examples) <= _MOST_ROWS
        and all(_DEARER * best.costs[cost].value <= limit for cost, limit in limits)
        and _MENDED * _at_least(_near_misses(data, results, best), best) > TOLERANCE
    ):
        return []
    events.note(f"A larger encoder may pay, so {LARGER[first.backbone]} is tried too.")
    try:
        return [on_best_runtime(LARGER[first.backbone], data, warnings)]
    except UserError as error:
        warnings.append(f"A larger encoder might do better, but could not be tried. {error.cause}")
        return []


def _at_least(share: float, own: Candidate) -> float:
    """With 95% confidence, so that a small table's luck starts no large download."""
    rows = own.clusters or 1
    return share - _ONE_SIDED_95 * (share * (1 - share) / rows) ** 0.5


def _near_misses(data: Data, results: Path, own: Candidate) -> float:
    """Their share of the rows. A label that is far from the answer is more likely wrong itself."""
    if not FAMILIES[data.family].labels_are_classes:
        return 1 - own.utility.value
    answers = predictions_frame(ResultsFolder(results), method=own.method, config=own.config)
    ranks = (
        sum(score > scores[label] for score in scores.values())
        for label, scores in zip(answers["label"], answers["scores"], strict=True)
        if scores
    )
    return fmean(0 < rank < _NEAR for rank in ranks)
