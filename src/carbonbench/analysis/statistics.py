"""From a log to every table, and to the summary that the later stages read."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from carbonbench.analysis.axes import Plan, plan_of
from carbonbench.analysis.communication import communication_plots, communication_rows
from carbonbench.analysis.contest import Contest, Result, decide
from carbonbench.analysis.data_track import check_track, track_cautions, track_notes
from carbonbench.analysis.deciding.notes import hold_out_cautions
from carbonbench.analysis.deciding.volumes import workload_answers
from carbonbench.analysis.gates.as_method import ranked_log
from carbonbench.analysis.gates.findings import gate_findings
from carbonbench.analysis.positions import position_plots, position_rows
from carbonbench.analysis.reading.checks import check
from carbonbench.analysis.reading.columns import STRATA, is_energy
from carbonbench.analysis.reading.log import Log
from carbonbench.analysis.reading.panels import Panel, panels_of, pooled
from carbonbench.analysis.reading.proxy_cost import weight_table
from carbonbench.analysis.simulator.errors import errors_of, simulator_cautions
from carbonbench.analysis.simulator.gates import true_oracle_rows
from carbonbench.analysis.summary import Plot, Summary
from carbonbench.analysis.tables.ablations import ablation_rows, check_ablations
from carbonbench.analysis.tables.choices import coverage_rows, portfolio_rows
from carbonbench.analysis.tables.costs import one_off_rows, repeat_rows
from carbonbench.analysis.tables.files import ALWAYS, TITLES, table_paths, write_table
from carbonbench.analysis.tables.mistakes import mistake_tables
from carbonbench.analysis.tables.points import frontier_rows, point_rows, stratum_point_rows
from carbonbench.analysis.tables.scores import (
    Row,
    changed_verdicts,
    pair_rows,
    range_rows,
    score_rows,
)
from carbonbench.analysis.views import notes
from carbonbench.analysis.views.ablations import ablation_boards, ablation_plots
from carbonbench.analysis.views.answers import board_of, leaderboard_rows
from carbonbench.analysis.views.charts import chart_of
from carbonbench.analysis.views.footprints import footprints
from carbonbench.analysis.views.phases import phase_plots
from carbonbench.analysis.views.recall import recall_plots, recall_rows
from carbonbench.analysis.views.sweeps import sweep_plots
from carbonbench.analysis.wording import mixture_of
from carbonbench.core.files import write_text
from carbonbench.report.simulator_plots import simulator_plots
from carbonbench.results.manifest import Manifest, TaskInfo
from carbonbench.stats.settings import Analysis
from carbonbench.stats.units import natural_key

OVERALL = "overall"


@dataclass(frozen=True)
class Findings:
    tables: dict[str, list[Row]]
    summary: Summary
    files: dict[str, str]  # the gates' text, by its path in the folder

    def write(self, folder: Path) -> list[Path]:
        for path in Summary.gate_paths(folder):
            path.unlink(missing_ok=True)
        for name, text in self.files.items():
            write_text(folder / name, text)
        costs = {chart.cost: chart.title for chart in self.summary.charts}
        written = [
            p for n, rows in self.tables.items() for p in write_table(folder, n, rows, costs)
        ]
        for name in TITLES.keys() - self.tables.keys():
            for path in table_paths(folder, name):
                path.unlink(missing_ok=True)
        return [*written, *(folder / name for name in self.files), self.summary.write(folder)]


class _Study:
    """Every task's results, and those of their mixture, under one rule for failures."""

    def __init__(self, panels: list[Panel], plan: Plan, analysis: Analysis) -> None:
        self.panels, self.plan, self.analysis = panels, plan, analysis
        self.contests = [Contest(panel, analysis) for panel in panels]
        self.results = decide(
            [r for c in self.contests for r in c.results(plan.questions)], analysis
        )
        self.scored = [panel for panel in panels if panel.entries]
        self.overall = pooled(self.scored, OVERALL, analysis) if len(self.scored) > 1 else None
        self.mixtures = [Contest(self.overall, analysis)] if self.overall else []
        self.overall_results = decide(
            [r for c in self.mixtures for r in c.results(plan.questions)], analysis
        )

    def judge(self, panel: Panel) -> list[Result]:
        return decide(Contest(panel, self.analysis).results(self.plan.questions), self.analysis)

    def results_on(self, panel: Panel) -> list[Result]:
        return [r for r in (*self.results, *self.overall_results) if r.panel is panel]


def findings_of(log: Log, manifest: Manifest, folder: Path | None = None) -> Findings:
    """`log` has been through `log.completed`. Its `folder` may hold the predictions."""
    analysis = manifest.analysis
    check_track(log, manifest.track)
    check(log, analysis)
    gates, logged = gate_findings(log, manifest), log
    log = ranked_log(logged, gates.replays, manifest)
    panels = panels_of(log, manifest, manifest.on_failure)
    check_ablations(panels, analysis)
    plan = plan_of(log, panels, manifest)
    study = _Study(panels, plan, analysis)
    tables: dict[str, list[Row]] = defaultdict(list, gates.tables)
    for name, rows in (*_task_tables(study, log, manifest), *_pooled_tables(study)):
        tables[name] += rows
    tables["rule_changes"] = _rule_changes(study, log, manifest)
    tables["repeats"] = list(repeat_rows(log, plan))
    cautions = [
        *(manifest.suite.cautions if manifest.suite else []),
        *track_cautions(manifest.track),
        *notes.failure_cautions(panels, manifest.on_failure, tables["rule_changes"]),
        *notes.null_cautions(log, panels, plan, analysis),
        *notes.mixture_cautions(panels, plan, analysis),
        *notes.overall_cautions(panels, study.overall),
        *notes.idle_cautions(panels),
        *hold_out_cautions(manifest),
        *gates.cautions,
        *plan.notes,
        *manifest.cautions,
    ]
    for ablation in analysis.ablations:
        rows = [row for panel in panels for row in ablation_rows(panel, ablation, plan, analysis)]
        tables["ablations"] += rows
        if not rows:
            cautions.append(f"No two configs of {ablation.method} differ in {ablation.knob} alone.")
    if analysis.portfolio:
        tables["portfolio"], remarks = portfolio_rows(panels, manifest)
        cautions += remarks
    if analysis.coverage:
        tables["coverage"] = list(coverage_rows(panels, analysis.coverage, analysis))
    plots: list[Plot] = [*sweep_plots(panels, manifest), *gates.plots]
    plots += [*phase_plots(panels, plan.axes), *ablation_plots(tables["ablations"], analysis)]
    tables |= mistake_tables(folder, manifest) if folder else {}
    errors = list(errors_of(panels, manifest))
    tables["simulator"] = [found.row() for found in errors]
    tables["simulator_gate"] = list(true_oracle_rows(tables["gate"], manifest))
    cautions += simulator_cautions(errors)
    plots += simulator_plots(errors)
    tables["positions"] = list(position_rows(panels, plan, analysis))
    plots += position_plots(tables["positions"], plan, manifest)
    tables["communication"] = list(communication_rows(panels, analysis))
    plots += communication_plots(tables["communication"], manifest)
    tables["recall"] = list(recall_rows(manifest))
    plots += recall_plots(tables["recall"])
    if log.proxy:
        tables["proxy_weights"], remarks = weight_table(logged.frame, analysis.proxy or log.proxy)
        cautions += remarks
    kept = {name: tables[name] for name in TITLES if tables[name] or name in ALWAYS}
    summary = _summary(study, log, manifest, list(kept), cautions)
    summary.plots, summary.gates, summary.gate_files = plots, gates.boards, list(gates.files)
    summary.workloads = list(workload_answers(log, manifest, plan))
    summary.ablations = list(ablation_boards(tables["ablations"], analysis))
    return Findings(kept, summary, gates.files)


def _task_tables(study: _Study, log: Log, manifest: Manifest) -> Iterator[tuple[str, list[Row]]]:
    plan, analysis = study.plan, study.analysis
    for contest in study.contests:
        panel, results = contest.panel, study.results_on(contest.panel)
        scores, pairs = list(score_rows(results, analysis)), list(pair_rows(results, analysis))
        yield from (("scores", scores), ("pairs", pairs))
        yield "leaderboard", list(leaderboard_rows(results, plan))
        if study.overall is None:
            yield OVERALL, [row | {"task": OVERALL} for row in scores]
        yield "points", list(point_rows(panel, log.costs, plan, manifest))
        yield from zip(
            ("frontiers", "dominance"), frontier_rows(panel, plan, analysis), strict=True
        )
        yield "one_off_costs", list(one_off_rows(panel, log))
        yield from zip(("wins", "crossings"), range_rows(contest, plan.axes), strict=True)
        backbones = dict.fromkeys(entry.backbone for entry in panel.entries if entry.backbone)
        for backbone in backbones if len(backbones) > 1 else ():
            entries = [entry for entry in panel.entries if entry.backbone == backbone]
            within = study.judge(replace(panel, entries=entries))
            yield "backbone_scores", list(score_rows(within, analysis, backbone=backbone))
            yield "backbone_pairs", list(pair_rows(within, analysis, backbone=backbone))


def _pooled_tables(study: _Study) -> Iterator[tuple[str, list[Row]]]:
    analysis = study.analysis
    yield OVERALL, list(score_rows(study.overall_results, analysis))
    yield "leaderboard", list(leaderboard_rows(study.overall_results, study.plan))
    yield "overall_pairs", list(pair_rows(study.overall_results, analysis))
    for stratum in STRATA:
        levels = {level for panel in study.scored for level in panel.levels(stratum)}
        for level in sorted(levels, key=natural_key):
            parts = [p.where(stratum, level) for p in study.scored if level in p.levels(stratum)]
            name, labels = " + ".join(part.task for part in parts), {"by": stratum, "level": level}
            # A level that is a whole task, or all of them, has been judged already.
            known = study.overall if parts == study.scored and study.overall else parts[0]
            if known is study.overall or (len(parts) == 1 and known in study.scored):
                panel, results = known, study.results_on(known)
            else:
                panel = pooled(parts, name, analysis)
                results = study.judge(panel)
            points = stratum_point_rows(panel, study.plan, analysis, **labels)
            yield (
                "strata",
                [row | {"task": name} for row in score_rows(results, analysis, **labels)],
            )
            yield "strata_points", [row | {"task": name} for row in points]


def _rule_changes(study: _Study, log: Log, manifest: Manifest) -> list[Row]:
    if not any(any(panel.failures.values()) for panel in study.panels):
        return []
    other_rule = "zero" if manifest.on_failure == "exclude" else "exclude"
    # A task with no failure keeps its panel, and with it the bounds that are already computed.
    others = [
        other if any(panel.failures.values()) else panel
        for panel, other in zip(study.panels, panels_of(log, manifest, other_rule), strict=True)
    ]
    other = _Study(others, study.plan, study.analysis)
    changes = list(changed_verdicts(study.results, other.results))
    if study.overall and other.overall:
        changes += changed_verdicts(study.overall_results, other.overall_results)
    return [row | {"other_rule": other_rule} for row in changes]


def _summary(
    study: _Study, log: Log, manifest: Manifest, tables: list[str], cautions: list[str]
) -> Summary:
    plan, analysis = study.plan, study.analysis
    infos = {panel: manifest.tasks.get(panel.task, TaskInfo()) for panel in study.panels}
    if study.overall and study.overall.entries:
        utility, *others = {info.utility for info in infos.values()}
        mixture = TaskInfo(description=mixture_of({p.task: p.weight for p in study.scored}))
        ran, kept = {e.method for p in study.scored for e in p.entries}, study.overall.by_method()
        if len(kept) < len(ran):
            mixture.description += f"; only {len(kept)} of {len(ran)} methods ran on every task"
        mixture.utility = mixture.utility if others else utility
        infos = {study.overall: mixture, **infos}
    # A task of the mixture's name keeps its figures.
    mixtures = [] if any(panel.task == OVERALL for panel in study.panels) else study.mixtures
    charts = [
        chart_of(contest, axis, infos[contest.panel])
        for contest in (*mixtures, *study.contests)
        if contest.panel in infos
        for axis in plan.axes
    ]
    has_energy = any(is_energy(cost) and log.frame[cost].notna().any() for cost in log.costs)
    return Summary(
        confidence=analysis.confidence,
        methods=list(dict.fromkeys(m for panel in study.panels for m, _ in panel.failures)),
        tables=tables,
        boards=[
            board_of(p, study.results_on(p), plan, info, analysis) for p, info in infos.items()
        ],
        charts=[chart for chart in charts if chart.curves],
        cautions=cautions,
        notes=[*notes.general_notes(study.panels, plan, manifest), *track_notes(manifest)],
        energy_source=plan.energy_source if has_energy else None,
        footprints=footprints(study.panels),
    )
