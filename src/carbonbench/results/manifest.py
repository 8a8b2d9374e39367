"""`manifest.json`: what a results folder says about itself."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from carbonbench.core.errors import UserError
from carbonbench.core.files import write_text
from carbonbench.core.source_hash import package_hash
from carbonbench.core.store import refuse_newer
from carbonbench.core.version import __version__
from carbonbench.episodes.block_settings import Continual
from carbonbench.episodes.simulator_settings import Simulation
from carbonbench.metering.settings import IdleWatts, Prices
from carbonbench.policy.settings import GateName, PlannedGate
from carbonbench.results.track_settings import DataTrack, Resource
from carbonbench.stats.settings import Analysis
from carbonbench.study.suites import Standing

# Of the whole folder: the log, the tables and the records.
FORMAT = 1
# Raise it when a table is corrected, so that `verify` does not hold older folders to the new rule.
TABLES_VERSION = 2


def this_writer() -> str:
    """The version, and the code that decides a folder's columns, tables and words."""
    code = package_hash(
        "analysis", "harness/merging", "metering", "policy", "report", "results", "stats"
    )
    return f"CarbonBench {__version__} ({code})"


class SimulationInfo(Simulation):
    ways: int  # 0 in regression
    exact_risk: bool  # whether the queries' error is a linear method's true risk


class TaskInfo(BaseModel):
    weight: float = 1.0
    episodes: dict[str, int] = {}  # by split
    family: str | None = None
    utility: str = "utility"
    # Tasks with the same value share their draws, and so are dependent.
    draws: str | None = None
    # Such as "5-way 2-shot, 2 queries a class".
    description: str = ""
    # name, content_hash and rows; for a catalogue set also licence, credit and citation.
    dataset: dict[str, Any] = {}
    simulation: SimulationInfo | None = None
    continual: Continual | None = None
    hold_outs: bool = False  # whether episodes grow with the data, as under `queries: natural`
    untested: float = 0.0  # the share of its rows that they never ask, for their classes' rarity
    distinct_rows: int | None = None  # in all splits: those that an export fits


class ConfigInfo(BaseModel):
    method: str
    config: str
    knobs: dict[str, Any] = {}
    implementation: str | None = None  # module:Class or file.py:Class
    role: Literal["competitor", "reference", "score"] = "competitor"
    # name, identity, tokenizer, recipe, flop_estimator and path; None without a backbone.
    backbone: dict[str, Any] | None = None


class TrainingInfo(BaseModel):
    label: str  # the configs that share it
    episodes: int
    artefact: str | None  # the file's name, which is the hash of its bytes
    error: str | None
    jobs: int  # over 1 if it was resumed
    costs: dict[str, float | None]
    serves: list[tuple[str, str, str]] = []  # each task, method and config
    for_dev: bool = False  # an index that only dev episodes search
    # Of an index: its `memories`, `index`, `device`, `rows`, `width`, `bytes` and recall `curve`.
    index: dict[str, Any] = {}


class ResourceInfo(Resource):
    used_by: tuple[str, ...] = ()  # the methods that the plan shows to use it


class TrackInfo(BaseModel):
    data: DataTrack | None = None  # another tool's log may not say
    resources: list[ResourceInfo] = []


class Manifest(BaseModel):
    """A log from another tool leaves most of this empty."""

    format: int = FORMAT
    written_by: str = "an unknown version"
    tables_version: int = 1
    name: str
    suite: Standing | None = None
    track: TrackInfo = TrackInfo()
    analysis: Analysis = Analysis()
    # The log keeps failed episodes at utility 0 under either rule; the analysis applies it.
    on_failure: Literal["zero", "exclude"] = "zero"
    tasks: dict[str, TaskInfo] = {}
    configs: list[ConfigInfo] = []
    gates: dict[GateName, PlannedGate] = {}
    trainings: dict[str, TrainingInfo] = {}  # by key
    # Flat maps of facts, for display.
    protocol: dict[str, Any] = {}
    hardware: dict[str, Any] = {}
    energy: dict[str, Any] = {}  # its source, the sensors and the model
    calibration: dict[str, Any] = {}
    carbon: dict[str, Any] = {}  # intensity_g_per_kwh, pue, source, scope and whole_study
    idle_watts: IdleWatts = IdleWatts()  # as declared
    watts: dict[str, float | None] = {}  # the declared `cpu_watts` and `gpu_watts`
    prices: Prices | None = None
    # The Joules, net and gross, and the seconds of each stage, and of the `whole`.
    totals: dict[str, dict[str, float | None]] = {}
    failures: dict[str, int] = {}  # by status
    versions: dict[str, list[str]] = {}  # every version of a library that a job ran
    # Warnings say that something went wrong; cautions, how far the comparison can be trusted.
    warnings: list[str] = []
    cautions: list[str] = []
    files: dict[str, str] = {}  # the SHA-256 of the log and of each record

    def set_analysis(self, analysis: Analysis) -> None:
        """A price shares the clock's noise only where the study prices time."""
        usd, by_time = analysis.costs.get("usd"), self.prices and self.prices.device_hour
        if usd and usd.timed is None and not by_time:
            costs = analysis.costs | {"usd": usd.model_copy(update={"timed": False})}
            analysis = analysis.model_copy(update={"costs": costs})
        self.analysis = analysis

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / "manifest.json"
        try:
            data = json.loads(path.read_bytes())
            refuse_newer(data["format"], FORMAT, path)
            return cls.model_validate(data)
        except FileNotFoundError:
            cause = "This is not a results folder: it has no manifest.json."
        except (OSError, ValueError, KeyError, TypeError):
            cause = "Its manifest.json cannot be read."
        raise UserError(cause, "Run the study, or name its folder under results/.", folder)

    def write(self, folder: Path) -> None:
        self.written_by, self.tables_version = this_writer(), TABLES_VERSION
        write_text(folder / "manifest.json", self.model_dump_json(indent=2, by_alias=True) + "\n")
