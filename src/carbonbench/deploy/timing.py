"""How long an exported model takes over a request."""

import copy
import math
import time
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, count, cycle, islice, repeat
from statistics import median
from typing import Any

from carbonbench.analysis.reading.waiting import BUSY
from carbonbench.deploy.manifest import Speed
from carbonbench.deploy.model import Model
from carbonbench.metering.costs import TAIL_REQUESTS, latencies
from carbonbench.runtime.predict import Exit, Stages

_WARM_UPS, _REQUESTS, _ENOUGH_S = 3, 100, 3.0
_GOLDEN = (5**0.5 - 1) / 2


def _as_for_new_inputs(model: Model) -> Iterator[Model]:
    """A cascade is sure of the rows that it has learned, so each request is sent to a set stage.

    Every stage gets its share of any first few requests. The warm-up goes through them all.
    """
    if not (isinstance(stages := model._score, Stages) and (staging := model.manifest.staging)):
        yield from repeat(model)
        return
    ends = list(accumulate(own.share for own in staging.stages if own.share is not None))
    by_depth = [copy.copy(model) for _ in ends]
    for depth, own in enumerate(by_depth):
        exits = [Exit(math.inf if at < depth else -1) for at in range(len(ends))]
        own._score = replace(stages, exits=exits)
    yield from [by_depth[-1]] * _WARM_UPS
    yield from (by_depth[bisect(ends[:-1], at * _GOLDEN % 1)] for at in count())


def speed_of(model: Model, inputs: Sequence[Any]) -> Speed:
    seconds, used = list[float](), list[float]()
    requests = zip(cycle(inputs), _as_for_new_inputs(model), strict=False)
    for given, asked in islice(requests, _WARM_UPS + _REQUESTS):
        began, cpu = time.perf_counter(), time.process_time()
        asked.predict([given])
        seconds.append(time.perf_counter() - began)
        used.append(time.process_time() - cpu)
        if len(seconds) >= _WARM_UPS + TAIL_REQUESTS and sum(seconds) > _ENOUGH_S:
            break
    seconds, used = seconds[_WARM_UPS:], used[_WARM_UPS:]
    on_cpu = model.manifest.device == "cpu" and not model.manifest.service
    idle = median(used) if on_cpu and sum(seconds) > BUSY * sum(used) else None
    return Speed.model_validate({**latencies(seconds), "idle_p50": idle})
