"""The rules for methods and users' backbones, tried on two episodes or a block, in this process."""

import copy
import hashlib
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from carbonbench.backbones.plugged import Plugged, check_loads_alike
from carbonbench.backbones.spec import BackboneSpec, Runtime
from carbonbench.core.block_settings import Continual
from carbonbench.core.errors import UserError
from carbonbench.core.seeding import seed_global_generators
from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.harness.worker.building import runtime_of
from carbonbench.harness.worker.runner import IndependentRunner, Runner
from carbonbench.harness.worker.runner_continual import ContinualRunner, KeptOutside
from carbonbench.metering.costs import PHASES
from carbonbench.metering.ledger import COUNTERS, Ledger
from carbonbench.methods.base import Method
from carbonbench.methods.common.tuning import TuningMethod
from carbonbench.study.specs import Setup

Case = tuple[Support, Queries]
Build = Callable[[Ledger], Method]  # a new instance on a new backbone, set up for episodes

DETERMINISTIC = "It is not deterministic for a seed"
FORGETS = "Something survives an episode"
INDEPENDENT = "A query depends on the others"
RESTORES = "It leaves the backbone changed"
COUNTED = "A cost is not counted"
# Each rule is named by the sentence that reports its breach.
RULES = (DETERMINISTIC, FORGETS, INDEPENDENT, RESTORES, COUNTED)
EMBEDS = "Its backbone is at fault"

# How far rounding may move a score, as when a query is packed with other neighbours.
TOLERANCE = {"fp32": 1e-3, "fp16": 5e-2, "bf16": 0.25}
LEAST_BILLED = 0.9  # of the FLOPs that torch was seen to run
MOST_EMBEDDED = 32  # inputs, on which a user's backbone is tried


class Breach(NamedTuple):
    rule: str
    evidence: str


class TrialEpisode(NamedTuple):
    """An episode, with what makes the runner that is to meet it."""

    support: Support
    queries: Queries
    runner: Callable[[Method, Ledger], Runner] = IndependentRunner


@dataclass(frozen=True)
class _Outcome:
    predictions: Predictions
    counts: dict[str, float | None]


def breaches(
    build: Build, first: TrialEpisode, second: TrialEpisode, precision: str = "fp32"
) -> list[Breach]:
    """At most one for each of RULES. A method's own exception passes through."""
    used, tolerance = _Subject(build), TOLERANCE[precision]
    weights = used.weights()
    expected = used.run(first)
    found = dict.fromkeys(RULES, "")
    found[COUNTED] = next(_uncounted(used, second, weights), "")
    if used.weights() != weights:
        found[RESTORES] = "Its weights differ after an episode. Train through a `TuningMethod`."
    # A method may keep only what it met first, so another instance begins with the other episode.
    change = _change(expected, _after(build, second, first), tolerance)
    if change and (anew := _change(expected, _after(build, first), tolerance)):
        found[DETERMINISTIC] = (
            f"In a new instance, {anew}. Draw from `seed` alone, and keep nothing in globals."
        )
    elif change := change or _change(expected, used.run(first), tolerance):
        found[FORGETS] = f"After other episodes, {change}. Keep things only in `adapt`'s state."
    elif not used.method.is_transductive(used.method.knobs):
        found[INDEPENDENT] = next(_dependence(used, first, expected.predictions, tolerance), "")
    return [Breach(rule, evidence) for rule, evidence in found.items() if evidence]


def backbone_breaches(setup: Setup, inputs: Sequence[Any]) -> list[Breach]:
    """Of its plug-in backbones. They are tried first, since a method would get their blame."""
    runtime, some = runtime_of(setup.hardware), list(inputs[:MOST_EMBEDDED])
    for spec in (part for own in setup.models for part in own.parts or [own] if part.plugin):
        try:
            _try_backbone(spec, runtime, some)
        except UserError as error:
            return [Breach(EMBEDS, str(error))]
    return []


def _try_backbone(spec: BackboneSpec, runtime: Runtime, inputs: list[Any]) -> None:
    seed_global_generators(0)
    backbone, tolerance = Plugged(spec, runtime, Ledger()), TOLERANCE[runtime.precision]
    rows = backbone.rows_of(inputs)
    backbone.check_alone(inputs, rows, tolerance)
    backbone.declared("tokens", inputs)
    if (declared := backbone.declared("flops", inputs)) is not None and "torch" in sys.modules:
        with _torch_counter() as counter:
            backbone.rows_of(inputs)
        if declared < LEAST_BILLED * (ran := counter.get_total_flops()):
            raise UserError(
                f"Torch ran {ran:.3g} FLOPs, but '{spec.name}' declares {declared:.3g}.",
                "Count two for a multiply-add, or remove `flops` to leave them unknown.",
            )
    del backbone  # so that two are never in memory
    seed_global_generators(1)  # Workers load it under no common seed.
    check_loads_alike(spec.name, rows, Plugged(spec, runtime, Ledger()).rows_of(inputs), tolerance)


def block_breaches(
    build: Build, settings: Continual, block: Sequence[Case], tolerance: float
) -> list[Breach]:
    """The continual track's rules. A state over the limit, or an exception, passes through."""
    runner = ContinualRunner(build(ledger := Ledger()), ledger, settings)
    runner.run(*copy.deepcopy(block[0]), 0)  # the warm-up
    try:
        first, again = list(run_block(runner, block)), list(run_block(runner, block))
    except KeptOutside as error:
        return [Breach(FORGETS, str(error))]
    for position, (expected, found) in enumerate(zip(first, again, strict=True)):
        if change := _moved(expected, found, list(range(len(expected.labels))), tolerance):
            evidence = f"At position {position} of a block, {change}. Draw from `seed` alone."
            return [Breach(DETERMINISTIC, evidence)]
    return []


def run_block(runner: ContinualRunner, block: Sequence[Case]) -> Iterator[Predictions]:
    carried = None
    for position, case in enumerate(block):
        seed_global_generators(position)
        runner.ledger.reset()
        runner.layout = {"position": position, "state": carried}
        returned = runner.run(*copy.deepcopy(case), position)
        carried = runner.finish()
        yield runner.method.context.family.check(returned, *case)


class _Subject:
    def __init__(self, build: Build) -> None:
        self.ledger = Ledger()
        self.method = build(self.ledger)
        self._support: Support | None = None

    def run(self, case: TrialEpisode) -> _Outcome:
        self._support, queries, runner = case
        seed_global_generators(0)
        self.ledger.reset()
        returned = runner(self.method, self.ledger).run(*copy.deepcopy(case[:2]), 0)
        read, counts = self.ledger.read(), dict[str, float | None]()
        for cost in COUNTERS:
            parts: list[Any] = [read[f"{cost}_{phase}"] for phase in PHASES]
            counts[cost] = None if None in parts else sum(parts)
        return _Outcome(self.method.context.family.check(returned, case[0], queries), counts)

    def weights(self, restored: bool = True) -> str | None:
        """A hash of the model's weights and buffers: as the next episode finds them, or now."""
        model = getattr(self.method.backbone, "model", None)
        if model is None:
            return None
        if restored and self._support:
            self.method.backbone.begin_episode(self._support)
        found = hashlib.sha256()
        for tensor in model.state_dict().values():
            found.update(tensor.double().cpu().contiguous().numpy().tobytes())
        return found.hexdigest()


def _after(build: Build, *cases: TrialEpisode) -> _Outcome:
    """Of the last of these episodes, in a new instance."""
    return list(map(_Subject(build).run, cases))[-1]


def _uncounted(subject: _Subject, case: TrialEpisode, weights: str | None) -> Iterator[str]:
    counts, ran = subject.run(case).counts, 0
    if "torch" in sys.modules:
        # In a run of its own, since it hides products from a backbone that counts them too.
        with _torch_counter() as counter:
            subject.run(case)
        ran = counter.get_total_flops()
    if not (subject.ledger.backbone_was_called or subject.method.model_free):
        yield (
            "It calls no backbone, so its tokens and FLOPs are unknown. Call `self.backbone`, "
            "or set `model_free = True` if it runs no model and multiplies no matrices."
        )
    if counts["flops"] is not None and counts["flops"] < LEAST_BILLED * ran:
        yield (
            f"Torch ran {ran:.3g} FLOPs, but {counts['flops']:.3g} were billed. Use the "
            "backbone's capabilities, and `self.context.declare` the rest."
        )
    # With no step, an adapter is drawn afresh and nothing is trained.
    only_drawn = isinstance(subject.method, TuningMethod) and not counts["backward_passes"]
    if not (counts["params"] or only_drawn) and subject.weights(restored=False) != weights:
        yield "It changes weights, but bills no `params`. Train through a `TuningMethod`."


def _torch_counter() -> Any:
    """It owes nothing to the backbones' meters. Its table lacks oneDNN's product."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode
    from torch.utils.module_tracker import ModuleTracker

    class NoTracker(ModuleTracker):
        """Only the total is read, and tracking modules fails on a view of a trained weight."""

        def __enter__(self) -> Any:
            return self

        def __exit__(self, *_: Any) -> None:
            pass

    def product(rows: Any, *_: Any, out_shape: Any, **__: Any) -> int:
        return 2 * math.prod(rows) * out_shape[-1]

    def convolution_backward(outputs: Any, inputs: Any, weight: Any, *rest: Any, **_: Any) -> int:
        """Torch counts a grouped one's as if it had no groups."""
        transposed, wanted = rest[4], rest[7]
        uses = math.prod(inputs if transposed else outputs) // weight[0]
        return 2 * uses * math.prod(weight) * sum(wanted[:2])

    linear = getattr(torch.ops.mkldnn, "_linear_pointwise", None)
    rules: dict[Any, Any] = {torch.ops.aten.convolution_backward: convolution_backward}
    rules |= {linear: product} if linear else {}
    counter = FlopCounterMode(display=False, custom_mapping=rules)
    counter.mod_tracker = NoTracker()
    return counter


def _dependence(
    subject: _Subject, case: TrialEpisode, expected: Predictions, tolerance: float
) -> Iterator[str]:
    """Queries keep their places, since a method may draw for each one in turn."""
    inputs = case.queries.inputs
    stand_in = (case.support.inputs or inputs)[0]
    trials = [([0], inputs[:1])]
    for kept in (range(0, len(inputs), 2), range(1, len(inputs), 2)):
        others = [x if place in kept else stand_in for place, x in enumerate(inputs)]
        trials.append((list(kept), others))
    for places, asked in trials:
        found = subject.run(case._replace(queries=Queries(asked))).predictions
        if change := _moved(expected, found, places, tolerance):
            yield f"Beside other queries, {change}. If that is meant, define `is_transductive`."


def _change(expected: _Outcome, found: _Outcome, tolerance: float) -> str | None:
    for cost, before in expected.counts.items():
        if (after := found.counts[cost]) != before:
            return f"the same episode cost {after} {cost}, not {before}"
    places = list(range(len(expected.predictions.labels)))
    return _moved(expected.predictions, found.predictions, places, tolerance)


def _moved(
    expected: Predictions, found: Predictions, places: list[int], tolerance: float
) -> str | None:
    for place in places:
        before, after = expected.labels[place], found.labels[place]
        if expected.scores and found.scores:
            scores = expected.scores[place], found.scores[place]
            if not _close(*scores, tolerance):
                return f"query {place} has the scores {scores[1]!r:.80}, not {scores[0]!r:.80}"
            if None not in (before, after) and _close(
                scores[0][before], scores[0][after], tolerance
            ):
                continue  # a tie, which rounding may break either way
        if not _close(before, after, tolerance):
            return f"query {place} is predicted as {after!r:.80}, not {before!r:.80}"
    return None


def _close(a: Any, b: Any, tolerance: float) -> bool:
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        return all(_close(x, y, tolerance) for x, y in zip(a, b, strict=True))
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=tolerance, abs_tol=tolerance)
    return bool(a == b)
