"""What a study has spent on hosted models, in one account that all its jobs and runs share."""

import json
from collections.abc import Callable

from carbonbench.backbones.hosted.faults import Fault
from carbonbench.backbones.hosted.reply import Messages, Reply
from carbonbench.core.errors import UserError
from carbonbench.core.hashing import digest
from carbonbench.core.locks import holding
from carbonbench.core.store import DamagedEntry, Store
from carbonbench.metering.hosted import Usage
from carbonbench.study.specs import Allowance

_PREAMBLE_TOKENS = 256  # what a chat template may add, such as a system prompt of its own


def spent_usd(store: Store, study: str) -> float:
    try:
        return store.read(_address(study))["usd"]
    except FileNotFoundError:
        return 0.0
    except DamagedEntry as damage:
        raise UserError(
            "The record of what this study has spent is damaged.",
            "Delete it to count from 0, and lower `prices.limit_usd` by what was spent.",
            damage.place,
        ) from None


def paying(
    store: Store,
    allowance: Allowance,
    attempt: Callable[[Messages, int], Reply],
    messages: Messages,
    max_tokens: int,
) -> Reply:
    """Charges the most that an attempt can cost before it is sent, and then what it did cost.

    So jobs side by side cannot pass the limit together. Where the cost stays unknown, as after a
    kill, a time-out or a reply without `usage`, the most stays charged.
    """
    # No token is shorter than a byte.
    size = len(json.dumps(messages, ensure_ascii=False).encode(errors="replace"))
    most = allowance.prices.usd(size + _PREAMBLE_TOKENS, 0, max_tokens)
    _charge(store, allowance.study, most, allowance.limit_usd)
    try:
        reply = attempt(messages, max_tokens)
    except (Fault, UserError) as fault:
        if not (isinstance(fault, Fault) and fault.maybe_billed):
            _charge(store, allowance.study, -most)
        raise
    if (cost := Usage.of([reply]).usd(allowance.prices)) is not None:
        _charge(store, allowance.study, cost - most)
    return reply


def _charge(store: Store, study: str, usd: float, limit: float | None = None) -> None:
    with holding(
        store.lock_path(digest(_address(study))), "another job to record its spending", quiet_s=10
    ):
        total = spent_usd(store, study) + usd
        if limit is not None and total > limit:
            raise UserError(
                f"Another request could take this study past its spending limit of ${limit:g}.",
                "Raise `prices.limit_usd`, and run the study again. `carbonbench plan` says what "
                "is spent and what is left.",
            )
        store.write(_address(study), {"study": study, "usd": max(total, 0.0)})


def _address(study: str) -> str:
    return f"spending/{study}"
