"""The entries that a run lacks, dealt into jobs: few, since each costs a process, but short.

The seconds here are rough guesses for one core. They decide what shares a process, and no result.
"""

import math
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from carbonbench.core.hashing import digest
from carbonbench.core.plugins import is_built_in
from carbonbench.study.data_specs import Span, pool_address
from carbonbench.study.plan import Plan, Run
from carbonbench.study.specs import Job, Step

_JOB_S = 45.0
_MOST_CONFIGS = 32  # in one step
# For one input of an episode: to draw it, to embed it by a model, and for a config's own work.
_DRAW_S, _EMBED_S, _UNMETERED_S, _METERED_S = 1e-5, 3e-3, 3e-5, 1e-4
_MEDIA = 100  # how much slower an image or a clip is to draw and to embed
_PLUG_IN = 10  # a margin, since its work is unknown

_Shard = tuple[Run, Span]


def episode_jobs(plan: Plan, lacking: Collection[str], pools: Iterable[str]) -> list[Job]:
    """For those of the plan's episodes that are `lacking`, and for these pools, by their keys.

    A pool's first job stores the pool too.
    """
    by_pool: dict[str, dict[str, tuple[Job, float]]] = {pool: {} for pool in pools}
    for run in plan.runs:
        draws = run.cell.draws
        for span in plan.spans(run):
            if (address := draws.address(span)) in lacking:
                step = Step(keys=[draws.key], span=Span(span.start, span.stop))
                job = Job(pool=draws.pool, steps=[step], makes=[address])
                seconds = _inputs(plan, run, span) * _DRAW_S * _slowness(plan, run)
                by_pool.setdefault(draws.pool, {})[address] = (job, seconds)
    jobs = []
    for pool, single in by_pool.items():
        first, *others = list(_joined(single.values())) or [Job(pool=pool, steps=[], makes=[])]
        first.makes.append(pool_address(pool))
        jobs += [first, *(job.model_copy(update={"needs": [pool_address(pool)]}) for job in others)]
    return jobs


def shard_jobs(plan: Plan, addresses: Iterable[str]) -> list[Job]:
    """Cheap configs that are alike share a job. Any other shard has its own."""
    groups: dict[str, dict[tuple[str, Span], list[_Shard]]] = defaultdict(lambda: defaultdict(list))
    for address in addresses:
        run, span = plan.shards[address]
        group = _likeness(run, span) if _is_cheap(run) else address
        groups[group][run.cell.draws.key, span].append((run, span))
    return [job for group in groups.values() for job in _joined(_steps(plan, group.values()))]


def shuffled_place(key: str, span: Span) -> int:
    """An order of configs for each span, so that a machine's drift favours none."""
    return zlib.crc32(f"{key}{span}".encode())


def _is_cheap(run: Run) -> bool:
    setup = run.cell.setup
    runs_no_model = setup.backbone and not any(spec.has_model for spec in setup.models)
    return setup.frozen or bool(runs_no_model and is_built_in(setup.method) and not setup.is_hosted)


def _likeness(run: Run, span: Span) -> str:
    cell, setup = run.cell, run.cell.setup
    model = [spec.identity for spec in setup.backbones]
    limits = [setup.hardware.model_dump(), setup.timeout_s, setup.memory_mb]
    rotated = cell.draws.shift.rotate and cell.draws.key  # which alters the loaded model
    return digest([model, limits, rotated, span.metered, cell.replicate, cell.rerun])


def _steps(plan: Plan, by_span: Iterable[list[_Shard]]) -> Iterator[tuple[Job, float]]:
    """Each as a job of its own, with its seconds."""
    for shards in sorted(by_span, key=lambda shards: shards[0][1].start):
        span = shards[0][1]
        runs = sorted((run for run, _ in shards), key=lambda r: shuffled_place(r.cell.key, span))
        count = math.ceil(len(runs) / _MOST_CONFIGS)
        for together in (runs[at::count] for at in range(count)):
            cells = [run.cell for run in together]
            awaited = [job for cell in cells for job in cell.offline]
            awaited += [table for cell in cells for table in cell.tables_for(span.metered)]
            job = Job(
                device=cells[0].setup.hardware.device,
                steps=[Step(keys=[cell.key for cell in cells], span=span)],
                needs=[cells[0].draws.address(span), *(job.address for job in awaited)],
                makes=[cell.address(span) for cell in cells],
            )
            yield job, _seconds(plan, together, span)


def _seconds(plan: Plan, runs: list[Run], span: Span) -> float:
    first = runs[0]
    looked_up = first.cell.tables_for(metered=False) and not span.metered
    each = (_UNMETERED_S if looked_up else _METERED_S) * sum(
        1 if is_built_in(run.cell.setup.method) and not run.members else _PLUG_IN for run in runs
    )
    # Unmetered, a job embeds an input only once, so cutting it short would repeat that work.
    if span.metered and any(spec.has_model for spec in first.cell.setup.backbones):
        each += _EMBED_S * _slowness(plan, first)
    return _inputs(plan, first, span) * each


def _inputs(plan: Plan, run: Run, span: Span) -> int:
    return len(span.episodes) * plan.tasks[run.task].sizes[run.split].inputs


def _slowness(plan: Plan, run: Run) -> int:
    return 1 if plan.tasks[run.task].modality in ("text", "features") else _MEDIA


def _joined(single: Iterable[tuple[Job, float]]) -> Iterator[Job]:
    """Neighbours, for as long as they fit into one job's time."""
    current, used = None, 0.0
    for job, seconds in single:
        if current and used + seconds <= _JOB_S:
            current.steps += job.steps
            current.needs += job.needs
            current.makes += job.makes
            used += seconds
            continue
        if current:
            yield current
        current, used = job, seconds
    if current:
        yield current
