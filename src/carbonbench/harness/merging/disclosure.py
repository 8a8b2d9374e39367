"""The manifest of a study that the workflow ran."""

from dataclasses import asdict
from typing import Any

from carbonbench.episodes.simulator_settings import Simulation
from carbonbench.harness.merging.incidents import Incidents
from carbonbench.metering.books import Books
from carbonbench.metering.calibration import findings
from carbonbench.metering.carbon import CarbonFactor
from carbonbench.policy.settings import is_score_entry
from carbonbench.results.manifest import (
    ConfigInfo,
    Manifest,
    ResourceInfo,
    SimulationInfo,
    TaskInfo,
    TrackInfo,
)
from carbonbench.study.plan import Plan, Run
from carbonbench.study.task import Task

Job = dict[str, Any]


def build_manifest(
    plan: Plan, jobs: list[Job], calibration: Job, books: Books, incidents: Incidents
) -> Manifest:
    study, totals = plan.study, books.totals()
    described = {job["key"]: job["backbone"] for job in jobs}
    configs = {(run.method, run.config): _config(plan, run, described) for run in plan.runs}
    libraries = sorted({library for job in jobs for library in job["versions"]})
    manifest = Manifest(
        name=study.name,
        suite=plan.suite,
        track=_track(plan),
        on_failure=study.protocol.on_failure,
        tasks={r.task: _task(plan, r) for r in plan.runs if (r.split, r.repeat) == ("test", 0)},
        configs=list(configs.values()),
        gates=plan.gates,
        protocol=_protocol(plan, jobs),
        hardware=_hardware(plan, jobs),
        energy=_energy(plan, books),
        calibration=findings(calibration),
        carbon=_carbon(plan, books.tariff.carbon, totals["whole"]["joules"]),
        idle_watts=study.hardware.idle_watts,
        watts=study.hardware.model_dump(include={"cpu_watts", "gpu_watts"}),
        prices=study.prices,
        totals=totals,
        failures=dict(incidents.failures),
        versions={
            library: sorted(
                {job["versions"][library] for job in jobs if library in job["versions"]}
            )
            for library in libraries
        },
        warnings=list(incidents.warnings()),
        cautions=[*incidents.cautions(), *plan.advice],
    )
    manifest.set_analysis(study.analysis)
    return manifest


def _track(plan: Plan) -> TrackInfo:
    track, users = plan.study.track, plan.resource_users
    resources = [ResourceInfo(**dict(r), used_by=tuple(users[r.name])) for r in track.resources]
    return TrackInfo(data=track.data, resources=resources)


def _protocol(plan: Plan, jobs: list[Job]) -> dict[str, Any]:
    decoding = (job["backbone"].get("decoding") for job in jobs if job["backbone"])
    return {
        "seed": plan.study.seed,
        **plan.study.protocol.model_dump(exclude_none=True),
        "warm_up": "one unlogged episode a worker, outside the metered window",
        "batching": "within an episode, never across episodes",
        "decoding": _joined(filter(None, decoding)) or "no language model",
    }


def _hardware(plan: Plan, jobs: list[Job]) -> dict[str, Any]:
    setups = [run.cell.setup for run in plan.runs]
    precisions = (s.hardware.precision for s in setups if s.backbone and s.backbone.uses_torch)
    drivers = (job["gpu_state"].get("driver", "unknown") for job in jobs if job["gpu"])
    return {
        "name": plan.study.hardware.name,
        "cpu": _joined(job["cpu"]["model"] for job in jobs),
        "gpu": _joined(job["gpu"]["model"] for job in jobs if job["gpu"]) or "none",
        "gpu_driver": _joined(drivers) or "none",
        "system": _joined(job["system"] for job in jobs),
        "precision": _joined(precisions) or "no model",
    }


def _energy(plan: Plan, books: Books) -> dict[str, Any]:
    return {
        **books.energy(),
        **{f"{part}_sensor": choice for part, choice in plan.sensors.items()},
        "offline_costs": _joined(map(plan.trained_for, plan.trainings.values()))
        or "none: no method here builds an index or trains before its episodes",
    }


def _carbon(plan: Plan, own: CarbonFactor, joules: float | None) -> dict[str, Any]:
    others = [
        CarbonFactor(**f.model_dump(), source="for comparison") for f in plan.study.carbon.compare
    ]
    return {
        **asdict(own),
        "scope": "A proxy for operational emissions, without those embodied in the hardware.",
        "whole_study": [
            {**asdict(factor), "co2_g": None if joules is None else factor.grams(joules)}
            for factor in (own, *others)
        ],
    }


def _task(plan: Plan, run: Run) -> TaskInfo:
    task = plan.study.tasks[run.task]
    return TaskInfo(
        weight=task.weight,
        episodes=task.episodes_by_split,
        utility=task.utility_name,
        family=task.family,
        draws=plan.tasks[run.task].pairing,
        description=plan.tasks[run.task].description,
        dataset=plan.tasks[run.task].dataset,
        simulation=_simulation(task) if task.simulator else None,
        continual=task.continual,
        hold_outs=task.natural,
        untested=plan.tasks[run.task].untested,
        distinct_rows=plan.tasks[run.task].distinct_rows,
    )


def _simulation(task: Task) -> SimulationInfo:
    return SimulationInfo(
        **task.model_dump(include=set(Simulation.model_fields)),
        ways=task.least_classes(task.family) if task.has_classes else 0,
        exact_risk=task.has_exact_risk(task.least_queries),
    )


def _config(plan: Plan, run: Run, described: dict[str, Any]) -> ConfigInfo:
    spec = run.cell.setup.backbone
    backbone = None
    if spec:
        backbone = {"name": spec.name, "identity": spec.identity, **described[run.cell.key]}
    role: Any = "score" if is_score_entry(run.method) else plan.study.methods[run.method].role
    return ConfigInfo(
        method=run.method,
        config=run.config,
        knobs=run.knobs,
        role=role,
        implementation=run.cell.setup.method,
        backbone=backbone,
    )


def _joined(values: Any) -> str:
    return "; ".join(sorted(set(values)))
