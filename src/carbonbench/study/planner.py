"""From a config file to a plan. Whatever a user can get wrong is found here, before any job."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any

from carbonbench.backbones.plugin import inspect_backbone
from carbonbench.core import events
from carbonbench.core.block_settings import whole_blocks
from carbonbench.core.config_file import ConfigFile
from carbonbench.core.errors import UserError, located, suggest
from carbonbench.core.files import SHIPPED
from carbonbench.core.hashing import digest
from carbonbench.core.source_hash import package_hash
from carbonbench.core.store import Store
from carbonbench.metering.profile import Profile, ProfileResolver
from carbonbench.methods.common.score_job import ScoreJob, inspect_score
from carbonbench.methods.registry import LoadedMethod
from carbonbench.stats.settings import PROXY
from carbonbench.study.advice import advise
from carbonbench.study.configs import Config, ConfigResolver, Configs
from carbonbench.study.data_checks import plan_tasks
from carbonbench.study.data_specs import Draws
from carbonbench.study.gates import GatePlanner, check_gates, check_gates_are_metered
from carbonbench.study.grid import expand
from carbonbench.study.hosted import allowance_for, check_hosted
from carbonbench.study.metered import give_tables
from carbonbench.study.plan import Plan, PlannedTask, Run
from carbonbench.study.reading import read_config, read_study
from carbonbench.study.received import Received
from carbonbench.study.settings import Study
from carbonbench.study.specs import Calibration, Cell
from carbonbench.study.suites import standing
from carbonbench.study.tracks import admit, check_resources

MAX_SHARDS = 200_000
_LARGE_SHARD = 500  # most unmetered ones
QUICK_START = Path("config/config.yaml")


def default_config() -> Path:
    return QUICK_START if QUICK_START.exists() else SHIPPED / QUICK_START


def make_plan(
    given: Path | Mapping[str, Any],
    store: Store,
    overrides: Mapping[str, Any] | None = None,
    drawn: bool = True,
) -> Plan:
    """A plan whose episodes are never `drawn` serves an export, where none can be."""
    file = read_config(given, (received := Received(store)).adopt)
    received.admit(file.data)
    study = read_study(file, overrides)
    suite = standing(file, study, received.suite)
    check_gates(study, file)
    _check_compare_to(study, file)
    store.check_format()
    _check_size(study, file)
    events.emit("read")
    study, tasks = plan_tasks(study, file, store, drawn)
    sensor = file.place("hardware", "sensor")
    with located(sensor):
        profiles = ProfileResolver(study.hardware, 1, None)
    resolver = ConfigResolver(study, file, store)
    configs = {
        (task, method): resolver.configs(method, task, tasks[task])
        for method, entry in study.methods.items()
        for task in entry.tasks or study.tasks
    }
    _check_ablations(study, configs, file)
    entered = {name: resolver.method(name).cls for name in study.methods}
    configs, on_privacy = admit(study, tasks, entered, configs, file)
    gate_planner = GatePlanner(study, file, tasks, resolver, configs)
    gates = {name: gate_planner.plan(name) for name in study.gates}
    caps = {name: resolver.most_episodes(name) for name in study.methods}
    runs = [run for name in tasks for run in _runs(study, name, tasks[name], configs, caps)]
    check_hosted(study, runs, file)
    check_gates_are_metered(study, gates, runs, file)
    _check_dev_is_metered(study, runs, file)
    with located(sensor):
        calibration = _calibration(study, profiles, runs)
    methods = {name: resolver.method(name) for name in study.methods}  # with the gates' scores
    classes = {name: method.cls for name, method in methods.items()}
    plugins = _plugins(methods, runs)
    plan = Plan(
        study=study,
        file=_as_typed(given) if isinstance(given, Path) and not overrides else None,
        suite=suite,
        tasks=tasks,
        runs=runs,
        gates=gates,
        calibration=calibration,
        sensors={part: str(choice) for part, choice in profiles.sensors.items() if calibration},
        advice=[*advise(study, file, runs, methods, gates), *on_privacy],
        resource_users=check_resources(study.track, runs, classes, file),
        plugins={name: text for files in plugins.values() for name, text in files.items()},
        plugin_folders={own: min(files).partition("/")[0] for own, files in plugins.items()},
    )
    plan.differences = received.differences(plan)
    _refuse_too_many(sum(len(plan.spans(run)) for run in runs), file)
    give_tables(plan)
    plan.key = digest([plan.model_dump_json(), package_hash("")])
    return plan


def _runs(
    study: Study, name: str, planned: PlannedTask, configs: Configs, caps: Mapping[str, int | None]
) -> Iterator[Run]:
    task, repeats, metered = study.tasks[name], study.protocol.repeats, study.protocol.metered
    passes = [
        (split, 0, count, dict[str, int]()) for split, count in task.episodes_by_split.items()
    ]
    if repeats:
        count = min(whole_blocks(repeats.episodes, task.continual), task.most_episodes)
        passes += [("test", number, count, how) for number, how in enumerate(repeats.runs, 1)]
    for (split, repeat, count, how), method in product(passes, study.methods):
        size = planned.sizes[split]
        whole, races = size.whole_units, task.race and split == "test" and not repeat
        for config in configs.get((name, method), []):
            yield Run(
                task=name,
                split=split,
                method=method,
                config=config.label,
                knobs=config.knobs,
                cell=_cell(study, config, planned.draws[split], how),
                members=[(entry, own.label) for entry, own in config.members],
                episodes=min(count, whole(caps[method] or count)),
                repeat=repeat,
                rounds=_round_ends(count, size.unit) if races else [],
                metered=whole(metered) if config.setup.frozen and metered != "all" else None,
            )


def _cell(study: Study, config: Config, draws: Draws, how: Mapping[str, int]) -> Cell:
    setup = config.setups[draws.split]
    cell = Cell(
        setup=setup,
        draws=draws,
        family=draws.family,
        training=config.training,
        allowance=allowance_for(study, setup),
        replicate=how.get("replicate", 0),
        rerun=how.get("rerun", 0),
    )
    cell.members = [
        cell.model_copy(update={"setup": own, "training": member.training})
        for own, (_, member) in zip(setup.members, config.members, strict=True)
    ]
    return cell


def _round_ends(most: int, unit: int) -> list[int]:
    from carbonbench.stats.racing import round_ends  # SciPy is slow to import.

    return round_ends(most, unit)


def _plugins(methods: Mapping[str, LoadedMethod], runs: list[Run]) -> dict[str, dict[str, str]]:
    """By reference, the files of users' own methods, backbones, shift scores and selectors."""
    found = {run.cell.setup.method: methods[run.method].recorded() for run in runs}
    scoring = (run for run in runs if issubclass(methods[run.method].cls, ScoreJob))
    for score in dict.fromkeys(run.knobs["score"] for run in scoring):
        found[score] = inspect_score(score).recorded()
    for run in runs:
        if (memory := run.cell.setup.memory) and memory.plugins:
            found[run.knobs["selector"]] = memory.plugins
    models = (spec for run in runs for spec in run.cell.setup.models)
    for reference in dict.fromkeys(own for spec in models for own in spec.plugins):
        found[reference] = inspect_backbone(reference).recorded()
    return {reference: files for reference, files in found.items() if files}


def _as_typed(path: Path) -> str:
    """Snakemake gives its own --configfile in full."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _calibration(study: Study, profiles: ProfileResolver, runs: list[Run]) -> Calibration | None:
    on_gpu = any(run.cell.setup.hardware.device == "cuda" for run in runs)
    if study.hardware.sensor == "nvml" and not on_gpu:
        raise UserError(
            "The sensor is nvml, but no job of this study runs on an NVIDIA GPU.",
            "Use `auto`. `carbonbench doctor` lists the devices and sensors.",
        )
    if not any(run.metered_episodes or run.cell.offline for run in runs):
        return None
    # The precision and the threads of its jobs do not change a machine.
    of_a_job = {"precision", "threads", "batch_tokens", "fast_paths"}
    machine = profiles.for_job(on_gpu).model_dump(exclude=of_a_job)
    return Calibration(hardware=Profile(**machine), seconds=study.hardware.calibration_s)


def _check_compare_to(study: Study, file: ConfigFile) -> None:
    known = [*study.methods, *study.gates]
    if (own := study.analysis.compare_to) is not None and own not in known:
        place = file.place("analysis", "compare_to")
        raise UserError(f"Unknown method '{own}'.", suggest(own, known), place)


def _check_dev_is_metered(study: Study, runs: list[Run], file: ConfigFile) -> None:
    """Where something is chosen or fitted there by a measured cost."""
    if any(run.metered_episodes for run in runs if run.split == "dev"):
        return
    analysis = study.analysis
    uses = {("portfolio", cost): cost for cost in analysis.portfolio}
    if analysis.proxy and analysis.proxy.fit:
        uses[PROXY, "fit"] = analysis.proxy.fit
    for location, cost in uses.items():
        if set(analysis.weighted_costs.get(cost, [cost])) != {PROXY}:
            raise UserError(
                f"This needs '{cost}' on dev, and `protocol.metered: 0` measures none.",
                "Meter some episodes, as in `metered: 30`, or remove this setting.",
                file.place("analysis", *location),
            )


def _check_ablations(study: Study, by_task: Configs, file: ConfigFile) -> None:
    configs = {method: found for (_, method), found in by_task.items()}
    for index, ablation in enumerate(study.analysis.ablations):
        with located(file.place("analysis", "ablations", index)):
            if (method := ablation.method) not in configs:
                raise UserError(f"Unknown method '{method}'.", suggest(method, configs))
            knobs = {knob for config in configs[method] for knob in config.knobs}
            if (knob := ablation.knob) not in knobs:
                raise UserError(f"{method} has no knob '{knob}'.", suggest(knob, knobs))
            if len({repr(config.knobs.get(knob)) for config in configs[method]}) < 2:
                raise UserError(f"The knob '{knob}' has one value.", "Give it several, in `grid`.")


def _check_size(study: Study, file: ConfigFile) -> None:
    """By the fewest shards that it could have, before the slow checks of each config."""
    sizes = {}
    for method, entry in study.methods.items():
        with located(file.place("methods", method, "grid")):
            sizes[method] = len(expand(entry))
    repeats = study.protocol.repeats
    repeated = [repeats.episodes] * len(repeats.runs) if repeats else []
    size = study.protocol.shard_size
    size = size if study.protocol.metered == "all" else max(size, _LARGE_SHARD)
    least = sum(
        sizes[method] * math.ceil(min(episodes, entry.episodes or episodes) / size)
        for method, entry in study.methods.items()
        for task in entry.tasks or study.tasks
        for episodes in (*study.tasks[task].episodes_by_split.values(), *repeated)
    )
    _refuse_too_many(least, file)


def _refuse_too_many(shards: int, file: ConfigFile) -> None:
    if shards > MAX_SHARDS:
        raise UserError(
            f"The study has {shards:,} shards (batches of one config's episodes) or more, over "
            f"the limit of {MAX_SHARDS:,}.",
            "Raise protocol.shard_size, or use fewer episodes or configs.",
            file.place(),
        )
