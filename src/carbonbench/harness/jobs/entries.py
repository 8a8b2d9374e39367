"""How a job fills the store: from its frozen spec, and never over a whole entry."""

from collections.abc import Callable
from typing import TypeVar

from pydantic import BaseModel

from carbonbench.core.hashing import digest
from carbonbench.core.locks import holding
from carbonbench.core.store import DamagedEntry, Store
from carbonbench.study.specs import spec_address
from carbonbench.study.summary import EntrySummary

Spec = TypeVar("Spec", bound=BaseModel)


def frozen(store: Store, kind: type[Spec], key: str) -> Spec:
    if (body := store.recall(spec_address(key))) is None:
        raise DamagedEntry(store.path(spec_address(key)))
    return kind.model_validate(body)


def once(
    store: Store, address: str, make: Callable[[], tuple[object, EntrySummary]]
) -> EntrySummary:
    """Makes an entry's body and summary unless it exists."""
    # A job of a killed or requeued run may still be at work on the same entry.
    with holding(store.lock_path(digest(address)), "an earlier job on the same work"):
        if entry := store.inspect(address):
            return EntrySummary.model_validate(entry.summary)
        body, summary = make()
        store.write(address, body, summary.model_dump())
        return summary
