"""`summary.json`: what the statistics hand to the figures, the page and the terminal."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from carbonbench.core.errors import UserError
from carbonbench.core.files import write_text
from carbonbench.core.store import refuse_newer
from carbonbench.policy.frozen import FOLDER

FORMAT = 1
NAME = "summary.json"
COSTS_A_FIGURE = 4
# The parts of the page that a plot or a table can stand in.
Section = Literal["figures", "gates", "tracks", "ablations"]


class _SummaryPart(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")


class Point(_SummaryPart):
    """A config, with its own intervals and the corners of its simultaneous bounds."""

    config: str
    cost: float
    utility: float
    cost_ends: tuple[float, float]
    utility_ends: tuple[float, float]
    worst: tuple[float, float]
    best: tuple[float, float]


class Curve(_SummaryPart):
    method: str
    reference: bool
    points: list[Point]
    # From each budget on, the best and worst rank. They hold for all budgets and pairs at once.
    ranks: list[tuple[float, int, int]]

    def dominates(self, point: Point) -> bool:
        return any(
            other.cost <= point.cost and other.utility >= point.utility
            for other in self.points
            if (other.cost, other.utility) != (point.cost, point.utility)
        )


class Win(_SummaryPart):
    """A row of wins.csv."""

    winner: str
    loser: str
    start: float
    end: float


class Chart(_SummaryPart):
    task: str
    description: str
    utility: str
    episodes: int
    unit: str  # what `episodes` counts
    counts: str = ""  # in words, with how many were metered
    cost: str
    title: str  # of the cost axis, with its unit
    cost_unit: str
    span: tuple[float, float]
    budgets: list[float]
    guarantee: str
    curves: list[Curve]
    wins: list[Win]


class WinChart(_SummaryPart):
    """The wins of some of a task's charts, side by side."""

    name: str  # of its files
    task: str
    charts: list[Chart]


class Series(_SummaryPart):
    label: str
    x: list[float]
    y: list[float]
    lo: list[float] = []
    hi: list[float] = []
    style: Literal["line", "bold", "dashed", "points", "hollow"] = "line"


class Pane(_SummaryPart):
    x: str
    y: str
    series: list[Series]
    title: str = ""
    log_x: bool = False
    log_y: bool = False
    # Names for the places 0, 1, 2 and so on, where x is not a number.
    ticks: list[str] = []
    # The series are shares, drawn on top of each other as bars.
    stacked: bool = False
    zero_line: bool = False
    sideways: bool = False  # `ticks` name rows, and the values run across


class Plot(_SummaryPart):
    """Lines, points or bars. A label keeps its colour in all of its panes."""

    name: str  # of its files
    title: str
    caption: str = ""
    panes: list[Pane]
    # Labels in the order that gives them their colours, where several plots must agree.
    labels: list[str] = []
    section: Section = "figures"
    column: bool = False  # as wide as one column of a paper
    board: str = ""  # the `task` of the section's board that it stands under, if any


Drawing = Chart | WinChart | Plot


class ConfigLine(_SummaryPart):
    method: str
    config: str
    cells: list[str]  # its name first, then its utility, its costs and its verdict
    utility: tuple[float, float, float] | None = None  # with its interval
    possibly_best: bool = False
    named: bool = False  # in the answer
    knobs: dict[str, str] = {}


class BestAtBudget(_SummaryPart):
    """The methods that may be the best within a scored budget."""

    cost: str
    budget: float
    methods: list[str]


class Overview(_SummaryPart):
    """A task's answer, and a table of its configs, of which the answer's own is the first."""

    task: str
    description: str
    headline: str
    sentences: list[str] = []
    header: list[str] = []
    lines: list[ConfigLine] = []
    caption: str = ""
    notes: list[str] = []
    best_at_budgets: list[BestAtBudget] = []
    # It is `recommend`'s, so no interval of the benchmark may stand beside it.
    for_new_rows: bool = False


class PlainAnswer(_SummaryPart):
    heading: str
    guarantee: str
    sentences: list[str]
    gist: list[str] = []  # the same in fewer words


class Board(_SummaryPart):
    """A task's leaderboard as text, so that the page and the terminal agree."""

    task: str
    description: str
    headline: str
    gist: str = ""
    by_utility: list[str] = []  # the sentences of the task's `Overview`
    score: str = ""  # what it ranks by, unless that is the utility alone
    caption: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = []  # these stand under the rows, where answers are folded away
    answers: list[PlainAnswer]


class Footprint(_SummaryPart):
    """A config's means for one episode."""

    task: str
    name: str
    joules: float | None = None
    joules_gross: float | None = None
    co2_g: float | None = None
    tokens: float | None = None
    flops: float | None = None


class Summary(_SummaryPart):
    format: int = FORMAT
    confidence: float
    methods: list[str]  # in the order that gives them their colours
    tables: list[str]
    overviews: list[Overview] = []  # one for each board
    boards: list[Board]
    charts: list[Chart]
    plots: list[Plot] = []
    gates: list[Board] = []
    tracks: list[Board] = []
    ablations: list[Board] = []
    # What to deploy for a workload; these follow the answer.
    workloads: list[PlainAnswer] = []
    gate_files: list[str] = []
    # Cautions bear on whether to trust a result, and are printed too; notes explain.
    cautions: list[str]
    score_cautions: list[str] = []  # those of them that concern only the benchmark
    notes: list[str]
    energy_source: str | None
    footprints: list[Footprint]

    @property
    def figures(self) -> list[Drawing]:
        return [*self.charts, *self._win_charts(), *self.plots]

    def cautions_beside(self, overviews: Iterable[Overview]) -> list[str]:
        is_benchmark = not all(own.for_new_rows for own in overviews)
        return [own for own in self.cautions if is_benchmark or own not in self.score_cautions]

    def _win_charts(self) -> Iterator[WinChart]:
        for task in dict.fromkeys(chart.task for chart in self.charts):
            own = [chart for chart in self.charts if chart.task == task and chart.wins]
            for page, start in enumerate(range(0, len(own), COSTS_A_FIGURE), 1):
                name = f"wins-{task}" + f"-{page}" * (page > 1)
                yield WinChart(name=name, task=task, charts=own[start : start + COSTS_A_FIGURE])

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            data = json.loads((folder / NAME).read_bytes())
            refuse_newer(data["format"], FORMAT, folder / NAME)
            return cls.model_validate(data)
        except (OSError, ValueError, KeyError, TypeError):
            raise UserError(
                f"Its {NAME} is missing or cannot be read.",
                "Delete that file if it is there, and run the study or `analyze` again.",
                folder,
            ) from None

    @classmethod
    def gate_paths(cls, folder: Path) -> list[Path]:
        """The gates' files that the last analysis wrote here, as against a user's own."""
        try:
            return [folder / FOLDER / Path(name).name for name in cls.read(folder).gate_files]
        except UserError:
            return []

    def write(self, folder: Path) -> Path:
        write_text(folder / NAME, self.model_dump_json() + "\n")
        return folder / NAME
