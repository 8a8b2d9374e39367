"""What `verify` found, check by check."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

from carbonbench.core.errors import UserError

_RELATIVE = 1e-9
# A difference of near-equal numbers keeps their rounding. What a study declares has none.
_ROUNDING = 1e-12
_DECLARED = ("lambda", "lam", "budget", "at", "from", "to")
_USERS_NAMES = ("task", "method", "config", "knobs", "domain", "scope", "policy", "gate")


@dataclass
class Check:
    name: str
    # Whether other code wrote the folder, which may then have other columns and other words.
    from_other_code: bool = False
    compared: int = 0
    mismatches: list[str] = field(default_factory=list)

    def compare(self, place: object, stated: dict[str, Any], found: dict[str, Any]) -> None:
        """Each value of `found` against the one of its name."""
        self.compared += 1
        if self.from_other_code:
            found = _in_common(stated, found)
            stated = _in_common(found, stated)
        self.mismatches += [
            f"{place}: {name} is {stated.get(name)!r:.80}, but the records give {value!r:.80}"
            for name, value in found.items()
            if stated.get(name) != value and not agree(stated.get(name), value, name)
        ]


@dataclass
class Verification:
    from_other_code: bool = False
    checks: list[Check] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not any(check.mismatches for check in self.checks)

    @contextmanager
    def check(self, name: str) -> Iterator[Check]:
        """A record that cannot be followed fails its check, and the others still run."""
        self.checks.append(check := Check(name, self.from_other_code))
        try:
            yield check
        except UserError as error:
            check.mismatches.append(error.cause)
        except Exception as error:
            check.mismatches.append(f"A record cannot be followed: {error!r:.200}")


def _in_common(other: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """`own`, less what `other` lacks, the sentences and the number of its format."""
    kept: dict[str, Any] = {}
    for name, value in own.items():
        if name not in other or name == "format":
            continue
        both = (value, other[name])
        if all(isinstance(each, dict) for each in both):
            kept[name] = _in_common(other[name], value)
        elif all(map(_are_records, both)) and len(value) == len(other[name]):
            kept[name] = list(map(_in_common, other[name], value))
        elif name.startswith(_USERS_NAMES) or not all(map(_is_sentence, both)):
            kept[name] = value
    return kept


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _is_sentence(value: Any) -> bool:
    return isinstance(value, str) and " " in value


def agree(stated: Any, found: Any, name: str = "") -> bool:
    """Equal, but for what another machine's rounding would change."""
    if isinstance(stated, dict) and isinstance(found, dict):
        same_keys = stated.keys() == found.keys()
        return same_keys and all(agree(stated[key], found[key], key) for key in found)
    if isinstance(stated, list) and isinstance(found, list):
        return len(stated) == len(found) and all(map(agree, stated, found, repeat(name)))
    # Whole numbers, such as seeds, are never rounded.
    if {type(stated), type(found)} in ({float}, {int, float}):
        floor = 0 if name in _DECLARED else _ROUNDING
        return math.isclose(stated, found, rel_tol=_RELATIVE, abs_tol=floor)
    return bool(stated == found)
