"""Which configs need no metering of their later episodes, and which table those then read."""

from collections import Counter
from collections.abc import Mapping
from functools import cache
from typing import Any

from carbonbench.backbones.kinds import KINDS
from carbonbench.core.hashing import digest
from carbonbench.core.plugins import is_built_in
from carbonbench.families.base import FEATURES
from carbonbench.families.registry import FAMILIES
from carbonbench.methods.registry import inspect_method
from carbonbench.study.plan import Plan, Run
from carbonbench.study.settings import Protocol
from carbonbench.study.specs import Cell, Setup, Training
from carbonbench.study.suitability import Pairing

_TABULATING = "carbonbench.methods.common.tabulating:Tabulating"
_FROZEN_CALLS = {"embed", "embed_tokens", "hidden", "rotate"}


def is_frozen(pairing: Pairing, setup: Setup, knobs: Mapping[str, Any]) -> bool:
    """Whether a config's episodes need no model to run, once their rows are embedded."""
    method, backbone, memory = pairing.method, setup.backbone, setup.memory
    tunes = method.tunes and "learnable" not in method.needs  # A meta-learner may tune only a head.
    if pairing.task.draws["test"].track != "independent" or tunes or setup.is_hosted:
        return False
    if memory and memory.encoder and memory.encoder.has_model and not memory.shares_backbone:
        return False
    if backbone is None:
        return method.model_free
    if backbone.uses_torch and not method.needs_with(knobs):
        return False  # A plug-in that declares nothing may tune or prompt.
    heads = set() if KINDS[backbone.kind].learns_itself else {"learnable"}
    return pairing.calls(backbone, knobs) <= _FROZEN_CALLS | heads


def as_frozen(setup: Setup, protocol: Protocol) -> Setup:
    looks_up = bool(setup.backbone and setup.backbone.has_model and not protocol.meter_support)
    return setup.keyed_by({"meter_support": looks_up}, frozen=True, looks_up_support=looks_up)


def give_tables(plan: Plan) -> None:
    """To the cells whose unmetered episodes, together, hold as many inputs as their split has rows.

    Below that, jobs that each embed their distinct inputs once do less work than a table.
    Hold-outs always get one, since an export of them embeds every row, and so does a config that
    is to look its support up.
    """
    leaves = ((run, cell) for run in plan.runs for cell in run.cell.leaves)
    offered = [(run, cell, table) for run, cell in leaves if (table := _table_for(plan, run, cell))]
    # By table and by who would embed them: built-in methods on the same draws share a worker.
    inputs = Counter[tuple[str, str]]()
    for run, cell, table in offered:
        own = plan.tasks[run.task].sizes[run.split].inputs * (run.episodes - run.metered_episodes)
        shares = is_built_in(cell.setup.method) and not run.cell.members
        worker = cell.draws if shares else run.cell
        inputs[table.key, worker.key] = max(inputs[table.key, worker.key], own)
    asked = Counter[str]()
    for (key, _), count in inputs.items():
        asked[key] += count
    for run, cell, table in offered:
        pays = asked[table.key] >= plan.tasks[run.task].sizes[run.split].rows
        serves_export = cell.draws.sampling.natural and asked[table.key] > 0
        cell.table = table if pays or serves_export or cell.setup.looks_up_support else None


def table_setup(setup: Setup, family: str, **knobs: object) -> Setup | None:
    """What makes the tables that a config may read. The knobs are `Tabulating`'s."""
    if not (setup.frozen and setup.backbone and setup.backbone.has_model):
        return None
    calls = [FAMILIES[family].capabilities[FEATURES], *({"rotate"} & knobs.keys())]
    if not setup.backbone.capabilities.keys() >= set(calls):
        return None
    # It is not metered, so neither the kind of CPU nor a sensor bears on it.
    numerics = {"gpu_model", "precision", "batch_tokens", "fast_paths"}
    keyed = {
        "method code": _tabulating_code(),
        "knobs": knobs,
        "model": setup.backbone.identity,
        "shared code version": {name: setup.backbone.capabilities[name] for name in calls},
        "hardware": setup.hardware.model_dump(include=numerics, exclude_defaults=True),
        "limits": setup.memory_mb,
    }
    return Setup(
        method=_TABULATING,
        code=_tabulating_code(),
        knobs=knobs,
        backbone=setup.backbone,
        hardware=setup.hardware,
        timeout_s=setup.timeout_s,
        memory_mb=setup.memory_mb,
    ).keyed_by(keyed)


def _table_for(plan: Plan, run: Run, cell: Cell) -> Training | None:
    draws, task = run.cell.draws, plan.tasks[run.task]
    rotation = draws.shift.rotate
    knobs = {"rotate": rotation.model_dump(), "seed": draws.seed} if rotation else {}
    if not (setup := table_setup(cell.setup, task.pool.family, **knobs)):
        return None
    return Training(
        setup=setup,
        embeds=True,
        metered=plan.calibration is not None,
        memory_split=draws.split,
        dev=digest([draws.pool, draws.split]),
        family=task.pool.family,
        seed=0,
        sampling=None,
        episodes=0,
        range=None,
        pool=draws.pool,
        data_check=task.data_check,
        checkpoint_s=plan.study.protocol.checkpoint_s,
    ).shifted(draws.shift.of_inputs(), draws.seed)


@cache
def _tabulating_code() -> str:
    return inspect_method(_TABULATING).code
