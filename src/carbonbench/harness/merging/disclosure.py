"""The manifest of a study that the workflow ran."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from operator import attrgetter

from carbonbench.core.simulator_settings import Simulation
from carbonbench.harness.merging.incidents import Incidents
from carbonbench.metering.carbon import CarbonFactor
from carbonbench.policy.settings import is_score_entry
from carbonbench.results.accounting import StudyAccount
from carbonbench.results.manifest import (
    CalibrationInfo,
    CarbonInfo,
    ConfigInfo,
    EnergyInfo,
    HardwareInfo,
    Manifest,
    ProtocolInfo,
    ResourceInfo,
    SimulationInfo,
    TaskInfo,
    TrackInfo,
)
from carbonbench.results.records import BackboneInfo, LoggedJob
from carbonbench.study.plan import Plan, Run


def build_manifest(
    plan: Plan, jobs: list[LoggedJob], account: StudyAccount, incidents: Incidents
) -> Manifest:
    study, track, users = plan.study, plan.study.track, plan.resource_users
    # An unmetered job may never have loaded its model, so a metered one's word comes last.
    described = {job.key: job.backbone for job in sorted(jobs, key=attrgetter("metered"))}
    a_run_each = {(run.method, run.config): run for run in plan.runs}.values()
    resources = [ResourceInfo(**dict(r), used_by=tuple(users[r.name])) for r in track.resources]
    manifest = Manifest(
        name=study.name,
        suite=plan.suite,
        track=TrackInfo(data=track.data, resources=resources),
        on_failure=study.protocol.on_failure,
        tasks={name: _task(plan, name) for name in dict.fromkeys(run.task for run in plan.runs)},
        configs=[_config(plan, run, described[run.cell.key]) for run in a_run_each],
        plugins=plan.plugin_folders,
        resources=plan.resources,
        gates=plan.gates,
        protocol=_protocol(plan, jobs),
        hardware=_hardware(plan, jobs),
        energy=_energy(plan, account),
        calibration=account.calibration() or CalibrationInfo(),
        carbon=_carbon(plan, account),
        idle_watts=study.hardware.idle_watts,
        watts=study.hardware.model_dump(include={"cpu_watts", "gpu_watts"}),
        prices=study.prices,
        totals=account.totals(),
        failures=dict(incidents.failures),
        versions=_versions(jobs),
        warnings=list(incidents.warnings()),
        cautions=[*incidents.cautions(), *plan.advice],
    )
    manifest.set_analysis(study.analysis)
    return manifest


def _task(plan: Plan, name: str) -> TaskInfo:
    task, planned, simulation = plan.study.tasks[name], plan.tasks[name], None
    if task.simulator:
        simulation = SimulationInfo(
            **task.model_dump(include=set(Simulation.model_fields)),
            ways=task.least_classes(task.family) if task.has_classes else 0,
            exact_risk=task.has_exact_risk(task.least_queries),
        )
    episodes: dict[str, int] = {}
    for run in (run for run in plan.runs if run.task == name):
        episodes[run.split] = max(run.episodes, episodes.get(run.split, 0))
    return TaskInfo(
        weight=task.weight,
        episodes=episodes,
        raced=bool(task.race),
        utility=task.utility_name,
        family=task.family,
        draws=planned.pairing,
        description=planned.description,
        dataset=planned.dataset,
        simulation=simulation,
        continual=task.continual,
        hold_outs=task.natural,
        fixed_queries=task.natural and task.split.official,
        out_of_scope=task.out_of_scope,
        untested=planned.untested,
        distinct_rows=planned.distinct_rows,
    )


def _config(plan: Plan, run: Run, described: BackboneInfo | None) -> ConfigInfo:
    backbone = None
    if described and (spec := run.cell.setup.backbone):
        backbone = described.model_copy(update={"name": spec.name, "identity": spec.identity})
    episodes: dict[str, dict[str, int]] = defaultdict(dict)
    for own in plan.runs:
        if (own.method, own.config, own.repeat) == (run.method, run.config, 0):
            episodes[own.task][own.split] = own.episodes
    return ConfigInfo(
        method=run.method,
        config=run.config,
        knobs=run.knobs,
        role="score" if is_score_entry(run.method) else plan.study.methods[run.method].role,
        implementation=run.cell.setup.method,
        backbone=backbone,
        members=run.members,
        episodes=episodes,
    )


def _protocol(plan: Plan, jobs: list[LoggedJob]) -> ProtocolInfo:
    return ProtocolInfo(
        seed=plan.study.seed,
        **plan.study.protocol.model_dump(exclude_none=True),
        warm_up="one unlogged episode a worker, outside the metered window",
        batching="within an episode, never across episodes",
        decoding=_joined(j.backbone.decoding for j in jobs if j.backbone) or "no language model",
    )


def _hardware(plan: Plan, jobs: list[LoggedJob]) -> HardwareInfo:
    setups = [run.cell.setup for run in plan.runs]
    precisions = [s.hardware.precision for s in setups if s.backbone and s.backbone.uses_torch]
    precisions += [f"runtime {spec.identity['runtime']}" for spec in plan.derived.values()]
    states = (job.gpu_state for job in jobs if job.gpu_state is not None)
    return HardwareInfo(
        name=plan.study.hardware.name,
        cpu=_joined(job.cpu.model for job in jobs),
        gpu=_joined(job.gpu.model for job in jobs if job.gpu) or "none",
        gpu_driver=_joined(state.driver or "unknown" for state in states) or "none",
        system=_joined(job.system for job in jobs),
        precision=_joined(precisions) or "no model",
    )


def _energy(plan: Plan, account: StudyAccount) -> EnergyInfo:
    sensors = {f"{part}_sensor": choice for part, choice in plan.sensors.items()}
    trained = (plan.trained_for(job) for job in plan.trainings.values() if not job.embeds)
    offline = _joined([*trained, *(f"making {spec.label}" for spec in plan.derived.values())])
    offline = offline or "none: no method here builds an index or trains before its episodes"
    return account.energy().model_copy(update=sensors | {"offline_costs": offline})


def _carbon(plan: Plan, account: StudyAccount) -> CarbonInfo:
    carbon = plan.study.carbon
    own = carbon.factor
    others = [CarbonFactor(**dict(factor), source="for comparison") for factor in carbon.compare]
    return CarbonInfo(
        **asdict(own),
        scope="A proxy for operational emissions, without those embodied in the hardware.",
        whole_study=list(map(account.emissions, (own, *others))),
    )


def _versions(jobs: list[LoggedJob]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for library, version in sorted({pair for job in jobs for pair in job.versions.items()}):
        found[library].append(version)
    return found


def _joined(values: Iterable[str | None]) -> str:
    return "; ".join(sorted(set(filter(None, values))))
