"""What one block passes through: the stratum of each stage, and its classes."""

import random
from collections import defaultdict
from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

from carbonbench.core.errors import UserError, listed, suggest
from carbonbench.episodes.block_settings import COLUMNS, Continual
from carbonbench.episodes.chance import below, shuffled
from carbonbench.episodes.strata import Place, Stratum

_ATTEMPTS = 1000


class Schedule(NamedTuple):
    places: list[Place]  # one a stage
    classes: list[str]  # those that all of them have


class Scheduler:
    """Draws schedules whose stages have at least `ways` classes in common."""

    def __init__(self, strata: Mapping[Place, Stratum], continual: Continual, ways: int) -> None:
        self._strata, self._continual, self._ways = strata, continual, ways
        self._courses = self._find_courses() if continual.drift in COLUMNS else []

    def draw(self, rng: random.Random) -> Schedule:
        most = 0
        for _ in range(_ATTEMPTS):
            places = self._places(rng)
            shared = set.intersection(*(set(self._strata[place].classes) for place in places))
            if len(shared) >= self._ways:
                return Schedule(places, sorted(shared))
            most = max(most, len(shared))
        raise self._too_few_classes(most)

    def _places(self, rng: random.Random) -> list[Place]:
        stages = self._continual.stage_count
        if not self._courses:
            return [list(self._strata)[below(len(self._strata), rng)]] * stages
        course = self._courses[below(len(self._courses), rng)]
        names = self._continual.order or islice(shuffled(list(course), rng), stages)
        return [course[name] for name in names]

    def _find_courses(self) -> list[dict[str, Place]]:
        """The strata that differ in the drifting column alone, by their value in it."""
        column, order = self._continual.drift, self._continual.order
        courses: dict[str, dict[str, Place]] = defaultdict(dict)
        for place in self._strata:
            if value := getattr(place, column):
                other = place.language if column == "domain" else place.domain
                courses["" if other == value else other][value] = place
        known = {value for course in courses.values() for value in course}
        if not known:
            raise UserError(
                f"The drift is of {column}, but the data has none.",
                f"Name its column in dataset.{column}, or choose another `drift`.",
            )
        for name in (name for name in order if name not in known):
            raise UserError(f"This split has no usable {column} '{name}'.", suggest(name, known))
        need = len(set(order)) or self._continual.stages
        usable = [c for c in courses.values() if len(c) >= need and c.keys() >= set(order)]
        if not usable:
            (fixed,) = set(COLUMNS) - {column}
            raise UserError(
                f"A block needs {need} {column}s"
                + f" within one {fixed}" * (len(courses) > 1)
                + f", and this split has {listed(sorted(known))}.",
                "Use fewer `stages`, or another `order`.",
            )
        return usable

    def _too_few_classes(self, most: int) -> UserError:
        continual = self._continual
        if continual.drift == "classes":
            return UserError(
                f"{continual.stages} stages of new classes need {self._ways} classes, but there "
                f"are {most}.",
                "Lower `ways` or `stages`.",
            )
        return UserError(
            f"A block keeps its {self._ways} classes as the {continual.drift} changes, but its "
            f"{continual.stage_count} stages were found to share at most {most}.",
            f"Lower `ways`, or use fewer stages. Where each {continual.drift} has classes of its "
            "own, use `drift: classes`, with `domain: none` on the data set.",
        )
