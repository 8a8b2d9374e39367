"""From an export's held-out rows to its probabilities, its thresholds and when it abstains."""

from dataclasses import dataclass, field, replace
from statistics import NormalDist

import numpy as np

from carbonbench.core.errors import counted, listed
from carbonbench.deploy.fitted import Fitted
from carbonbench.deploy.holding_out import (
    FEW_ROWS,
    FullFit,
    HeldOutResults,
    ask,
    predicted,
    scope_of,
)
from carbonbench.deploy.manifest import HeldOut
from carbonbench.deploy.rows import TaskRows
from carbonbench.families.open_set import is_out_of_scope
from carbonbench.families.registry import FAMILIES
from carbonbench.families.thresholds import Thresholds
from carbonbench.methods.common.held_out import top_scores
from carbonbench.methods.common.probabilities import (
    CERTAIN,
    fit_by_class,
    fit_temperature,
    scores_of,
)
from carbonbench.methods.common.scope import Scope
from carbonbench.policy.abstention import Abstention, HeldOutAnswers, calibrated
from carbonbench.policy.novelty import KEEP, NoveltyRule
from carbonbench.runtime.predict import Rules


@dataclass(frozen=True)
class Promise:
    """What is asked of a model that abstains."""

    keep: float = KEEP
    max_error: float | None = None
    error_rate: float = 0.05  # the chance that `max_error` is exceeded after all


@dataclass
class ExportCalibration:
    scope: Scope | None = None
    abstention: Abstention | None = None
    tested: HeldOutResults | None = None
    temperature: float | None = None
    temperatures: list[float] = field(default_factory=list)
    thresholds: Thresholds | None = None

    @property
    def held_out(self) -> HeldOut | None:
        """With Wilson's interval at 95%."""
        if (tested := self.tested) is None:
            return None
        count, right = len(tested.truth), len(tested.truth) - int(_wrong(tested).sum())
        z = NormalDist().inv_cdf(0.975)
        reach = z * (right * (count - right) / count + z * z / 4) ** 0.5
        lo, hi = ((right + z * z / 2 + side * reach) / (count + z * z) for side in (-1, 1))
        ends = {"lo": max(lo, 0.0), "hi": min(hi, 1.0)}
        return HeldOut(rows=count, refitted=tested.refitted, accuracy=right / count, **ends)


def calibrate(fit: FullFit, promise: Promise) -> ExportCalibration:
    scope, tested = ask(fit, many=promise.max_error is not None)
    rows, asked = fit.rows, (promise.keep, promise.max_error, promise.error_rate)
    if tested is None:
        nothing = HeldOutAnswers.by_nearness(np.empty(0), np.empty(0, int))
        return ExportCalibration(scope, calibrated(nothing, *asked))
    found, scores = ExportCalibration(scope), scores_of(tested.given, len(rows.classes))
    if not (family := FAMILIES[rows.family]).label_sets:
        truth, sizes = np.array(tested.truth), np.bincount(rows.support.labels)
        found.temperature = alike = fit_temperature(scores, truth, tested.weights)
        found.temperatures = fit_by_class(scores, truth, tested.weights, sizes, alike)
        rules = Rules(found.temperatures)
    elif tested.given.scores and (cuts := family.thresholds(scores, tested.truth)):
        # Each class of each row is a choice between no and yes.
        margins = (scores - cuts.above).reshape(-1, 1)
        truth = np.ravel(family.marks(tested.truth, len(rows.classes))).astype(int)
        found.temperature = fit_temperature(np.pad(margins, [(0, 0), (1, 0)]), truth)
        found.thresholds, tested = cuts, _cut(tested)
        rules = Rules([found.temperature], cuts.above, cuts.at_least_one)
    else:
        rules = Rules([CERTAIN], [0.5] * len(rows.classes))
    inside = np.array([not is_out_of_scope(rows.items[at].label) for at in tested.asked])
    held = HeldOutAnswers(
        nearness=_nearness(tested),
        # Low scores are right for an input to which no label applies, so they tell no stray.
        top=np.zeros(len(scores)) if family.label_sets else top_scores(tested.given),
        confidence=rules.confidence(scores),
        wrong=_wrong(tested),
        groups=tested.groups,
        named=_named(tested),
    )
    held = HeldOutAnswers(*(own[inside] for own in held))
    found.tested = tested
    found.abstention = calibrated(held, *asked, len(rows.items), rows.lone_share)
    found.abstention.none_class = next(iter(_none_classes(rows)), None)
    if family.label_sets:
        found.abstention.sentences.append("An answer is wrong unless its whole set is right.")
    return found


def calibrate_without_asking(fit: FullFit, promise: Promise) -> ExportCalibration:
    """For a model whose every answer is paid for. Nearness alone needs none."""
    rows = fit.rows
    scope, nearness = scope_of(fit.fitted.method, rows, rows.without([]))
    held = [
        at for unit in rows.units([]) for at in unit if not is_out_of_scope(rows.items[at].label)
    ]
    groups = np.array([rows.items[at].unit for at in held])
    found = calibrated(HeldOutAnswers.by_nearness(nearness[held], groups), promise.keep)
    found.curve, found.none_class = [], next(iter(_none_classes(rows)), None)
    return ExportCalibration(scope, found)


def _cut(tested: HeldOutResults) -> HeldOutResults:
    """Each row by the thresholds of the other half of the groups, which it cannot flatter."""
    family, scores = FAMILIES[tested.rows.family], np.array(tested.given.scores)
    halves = np.unique(tested.groups, return_inverse=True)[1] % 2
    labels = list(tested.given.labels)
    for half in (0, 1):
        own, other = (np.flatnonzero(side) for side in (halves == half, halves != half))
        truth = [tested.truth[at] for at in other]
        if truth and (thresholds := family.thresholds(scores[other], truth)):
            for at, label in zip(own, thresholds.labels(scores[own]), strict=True):
                labels[at] = label
    waiting = iter(labels)
    results = [
        own._replace(given=replace(own.given, labels=[next(waiting) for _ in own.asked]))
        for own in tested.results
    ]
    return replace(tested, results=results)


def _nearness(tested: HeldOutResults) -> np.ndarray:
    return np.concatenate([own.nearness for own in tested.results])


def _wrong(tested: HeldOutResults) -> np.ndarray:
    return np.array([a != b for a, b in zip(tested.truth, tested.given.labels, strict=True)])


def _named(tested: HeldOutResults) -> np.ndarray:
    nones = [None, *map(tested.rows.classes.index, _none_classes(tested.rows))]
    return np.array([label not in nones for label in tested.given.labels])


def _none_classes(rows: TaskRows) -> list[str]:
    one_each = FAMILIES[rows.family].labels_are_classes
    return list(filter(is_out_of_scope, rows.classes)) if one_each else []


def settled(fit: FullFit, keep: float) -> tuple[TaskRows, list[str]]:
    """The rows to learn from, and why: without the out-of-scope ones, unless those help.

    Both ways are judged on held-out rows, by accuracy with "none of these" as an answer. If there
    was a choice, the backbone is left with another fit.
    """
    rows, names = fit.rows, _none_classes(fit.rows)
    if not names or len(rows.classes) - len(names) < 2:
        return rows, []
    strays = [at for at, item in enumerate(rows.items) if item.label in names]
    share, fewer = len(strays) / len(rows.items), rows.without_classes(names)
    # Only one class can stand for none.
    right, away = _judged(_refitted(fit, rows), keep) if len(names) == 1 else (0.0, 0.0)
    without = _refitted(fit, fewer)
    inputs = rows.part(strays[:FEW_ROWS]).inputs
    top = top_scores(predicted(without.fitted, inputs, fit.batch))
    scope = Scope.fit(without.fitted.method, fewer.support)[0]
    unseen = scope.nearness(without.fitted.method, inputs), top
    other_right, other_away = _judged(without, keep, unseen)
    which = f"The {counted(len(strays), 'row')} labelled {listed(map(repr, names))}"
    if (1 - share) * (right - other_right) + share * (away - other_away) >= 1 / len(rows.items):
        return rows, [
            f"{which} are learned as a class, which counts as out of scope. It turns away "
            f"{away:.0%} of such rows, where it would {other_away:.0%} without."
        ]
    return fewer, [
        f"{which} are not learned as a class, since that does no better. Asked to abstain, it "
        f"turns away {other_away:.0%} of them."
    ]


def _refitted(fit: FullFit, rows: TaskRows) -> FullFit:
    fitted = Fitted.fit(fit.built, rows.support, fit.fitted.seed)
    return replace(fit, fitted=fitted, rows=rows, taken=rows.without([]), prompts=())


def _judged(
    fit: FullFit, keep: float, strays: tuple[np.ndarray, np.ndarray] | None = None
) -> tuple[float, float]:
    """The shares of in-scope rows that it answers rightly, and of others that it turns away.

    `strays` are the nearness and top score of the others, where they are not among its rows.
    """
    found = calibrate(fit, Promise(keep))
    if not ((tested := found.tested) and found.abstention):
        return 0.0, 0.0
    rule = NoveltyRule(found.abstention.weight, found.abstention.threshold)
    kept = _named(tested) & rule.keeps(rule.novelty(_nearness(tested), top_scores(tested.given)))
    outside = np.array([is_out_of_scope(fit.rows.items[at].label) for at in tested.asked])
    away = ~rule.keeps(rule.novelty(*strays)) if strays else ~kept[outside]
    right = (kept & ~_wrong(tested))[~outside]
    return right.sum() / max(len(right), 1), away.sum() / max(len(away), 1)
