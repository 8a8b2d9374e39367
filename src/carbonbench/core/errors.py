"""Errors that are shown as one message, with no traceback."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


class UserError(Exception):
    """A mistake that the user can mend. `cause` and `fix` are each a full sentence.

    `place` is the file and line, or in a dict the key. A message names an option as the command
    does, so `--allow-changes` stands for `allow_changes=True`.
    """

    def __init__(self, cause: str, fix: str, place: object = None) -> None:
        super().__init__(cause, fix, place)
        self.cause, self.fix, self.place = cause, fix, place

    def __str__(self) -> str:
        message = f"{self.cause} {self.fix}".strip()
        return f"{self.place}: {message}" if self.place else message


@contextmanager
def located(place: object) -> Iterator[None]:
    """Gives a place to the errors of code that does not know where its input came from."""
    try:
        yield
    except UserError as error:
        error.place = error.place or place
        raise


# Takes a mistake after which reading can go on.
Report = Callable[[UserError], None]


def fail(error: UserError) -> None:
    raise error


@contextmanager
def all_at_once(place: object) -> Iterator[Report]:
    """Raises what was reported, and what was raised, as one error."""
    found: list[UserError] = []
    try:
        yield found.append
    except UserError as error:
        found.append(error)
    if len(messages := dict.fromkeys(map(str, found))) > 1:
        each = "".join(f"\n- {message}" for message in messages)
        raise UserError(f"There are {len(messages)} problems.", f"Mend each:{each}", place)
    if found:
        raise found[0]


def suggest(word: object, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a mistyped word, or lists the choices."""
    from rapidfuzz import fuzz, process, utils

    known = sorted(set(choices))
    nearest = process.extractOne(
        str(word), known, scorer=fuzz.ratio, processor=utils.default_process, score_cutoff=60
    )
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Use one of: {listed(known, limit=20)}." if known else "Remove it."


def listed(items: Iterable[object], limit: int = 5, total: int = 0) -> str:
    """The first few items, and how many more there are, of `total` if not all are given."""
    names = [str(item) for item in items]
    total = total or len(names)
    more = f" and {total - limit:,} more" if total > limit else ""
    return ", ".join(names[:limit]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
