"""What `recommend` says, with which the page of a study of hold-outs opens."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from carbonbench.core.errors import UserError
from carbonbench.harness.merging.manifest import Manifest
from carbonbench.report.wording import joined

PREDICTIONS = 1_000_000


@dataclass(frozen=True)
class Advice:
    task: str
    headline: str
    sentences: list[str]
    notes: list[str]


def advice_of(folder: Path, manifest: Manifest) -> Iterator[Advice]:
    """A user's own task is there to be deployed, and the report's intervals are not for that."""
    for task in (name for name, info in manifest.tasks.items() if info.hold_outs):
        with suppress(UserError):  # such as a task whose every episode was excluded
            yield from _advice_on(task, folder)


def _advice_on(task: str, folder: Path) -> Iterator[Advice]:
    # Other pages need neither pandas nor the statistics.
    from carbonbench.report.deciding import words
    from carbonbench.report.deciding.recommend import recommend
    from carbonbench.report.deciding.request import Request

    found = recommend(folder, Request.parse(predictions=PREDICTIONS, task=task))
    if not (found.choice and found.basis.rows):
        return
    bills = [
        f"{words.quantity(found, cost, bill.value)} ({found.units[cost].label.lower()})"
        for cost in ("usd", "seconds", "joules")
        if (bill := found.choice.costs.get(cost))
    ]
    total = f"Adapting once and making {PREDICTIONS:,} predictions takes {joined(bills)}."
    sentences = [words.score_sentence(found, found.choice), total, *found.verdict]
    yield Advice(task, found.headline, sentences, found.notes)
