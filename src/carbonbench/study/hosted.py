"""What planning adds, and refuses, for a config on a hosted model."""

from collections.abc import Iterator

from carbonbench.backbones.hosted.settings import Service
from carbonbench.core.config_file import ConfigFile
from carbonbench.core.errors import UserError, listed, suggest
from carbonbench.core.hashing import digest
from carbonbench.core.store import Store
from carbonbench.metering.hosted import is_unknown
from carbonbench.study.plan import Plan, Run
from carbonbench.study.settings import Study
from carbonbench.study.specs import Allowance, Cell, Setup

REPLIES = "replies"


def service_of(setup: Setup) -> Service | None:
    return Service.model_validate(setup.hosted.service) if setup.hosted else None


def allowance_for(study: Study, setup: Setup) -> Allowance | None:
    if not ((service := service_of(setup)) and study.prices):
        return None
    prices = study.prices.hosted.get(service.priced_as)
    if prices is None:
        return None
    return Allowance(study=study.name, prices=prices, limit_usd=study.prices.limit_usd)


def replies_address(cell: Cell) -> str:
    """Where its replies are kept. No method, limit or hardware enters, so none pays again."""
    model = cell.setup.hosted
    assert model
    scope = [model.identity, model.capabilities, cell.draws.key]
    return f"{REPLIES}/{digest([*scope, cell.replicate, cell.rerun])}"


def kept_replies(plan: Plan, store: Store) -> set[str]:
    scopes = {replies_address(run.cell) for run in plan.runs if run.cell.setup.is_hosted}
    return {address for scope in scopes for address in store.addresses(scope)}


def check_hosted(study: Study, runs: list[Run], file: ConfigFile) -> None:
    services: dict[str, Service] = {}
    for run in runs:
        if service := service_of(run.cell.setup):
            place = file.place("methods", run.method)
            if services.setdefault(service.priced_as, service).identity != service.identity:
                cause = f"Two different hosted backbones are called '{service.priced_as}'."
                raise UserError(cause, "Give each a `name` of its own.", place)
            if any(own.training and own.setup.is_hosted for own in run.cell.leaves):
                cause = "A hosted model answers only within episodes, and this has `prepare`."
                raise UserError(cause, "Use a local backbone, or a method without one.", place)
            _check_gates(study, run, file)
    if study.prices:
        _check_prices(study, services, file)


def _check_gates(study: Study, run: Run, file: ConfigFile) -> None:
    for name, gate in study.gates.items():
        costs = study.analysis.weighted_costs.get(gate.cost, [gate.cost])
        for cost in filter(is_unknown, costs if run.method in gate.actions else ()):
            raise UserError(
                f"'{run.method}' runs on a hosted model, so its {cost} will be unknown.",
                "Give the gate another `cost`, such as `usd` or `seconds`.",
                file.place("gates", name, "cost"),
            )


def _check_prices(study: Study, services: dict[str, Service], file: ConfigFile) -> None:
    assert study.prices
    unpriced = [name for name in services if name not in study.prices.hosted]
    if unpriced and study.prices.limit_usd is not None:
        others = study.prices.hosted.keys() - services.keys()
        slip = (
            f" It has {listed(sorted(others))}. {suggest(min(others), unpriced)}" if others else ""
        )
        raise UserError(
            f"The spending limit cannot hold for {listed(unpriced)}, without a price.",
            f"Add that under `prices.hosted`.{slip}",
            file.place("prices", "limit_usd"),
        )


def hosted_advice(study: Study, runs: list[Run]) -> Iterator[str]:
    services = [service_of(run.cell.setup) for run in runs]
    if not (names := dict.fromkeys(service.priced_as for service in services if service)):
        return
    yield (
        f"Hosted: {listed(names)}. A service does not tell its energy, FLOPs, CPU time or memory, "
        "so these are null, as is the study's total energy, and its configs are left off those "
        "axes. Its seconds include the network."
    )
    if not study.prices:
        return
    if unpriced := [name for name in names if name not in study.prices.hosted]:
        yield f"`prices.hosted` has no entry for {listed(unpriced)}, whose `usd` is null."
    if None in services and study.prices.device_hour is None:
        yield "Local configs are left off the `usd` axis until `prices.device_hour` is set."
