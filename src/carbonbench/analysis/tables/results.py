"""Each method's best config on each task, whatever it costs: a paper's main table."""

import math
from collections.abc import Iterator

from carbonbench.analysis.analysed import AnalysedLog
from carbonbench.analysis.axes import UTILITY_ALONE
from carbonbench.analysis.ranking import OVERALL, Ranking
from carbonbench.analysis.tables.rows import Row
from carbonbench.analysis.tables.table import (
    CONFIG,
    GUARANTEE,
    METHOD,
    TASK,
    Column,
    Table,
    interval,
)


def result_rows(study: AnalysedLog) -> Iterator[Row]:
    named = any(panel.task == OVERALL for panel in study.panels)  # like the mixture
    for panel in study.panels if named else study.rankings.rankers:
        tasks = study.rankings.scored if panel is study.rankings.mixture else [panel]
        measure, *others = {study.manifest.task(own.task).utility for own in tasks}
        for ranking in study.rankings.on(panel):
            if ranking.question == UTILITY_ALONE:
                yield from _rows(ranking, "utility" if others else measure, study)


def _rows(ranking: Ranking, measure: str, study: AnalysedLog) -> Iterator[Row]:
    """Ties and gains are those of the table of pairs, so that a paper's claims hold together."""
    tops = {method: used[0] for method in ranking.sides if (used := ranking.chosen(method))}
    # A config that a race dropped early may have the highest mean, and yet be surely beaten.
    possible = {entry.method for entry in ranking.contenders.entries}
    leader = max(
        (m for m in tops if m in possible), key=lambda m: tops[m].utility.value, default=""
    )
    own = ranking.compare_to or leader

    def is_tied(method: str) -> bool:
        if ranking.tests(leader, method):
            return (leader, method) not in ranking.wins
        return method in possible  # under `compare_to`

    for method, top in tops.items():
        value, low, high = ranking.score_of(method)
        standing = "reference" if top.reference else "worse"
        if method in possible and math.isclose(value, tops[leader].utility.value, rel_tol=1e-12):
            standing = "best"
        elif not top.reference and is_tied(method):
            standing = "tied"
        gain = ranking.gap(own, method) if ranking.tests(own, method) else None
        yield {
            **{"task": ranking.panel.task, "method": method, "config": top.config},
            **{"configs": len(ranking.sides[method].entries), "measure": measure},
            **{"utility": value, "utility_lo": low, "utility_hi": high, "standing": standing},
            "possibly_best": method in possible,
            **{"n": top.utility.size, "gain_of": own if gain else None},
            **dict(zip(("gain", "gain_lo", "gain_hi"), gain or [None] * 3, strict=True)),
            "confidence": study.analysis.confidence,
            "guarantee": ranking.sides[method].sweep.guarantee,
        }


RESULTS = Table(
    "results",
    "Each method's best config on each task",
    "task and method, and then for each method over all tasks",
    [
        *(TASK, METHOD, CONFIG),
        Column("configs", int, "How many configs it is the best of."),
        Column("measure", str, "The utility's name, such as `accuracy`."),
        interval("utility", "The mean utility. The interval allows for the choice of config."),
        Column(
            "standing",
            str,
            "`best`, `tied` (the best does not surely beat it), `worse` or `reference`.",
        ),
        Column("possibly_best", bool, "Whether a config of it may have the highest utility."),
        Column(
            "n", int, "The number of episodes, or of rounds or blocks where those are the unit."
        ),
        Column("gain_of", str, "The method of `analysis.compare_to`, or else the best."),
        interval("gain", "Its paired gain over this one, with the interval of `pairs`."),
        Column("confidence", float, "The confidence of the intervals.", csv_only=True),
        GUARANTEE,
    ],
    result_rows,
)
