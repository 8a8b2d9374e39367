"""Trying a request again, for as long as that can help."""

import random
import time
from collections.abc import Callable
from dataclasses import replace

from carbonbench.backbones.hosted.faults import Fault
from carbonbench.backbones.hosted.reply import Reply
from carbonbench.backbones.hosted.settings import Service
from carbonbench.core import events
from carbonbench.core.errors import UserError

FIRST_PAUSE_S, LONGEST_PAUSE_S = 1.0, 60.0
_TOLD_FROM_S = 10.0


def with_retries(service: Service, attempt: Callable[[], Reply]) -> Reply:
    """The first reply, with the time that went before it, or a UserError.

    The client's own retries would repeat a request for an empty account, give up on a
    `Retry-After` over two minutes, and send attempts that no spending limit sees.
    """
    attempts, faults, began = 0, 0, time.monotonic()
    while True:
        attempts += 1
        waited = time.monotonic() - began if attempts > 1 else 0.0
        try:
            return replace(attempt(), waited=waited)
        except Fault as fault:
            faults += not fault.rate_limit
            pause = fault.retry_after or _backoff(attempts)
            too_long = time.monotonic() - began + pause > service.patience_s
            if not fault.passing or faults > service.retries or too_long:
                raise _given_up(service, fault, attempts) from None
            if pause >= _TOLD_FROM_S:
                events.note(f"'{service.label}' {fault.what}. Trying again in {pause:.0f} s.")
            time.sleep(pause)


def _backoff(attempts: int) -> float:
    # Jobs that were turned away together should not return together. A method may have seeded
    # the global generator, which must not move.
    jitter = random.SystemRandom().uniform(0.75, 1)
    return min(FIRST_PAUSE_S * 2 ** min(attempts - 1, 20), LONGEST_PAUSE_S) * jitter


def _given_up(service: Service, fault: Fault, attempts: int) -> UserError:
    cause = f"'{service.label}' at {service.api} {fault.what}."
    if attempts > 1:
        cause += f" That was attempt {attempts}."
    if fault.retry_after:
        cause += f" It asks for a pause of {fault.retry_after:,.0f} s."
    return UserError(cause, fault.fix)
