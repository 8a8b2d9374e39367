"""From a config that learns from dev to the job that does so."""

from typing import Any

from pydantic import ValidationError

from carbonbench.core.errors import UserError, suggest
from carbonbench.episodes.settings import Sampling
from carbonbench.methods.base import DevUse, Method
from carbonbench.methods.common.knobs import BACKBONE, build_knobs, declared_knobs
from carbonbench.study.data_checks import DataChecker
from carbonbench.study.plan import PlannedTask
from carbonbench.study.specs import Setup, Training
from carbonbench.study.task import Task


def dev_sampling(use: DevUse, task: Sampling) -> Sampling | None:
    """The task's shape, less what the method replaces. None if it draws no episode."""
    if not use.episodes:
        return None
    if task.natural and use.shape:
        task = Sampling(ways="all")  # A few-shot shape cannot be mixed with a hold-out's.
    shape = task.model_dump(exclude={"stratify"}) | dict(use.shape)
    if variable := shape["variable"]:
        ranges = {key: variable[key] for key in ("ways", "shots") if key not in use.shape}
        ranges["imbalance"] = variable["imbalance"] and "shots" in ranges
        shape["variable"] = ranges if any(ranges.values()) else None
    return Sampling(**shape)


def declared_use(method: type[Method], knobs: dict[str, Any]) -> DevUse | None:
    name = method.__name__
    fix = "Make it a classmethod that returns None, or a DevUse such as DevUse(episodes=100)."
    try:
        use = method.dev_use(build_knobs(method, knobs))
        if use is None:
            return None
        dev_sampling(use, Sampling())
    except UserError:
        raise
    except Exception as error:
        cause = f"{name}.dev_use failed with {type(error).__name__}: {error}."
        raise UserError(cause, fix) from None
    if type(use.episodes) is not int or use.episodes < 0:
        raise UserError(f"{name}.dev_use asks for {use.episodes!r} episodes.", fix)
    if isinstance(use.ignores, str):
        raise UserError(f"{name}.dev_use ignores one string.", f"Write ({use.ignores!r},).")
    if method.prepare is Method.prepare:
        raise UserError(f"{name} has a `dev_use`, but no `prepare`.", "Define it in the class.")
    return use


def knobs_for_training(method: type[Method], use: DevUse, knobs: dict[str, Any]) -> dict[str, Any]:
    """The job never learns the value of an ignored knob, so its result cannot depend on one."""
    kept = {k: value for k, value in knobs.items() if k not in use.ignores or k == BACKBONE}
    if method.Knobs is not None and method.Knobs.model_config.get("extra") != "allow":
        for knob in set(use.ignores) - set(known := declared_knobs(method)):
            cause = f"{method.__name__}.dev_use ignores '{knob}', which is no knob."
            raise UserError(cause, suggest(knob, known))
    try:
        build_knobs(method, kept)
    except ValidationError:
        raise UserError(
            f"The knobs of {method.__name__} are not valid without those that `dev_use` ignores.",
            "Give each of those a default.",
        ) from None
    return kept


def plan_training(
    setup: Setup,
    use: DevUse,
    task: Task,
    planned: PlannedTask,
    checker: DataChecker,
    checkpoint_s: float,
) -> Training:
    draws = planned.draws["test"]
    sampling = dev_sampling(use, draws.sampling)
    address, found = checker.check_dev(task, draws.family, sampling, use.episodes)
    # Neither an episode's time limit, a rotation nor a memory bears on it.
    versions = {
        name: n for name, n in setup.keyed["shared code version"].items() if name != "rotate"
    }
    parts = {"limits": setup.memory_mb, "memory": None, "shared code version": versions}
    return Training(
        setup=setup.keyed_by(parts, memory=None),
        pool=draws.pool,
        data_check=address,
        family=draws.family,
        seed=draws.seed,
        sampling=sampling,
        episodes=use.episodes,
        checkpoint_s=checkpoint_s,
        **dict(found),
    ).shifted(
        task.shift.of_inputs().active() if use.rehearses else task.shift_on("dev"), draws.seed
    )


def dev_stands_for(task: Task) -> bool:
    """Whether the episodes that `prepare` draws are like the task's own."""
    shifts_alike = task.shift.active() == task.shift.of_inputs().active()
    return shifts_alike and task.regime == "in_domain" and not (task.natural or task.simulator)
