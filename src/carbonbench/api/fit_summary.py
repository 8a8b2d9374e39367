"""What `fit` found, in a few lines and as `fit --json` prints it."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from carbonbench.analysis.deciding import words
from carbonbench.analysis.deciding.classes import with_recalls
from carbonbench.analysis.deciding.notes import USUAL_SHARE
from carbonbench.analysis.deciding.result import Interval, Named, Recall, Recommendation
from carbonbench.analysis.wording import amount
from carbonbench.deploy.manifest import ModelManifest, MoreLabels

_UNTESTED = (
    "There is no estimate: each class has one row, or one group of related rows, so none can be "
    "held out. A second row of each would give one."
)
_IN_SCOPE = " That is for rows in scope, as the model learned no others."
_PRIVATE = " It holds traces of your rows, so share it only as you would them."


class FitSummary(BaseModel):
    method: str
    config: str
    metric: str
    estimate: Interval | None  # None where nothing could be held out
    latency_p50: float | None  # of the exported model, in seconds
    latency_p95: float | None
    size_bytes: int
    portable: bool
    weakest_classes: list[Recall]
    more_labels: MoreLabels | None
    model: Path
    results: Path | None  # the study's
    lines: list[str]
    warnings: list[str]


def summary_of(
    manifest: ModelManifest,
    found: Recommendation | None,
    metric: str,
    model: Path,
    results: Path,
    warnings: list[str],
) -> FitSummary:
    """`found` is None where no study could run."""
    expected, speed = manifest.expected, manifest.speed
    # Rows that are out of scope are a class in the study, and may be none of the model's.
    weakest = [c for c in (found.weakest_classes if found else ()) if c.name in manifest.classes]
    return FitSummary(
        method=manifest.method,
        config=manifest.config,
        metric=metric,
        estimate=Interval.model_validate(expected.model_dump()) if expected else None,
        latency_p50=speed.latency_p50 if speed else None,
        latency_p95=speed.latency_p95 if speed else None,
        size_bytes=(size := sum((model / name).stat().st_size for name in manifest.files)),
        portable=manifest.is_portable,
        weakest_classes=weakest,
        more_labels=manifest.more_labels,
        model=model,
        results=results if found else None,
        lines=list(_lines(manifest, found, weakest, size)),
        warnings=list(dict.fromkeys(warnings)),
    )


def expectation_of(manifest: ModelManifest, found: Recommendation) -> str:
    assert manifest.expected
    shown, rows = found.basis.learned_from or manifest.rows, manifest.rows
    capped = f" Those learned from {shown:,} of the {rows:,} rows, so expect the upper part."
    is_capped = manifest.expected.source == "study" and shown < USUAL_SHARE * rows
    is_own = len(manifest.classes) < (found.basis.classes or 0)
    return manifest.expected.sentences[0] + capped * is_capped + _IN_SCOPE * is_own


def _lines(
    manifest: ModelManifest, found: Recommendation | None, weakest: list[Recall], size: int
) -> Iterator[str]:
    name, expected = Named(method=manifest.method, config=manifest.config).name, manifest.expected
    if found and expected:
        yield f"Chose {name}: {words.reason(found)}."
        yield expectation_of(manifest, found)
        yield from found.cautions
    else:
        yield f"Chose {name}: the first candidate, since none could be tested."
        yield _UNTESTED
    if manifest.staging:
        yield str(manifest.staging)
    about = f"{manifest.speed} The model takes {amount(size / 1e6)} MB"
    about += ", and runs without torch or CarbonBench" * manifest.is_portable
    yield f"{about}." + _PRIVATE * manifest.contains_examples
    if found:
        named = with_recalls(weakest) or "none, as it missed no held-out row"
        yield f"Weakest classes, with the share of their rows that it finds: {named}."
    if manifest.more_labels:
        yield manifest.more_labels.sentence
    if manifest.abstention:
        yield " ".join(manifest.abstention.sentences)
        yield from manifest.abstention.curve_in_brief()
