"""From a log to every table, and to the summary that the figures, page and terminal present."""

from dataclasses import dataclass
from pathlib import Path

from carbonbench.analysis.analysed import AnalysedLog
from carbonbench.analysis.deciding.volumes import workload_answers
from carbonbench.analysis.gates.plots import gate_plots
from carbonbench.analysis.gates.words import gate_boards, gate_cautions
from carbonbench.analysis.ranking import OVERALL
from carbonbench.analysis.reading.columns import is_energy
from carbonbench.analysis.reading.log import Log
from carbonbench.analysis.reading.panels import Panel
from carbonbench.analysis.simulator.errors import simulator_cautions
from carbonbench.analysis.simulator.plots import simulator_plots
from carbonbench.analysis.simulator.tables import simulated_errors
from carbonbench.analysis.summary import Chart, Footprint, Summary
from carbonbench.analysis.tables import ablations, choices, communication, costs, positions, recall
from carbonbench.analysis.tables.abstaining import risk_coverage_plots
from carbonbench.analysis.tables.files import csv_text
from carbonbench.analysis.tables.registry import TABLES
from carbonbench.analysis.tables.rows import Row, Tables
from carbonbench.analysis.tables.table import Table
from carbonbench.analysis.views.answers import board_of
from carbonbench.analysis.views.charts import chart_of
from carbonbench.analysis.views.notes import cautions_of, notes_of, score_cautions
from carbonbench.analysis.views.overview import overview_of
from carbonbench.analysis.views.paper import paper_plots
from carbonbench.analysis.views.phases import phase_plots
from carbonbench.analysis.views.sweeps import ranking_plots, sweep_plots
from carbonbench.analysis.wording import mixture_of
from carbonbench.core.files import replacing, write_text
from carbonbench.results.manifest import Manifest, TaskInfo

_FOOTPRINT = ("joules", "joules_gross", "co2_g", "tokens", "flops")


@dataclass(frozen=True)
class Findings:
    tables: Tables  # those that are written
    summary: Summary
    files: dict[str, str]  # the gates' text, by its path in the folder

    @property
    def declared(self) -> list[tuple[Table, list[Row]]]:
        return [(TABLES[name], rows) for name, rows in self.tables.items()]

    def write(self, folder: Path) -> list[Path]:
        """The summary comes last. What only an earlier analysis wrote is removed."""
        absent = [table for name, table in TABLES.items() if name not in self.tables]
        for path in (*Summary.gate_paths(folder), *(p for t in absent for p in t.paths(folder))):
            path.unlink(missing_ok=True)
        for name, text in self.files.items():
            write_text(folder / name, text)
        written = [folder / name for name in self.files]
        for table, rows in self.declared:
            written.append(path := table.csv_path(folder))
            with replacing(path) as partial:
                partial.write_bytes(csv_text(rows, table.header(rows)).encode())
        return [*written, self.summary.write(folder)]


def findings_of(log: Log, manifest: Manifest, folder: Path | None = None) -> Findings:
    """`log` has been through `log.completed`. Its `folder` may hold the predictions."""
    study = AnalysedLog(log, manifest, folder)
    ablations.check_ablations(study.panels, study.analysis)
    tables = {name: table.rows(study) for name, table in TABLES.items()}
    summary = _summary(study, tables)
    return Findings({name: tables[name] for name in summary.tables}, summary, study.gates.files)


def _summary(study: AnalysedLog, tables: Tables) -> Summary:
    log, panels, plan, gates = study.log, study.panels, study.plan, study.gates
    manifest, analysis, errors = study.manifest, study.analysis, study.once(simulated_errors)
    infos = _described_panels(study)
    # A task of the mixture's name keeps its figures.
    charted = panels if any(panel.task == OVERALL for panel in panels) else infos
    charts = [chart_of(study.rankings.rankers[p], a, infos[p]) for p in charted for a in plan.axes]
    has_energy = any(is_energy(cost) and log.frame[cost].notna().any() for cost in log.costs)
    overviews = {panel: overview_of(panel, info, study) for panel, info in infos.items()}
    on_scores = list(score_cautions(study))
    return Summary(
        confidence=analysis.confidence,
        methods=list(dict.fromkeys(method for panel in panels for method, _ in panel.failures)),
        tables=[name for name, table in TABLES.items() if tables[name] or table.always],
        overviews=list(overviews.values()),
        boards=[board_of(panel, info, study, overviews[panel]) for panel, info in infos.items()],
        charts=[chart for chart in charts if _is_worth_drawing(chart, study)],
        plots=[
            *ranking_plots(tables["leaderboard"], manifest),
            *paper_plots(tables["results"], study),
            *sweep_plots(panels, manifest),
            *gate_plots(tables, analysis.confidence),
            *phase_plots(panels, plan.axes),
            *ablations.ablation_plots(tables["ablations"], analysis),
            *simulator_plots(errors),
            *risk_coverage_plots(tables["risk_coverage"]),
            *positions.position_plots(tables["positions"], plan, manifest),
            *communication.communication_plots(tables["communication"], manifest),
            *recall.recall_plots(tables["recall"]),
        ],
        gates=gate_boards(gates, tables),
        ablations=list(ablations.ablation_boards(tables["ablations"], analysis)),
        workloads=list(workload_answers(log, manifest, plan)),
        gate_files=list(gates.files),
        cautions=[
            *cautions_of(study, tables["rule_changes"]),
            *gate_cautions(gates, tables),
            *on_scores,
            *manifest.cautions,
            *ablations.ablation_cautions(tables["ablations"], analysis),
            *study.once(choices.portfolio)[1],
            *simulator_cautions(errors),
            *study.once(costs.proxy_weights)[1],
        ],
        score_cautions=on_scores,
        notes=list(notes_of(study)),
        energy_source=plan.energy_source if has_energy else None,
        footprints=[footprint for panel in panels for footprint in _footprints(panel)],
    )


def _is_worth_drawing(chart: Chart, study: AnalysedLog) -> bool:
    """A cost that is 0 throughout, such as tokens without a model, is drawn only if asked for."""
    asked = chart.cost in (*study.analysis.costs, study.plan.cost)
    return any(asked or point.cost for curve in chart.curves for point in curve.points)


def _described_panels(study: AnalysedLog) -> dict[Panel, TaskInfo]:
    """Each task, and their mixture. That leads the report only if it has half of the methods."""
    infos = {panel: study.manifest.task(panel.task) for panel in study.panels}
    mixture, scored = study.rankings.mixture, study.rankings.scored
    if not (mixture and mixture.entries):
        return infos
    description = mixture_of({panel.task: panel.weight for panel in scored})
    ran, kept = {entry.method for panel in scored for entry in panel.entries}, mixture.by_method()
    if len(kept) < len(ran):
        description += f"; only {len(kept)} of {len(ran)} methods ran on every task"
    utility, *others = {info.utility for info in infos.values()}
    info = TaskInfo(description=description, utility="utility" if others else utility)
    return {mixture: info, **infos} if 2 * len(kept) >= len(ran) else {**infos, mixture: info}


def _footprints(panel: Panel) -> list[Footprint]:
    """Joules beside the costs that do not depend on the hardware."""
    if not any("joules" in entry.costs for entry in panel.entries):
        return []
    return [
        Footprint(
            task=panel.task,
            name=entry.name,
            **{cost: entry.costs[cost].value for cost in _FOOTPRINT if cost in entry.costs},
        )
        for entry in panel.entries
    ]
