"""What a reader must know to trust the numbers."""

import math
from collections.abc import Iterator, Sequence
from itertools import permutations

from carbonbench.analysis.analysed import AnalysedLog
from carbonbench.analysis.axes import DEFAULT_AXES
from carbonbench.analysis.data_track import track_cautions, track_notes
from carbonbench.analysis.reading.columns import CONFIG, is_timed, named_costs
from carbonbench.analysis.reading.panels import Panel
from carbonbench.analysis.tables.rows import Row
from carbonbench.analysis.tables.scores import counts_tokens
from carbonbench.analysis.wording import joined, percent, span_of
from carbonbench.core.errors import counted
from carbonbench.metering.costs import COSTS, OF_ONE_TRACK
from carbonbench.results.columns import METERED
from carbonbench.stats.means import MIN_SHARDS

_INTERVALS = {
    "t": "take a mean to be normally distributed",
    "bootstrap": "come from resampling the episodes",
}


def cautions_of(study: AnalysedLog, rule_changes: list[Row]) -> Iterator[str]:
    """Those on the log as a whole."""
    manifest, panels = study.manifest, study.panels
    yield from manifest.suite.cautions if manifest.suite else ()
    yield from track_cautions(manifest.track)
    if study.has_failures:
        yield from _on_failures(panels, manifest.on_failure, rule_changes)
    yield from _on_counts(study)
    yield from _on_mixed_sources(study)
    yield from _on_idle_draw(panels)


def score_cautions(study: AnalysedLog) -> Iterator[str]:
    """Those on the benchmark's axes and scores, which a model to deploy does not rest on."""
    yield from _on_nulls(study)
    yield from _on_single_readings(study)
    yield from _on_the_overall_score(study.panels, study.rankings.mixture)
    yield from study.plan.notes


def _on_failures(panels: Sequence[Panel], rule: str, changes: list[Row]) -> Iterator[str]:
    for panel in panels:
        counts = {key: count for key, count in panel.failures.items() if key not in panel.broken}
        failed = [f"{m} ({c}) {count:,}" for (m, c), count in counts.items() if count]
        if broken := joined(f"{m} ({c})" for m, c in sorted(panel.broken)):
            yield f"No result on {panel.task}, where every episode ended in an error: {broken}."
        total = counted(len(panel.episodes) + panel.excluded, panel.unit)
        total = f"the episodes in {total}" if panel.in_blocks else total
        outcome = "Each scores 0."
        if rule == "exclude":
            outcome = f"That excludes {counted(panel.excluded, panel.unit)} for every config."
        if failed:
            yield f"Failures on {panel.task}, of {total}: {joined(failed)}. {outcome}"
    other = f"`on_failure: {'zero' if rule == 'exclude' else 'exclude'}`"
    if changes:
        pairs = dict.fromkeys(f"{row['method_a']} against {row['method_b']}" for row in changes)
        yield (
            f"{other} would change {counted(len(changes), 'verdict')}, for {joined(pairs)}. "
            "They are in tables/rule_changes.csv."
        )
    else:
        yield f"{other} would change no verdict."


def _on_counts(study: AnalysedLog) -> Iterator[str]:
    panels, analysis = study.panels, study.analysis
    unmetered = [e.name for p in panels for e in p.entries if not p.metered[e.key]]
    if not any(any(panel.metered.values()) for panel in panels):
        yield "No episode was metered, so nothing is known of time, energy or tokens."
    elif not study.log.costs:
        yield (
            "The log has no cost, so methods are ranked by utility alone. If one of its columns "
            "is a cost, name it under `analysis.costs` in a --config."
        )
    elif unmetered:
        names = joined(dict.fromkeys(unmetered))
        yield f"With no metered episode, and so on no measured axis: {names}."
    if not study.manifest.protocol.meter_support:
        yield (
            "The rows to learn from were embedded beforehand (`protocol.meter_support: false`). So "
            "a frozen encoder's cost of predicting is measured, and that of learning is unknown."
        )
    # A study that was run declared its counts beforehand, or raced.
    uneven = [panel.task for panel in panels if len(set(panel.ran.values())) > 1]
    if uneven and not study.manifest.totals and analysis.interval != "anytime":
        yield (
            f"On {joined(uneven)}, some configs ran only the first episodes. The intervals hold "
            "if those are like the rest, and no result decided where to stop. If one did, set "
            "`analysis.interval: anytime`."
        )
    own = analysis.compare_to
    if own and (absent := [p.task for p in panels if p.entries and own not in p.by_method()]):
        yield f"No pair is compared on {joined(absent)}, where {own} has no result."


def _on_nulls(study: AnalysedLog) -> Iterator[str]:
    log, panels, plan, analysis = study.log, study.panels, study.plan, study.analysis
    costs = [*(axis.cost for axis in plan.axes), *named_costs(analysis)]
    # A cost that no config has whole is no axis, and must not vanish in silence.
    for cost in () if analysis.costs else log.costs:
        guessed = cost not in COSTS and log.frame[cost].notna().any()
        costs += [cost] if guessed or cost in DEFAULT_AXES or not plan.axes else []
    for cost in dict.fromkeys(costs):
        frame, concerned = log.frame, panels
        null = frame[cost].isna() & (frame["split"] == "test") & frame[METERED]
        if cost in OF_ONE_TRACK and (on_track := set(frame["task"][frame[cost].notna()])):
            null &= frame["task"].isin(on_track)
            concerned = [panel for panel in panels if panel.task in on_track]
        off = [
            e.name for p in concerned for e in p.entries if p.metered[e.key] and cost not in e.costs
        ]
        if off:
            known = frame[cost].notna().groupby([frame[c] for c in CONFIG]).transform("any")
            why = f"null or NaN in {log.rows(null & known)}" if (null & known).any() else "unknown"
            why = why if null.any() else "metered on no whole round"
            yield (
                f"'{cost}' is {why}, so {joined(dict.fromkeys(off))} "
                f"{'is' if len(set(off)) == 1 else 'are'} left off that axis."
            )


def _on_single_readings(study: AnalysedLog) -> Iterator[str]:
    """Or a reader would take the wide ranks for a tie in utility."""
    rate, entries = study.analysis.error_rate, [e for p in study.panels for e in p.entries]
    unbounded = [
        (axis.cost, entry.name)
        for axis in study.plan.axes
        for entry in entries
        if axis.cost in entry.costs and entry.costs[axis.cost].upper(rate) == math.inf
    ]
    if unbounded:
        costs, names = (joined(dict.fromkeys(own), limit=4) for own in zip(*unbounded, strict=True))
        yield (
            f"One reading is all that is known of {costs} for {names}. So none is sure to fit "
            "a budget, and ranks by that cost are wide. Meter more episodes (`protocol.metered`)."
        )


def _on_mixed_sources(study: AnalysedLog) -> Iterator[str]:
    panels, plan, analysis = study.panels, study.plan, study.analysis
    costs = list(dict.fromkeys(cost for question in plan.questions for cost in question.costs))
    timed = [cost for cost in costs if is_timed(cost, analysis)]
    tasks = [p.task for p in panels if len({run for e in p.entries for run in e.runs}) > 1]
    if timed and tasks:
        yield (
            f"On {joined(tasks)}, {joined(timed)} come from more than one run, so a change in the "
            "machine can pass for a difference between configs. Their intervals allow for what "
            "the log's `probe_s` shows of that. `run --remeasure` measures them afresh, "
            "interleaved."
        )
    tokens = [cost for cost in costs if counts_tokens([cost], analysis)]
    tasks = [p.task for p in panels if len({t for e in p.entries for t in e.tokenizers}) > 1]
    if tokens and tasks:
        yield (
            f"On {joined(tasks)}, the {joined(tokens)} axis mixes tokenizers, which cut the same "
            "text into different counts."
        )


def _on_the_overall_score(panels: Sequence[Panel], overall: Panel | None) -> Iterator[str]:
    if not any(panel.entries for panel in panels):
        return
    kept = {entry.key for panel in ([overall] if overall else panels) for entry in panel.entries}
    if not kept:
        yield "No config ran on every task, so there is no overall score."
    elif lost := [e for panel in panels for e in panel.entries if e.key not in kept]:
        methods = {method for method, _ in kept}
        names = dict.fromkeys(e.name if e.method in methods else e.method for e in lost)
        yield f"The overall score leaves out what did not run on every task: {joined(names)}."
    if empty := [panel.task for panel in panels if not panel.entries]:
        yield f"The overall score leaves out {joined(empty)}, where every episode was excluded."


def _on_idle_draw(panels: Sequence[Panel]) -> Iterator[str]:
    """Net energy flatters what is slow and nearly idle."""
    costs, turned = ("joules", "joules_gross"), list[tuple[str, str, str]]()
    for panel in panels:
        known = [entry for entry in panel.entries if set(costs) <= entry.costs.keys()]
        means = {entry.name: [entry.costs[cost].value for cost in costs] for entry in known}
        turned += [
            (panel.task, a, b)
            for (a, (net_a, gross_a)), (b, (net_b, gross_b)) in permutations(means.items(), 2)
            if net_a < net_b and gross_a > gross_b
        ]
    if turned:
        task, a, b = turned[0]
        yield (
            f"Net and gross energy order {counted(len(turned), 'pair')} of configs differently. On "
            f"{task}, {a} is cheaper than {b} only with idle draw subtracted. Where a device would "
            "otherwise be off or at other work, go by `joules_gross`."
        )


def notes_of(study: AnalysedLog) -> Iterator[str]:
    panels, plan, manifest, analysis = study.panels, study.plan, study.manifest, study.analysis
    yield (
        f"The benchmark's intervals are at {percent(analysis.confidence)} confidence, and "
        f"{_INTERVALS.get(analysis.interval, 'need no normal distribution')} (`interval: "
        f"{analysis.interval}`). They describe these rows, these models and this hardware, and no "
        "wider population."
    )
    if raced := [panel.task for panel in panels if panel.raced]:
        yield (
            f"On {joined(raced)}, each config ran until its standing was clear. So its "
            "intervals, and those across tasks, are of kinds that hold wherever a run stops."
        )
    if uneven := [panel for panel in panels if len(set(panel.ran.values())) > 1]:
        counts = [f"{span_of(p.ran.values(), 'episode')} of {p.task}" for p in uneven]
        yield (
            f"Configs ran the first {joined(counts)}. A mean is over all that its config ran, and "
            "a gap over those that both ran, so a gap need not be the difference of two means."
        )
    if any(0 < panel.metered[key] < panel.ran[key] for panel in panels for key in panel.ran):
        yield (
            "Utility comes from all episodes, and costs from the metered ones, which reuse no "
            "work. tables/points.csv has both counts."
        )
    if in_blocks := [panel.task for panel in panels if panel.in_blocks]:
        yield (
            f"On {joined(in_blocks)}, state lasts through a block of episodes. Every interval, "
            "quantile and share has the block as its unit, with its mean an episode as its value."
        )
    if analysis.ranking == "holm":
        family = {
            "score": "one task, cost and score",
            "cost": "every score of one task and cost",
            "task": "every score of one task",
            "study": "every score of every task",
        }[analysis.holm_family]
        own = analysis.compare_to
        pairs = f"{own} against each other method" if own else "all pairs of methods"
        yield (
            f"Verdicts, p-values and ranks allow for the number of comparisons, by Holm's "
            f"correction over {pairs} for {family}. Undecided does not mean equal."
        )
    else:
        yield "Verdicts and ranks come from disjoint intervals, uncorrected for their number."
    yield (
        "Ruling a config out as the best takes less evidence than ranking all pairs. So the answer "
        "can rule out a method whose rank starts at 1."
    )
    if analysis.choose_knobs_on == "dev":
        yield "Each score uses only the configs that it chose on dev, and is taken on test."
    if not study.has_failures:
        yield "No scored episode failed."
    means = [(a.cost, e.costs.get(a.cost)) for a in plan.axes for p in panels for e in p.entries]
    if few := {
        cost: None for cost, mean in means if mean and mean.rule.timed and not mean.by_shard
    }:
        yield (
            f"A config's episodes were timed in fewer than {MIN_SHARDS} separate batches, so the "
            f"intervals of {joined(few)} do not cover changes in the machine's speed."
        )
    elif any(mean and mean.rule.timed for _, mean in means):
        yield (
            "Intervals of time and energy compare batches of episodes that were timed apart. They "
            "do not cover a slow change in the machine's speed."
        )
    if any(len({e.backbone for e in panel.entries if e.backbone}) > 1 for panel in panels):
        yield (
            "Backbones differ, so a gap may be the backbone's and not the method's. Such pairs "
            "are flagged, and tables/backbone_scores.csv ranks methods within each backbone."
        )
    # A study that was run has its own advice, which knows each method's main knob.
    swept = {m for panel in panels for m, own in panel.by_method().items() if len(own) > 1}
    single = dict.fromkeys(e.method for p in panels for e in p.entries if e.method not in swept)
    if single and plan.axes and not any(config.implementation for config in manifest.configs):
        yield (
            f"With one config, {joined(single)} sweep{'s' * (len(single) == 1)} no knob, so a "
            "frontier is one point. Nor does the log say whether prompts were permuted, or parts "
            "dropped."
        )
    if references := {e.method: None for panel in panels for e in panel.entries if e.reference}:
        yield f"Drawn for reference, and not ranked: {joined(references)}."
    yield from track_notes(manifest)
