"""`manifest.json`: what a results folder says about itself."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from carbonbench.core.block_settings import Continual
from carbonbench.core.errors import UserError, listed
from carbonbench.core.files import write_text
from carbonbench.core.record import Number, Record
from carbonbench.core.simulator_settings import Simulation
from carbonbench.core.source_hash import package_hash
from carbonbench.core.store import refuse_newer
from carbonbench.core.version import __version__
from carbonbench.metering.carbon import CarbonFactor
from carbonbench.metering.machine import GpuState
from carbonbench.metering.settings import IdleWatts, Prices
from carbonbench.policy.settings import GateName, PlannedGate
from carbonbench.results.layout import MANIFEST
from carbonbench.results.records import BackboneInfo
from carbonbench.results.track_settings import DataTrack, Resource
from carbonbench.stats.settings import Analysis

# Of the whole folder: the log, the tables and the records. In 1, every row was metered, each
# episode held its inputs, and scores were JSON.
FORMAT = 2
# Raise it when a table is corrected, so that `verify` does not hold older folders to the new rule.
TABLES_VERSION = 4


def this_writer() -> str:
    """The version, and the code that decides a folder's columns, tables and words."""
    code = package_hash(
        "analysis", "harness/merging", "metering", "policy", "report", "results", "stats"
    )
    return f"CarbonBench {__version__} ({code})"


class SuiteStanding(BaseModel):
    """Whether a study is still the suite that it extends."""

    suite: str
    changes: list[str] = []  # the settings that are not the suite's

    @property
    def label(self) -> str:
        return f"{self.suite}, {'custom' if self.changes else 'official'}"

    @property
    def cautions(self) -> list[str]:
        caution = (
            f"Custom: this study differs from {self.suite} in {listed(self.changes, 5)}, so its "
            "results do not compare with official ones."
        )
        return [caution] if self.changes else []


class DatasetInfo(Record):
    name: str | None = None
    # Of a catalogue set.
    licence: str | None = None
    credit: str | None = None
    citation: str | None = None
    revision: str | None = None  # the commit of a set on Hugging Face's hub
    content_hash: str | None = None
    rows: int = 0
    source: "DatasetInfo | None" = None  # the second data set, which serves as dev


class SimulationInfo(Simulation):
    ways: int  # 0 in regression
    exact_risk: bool  # whether the queries' error is a linear method's true risk


class TaskInfo(BaseModel):
    weight: float = 1.0
    episodes: dict[str, int] = {}  # by split, the most that any config ran
    # Its count of episodes followed from their results, so only anytime bounds hold.
    raced: bool = False
    family: str | None = None
    utility: str = "utility"
    # Tasks with the same value share their draws, and so are dependent.
    draws: str | None = None
    # Such as "5-way 2-shot, 2 queries a class".
    description: str = ""
    dataset: DatasetInfo = DatasetInfo()
    simulation: SimulationInfo | None = None
    continual: Continual | None = None
    hold_outs: bool = False  # whether episodes grow with the data, as under `queries: natural`
    fixed_queries: bool = False  # whether each of those asks the official test part
    out_of_scope: float = 0.0  # the share of its queries that are of no class
    untested: float = 0.0  # the share of its rows that they never ask, for their classes' rarity
    distinct_rows: int | None = None  # in all splits: those that an export fits


class ConfigInfo(BaseModel):
    method: str
    config: str
    knobs: dict[str, Any] = {}
    implementation: str | None = None  # module:Class or file.py:Class
    role: Literal["competitor", "reference", "score"] = "competitor"
    backbone: BackboneInfo | None = None
    episodes: dict[str, dict[str, int]] = {}  # how many it ran, by task and split
    members: list[tuple[str, str]] = []  # the methods and configs that it is made of


class OfflineCosts(Record):
    joules: float | None = None
    seconds: float | None = None
    cpu_seconds: float | None = None
    tokens: float | None = None
    flops: float | None = None


class RecallPoint(Record):
    searched: str  # such as "all rows"
    probes: int | None
    recall: float
    seconds_per_key: float


class IndexInfo(Record):
    """Empty for a training that builds none."""

    memories: list[str] = Field(default_factory=list)
    index: str | None = None  # its kind
    device: str | None = None
    bytes: int | None = None
    rows: int | None = None
    width: int | None = None
    curve: list[RecallPoint] = Field(default_factory=list)


class TrainingInfo(BaseModel):
    label: str  # the configs that share it
    episodes: int
    artefact: str | None  # the file's name, which is the hash of its bytes
    error: str | None
    jobs: int  # over 1 if it was resumed
    costs: OfflineCosts
    serves: list[tuple[str, str, str]] = []  # each task, method and config
    for_dev: bool = False  # an index that only dev episodes search
    index: IndexInfo = IndexInfo()


class ResourceInfo(Resource):
    used_by: tuple[str, ...] = ()  # the methods that the plan shows to use it


class TrackInfo(BaseModel):
    data: DataTrack | None = None  # another tool's log may not say
    resources: list[ResourceInfo] = []


class RepeatsInfo(Record):
    episodes: int
    same_seed: int
    new_seed: int


class ProtocolInfo(Record):
    """The study's `seed` and `protocol`, and then in words what no study can change."""

    seed: int | None = None
    metered: int | Literal["all"] = "all"
    meter_support: bool = True
    shard_size: int | None = None
    threads: int | None = None
    timeout_s: float | None = None
    checkpoint_s: float | None = None
    memory_mb: int | None = None
    batch_tokens: int | None = None
    query_batch: int | None = None
    on_failure: str | None = None
    repeats: RepeatsInfo | None = None
    fast_paths: bool = True
    warm_up: str | None = None
    batching: str | None = None
    decoding: str | None = None
    # The name of its input marks a folder that `analyze` wrote, and so may replace.
    analysed_log: str | None = None


class HardwareInfo(Record):
    """Each lists every value that a job had."""

    name: str | None = None
    cpu: str | None = None
    gpu: str | None = None
    gpu_driver: str | None = None
    system: str | None = None
    precision: str | None = None


class EnergyInfo(Record):
    """Where the Joules came from. A model or a sensor that no job used is left out."""

    source: str | None = None
    gpu_model: str | None = None
    host_model: str | None = None
    idle_watts_subtracted: dict[str, float | None] | str | None = None  # by part, or why none were
    host_sensor: str | None = None
    gpu_sensor: str | None = None
    offline_costs: str | None = None


class PerUnit(Record):
    """For one unit of calibration's workload."""

    short_windows: float | None
    long_window: float | None


class SensorInfo(Record):
    sensor: str
    idle_watts: float | None
    idle_watts_sd: float | None
    seconds_between_readings: float | None
    smallest_step_joules: float | None
    gross_joules_a_unit: PerUnit


class CalibrationInfo(Record):
    workload: str | None = None
    seconds_a_unit: PerUnit | None = None
    cpu_governors: str | None = None
    gpu_state: GpuState | None = None
    gpu: SensorInfo | None = None
    host: SensorInfo | None = None


class FactorInfo(Record):
    intensity_g_per_kwh: Number | None = None
    pue: float | None = None
    source: str | None = None

    @property
    def factor(self) -> CarbonFactor:
        return CarbonFactor(**self.model_dump(include=set(FactorInfo.model_fields)))


class Emissions(FactorInfo):
    co2_g: float | None = None


class CarbonInfo(FactorInfo):
    scope: str | None = None
    # Under the study's own factor, and then under those for comparison.
    whole_study: list[Emissions] = Field(default_factory=list)


class StageTotal(Record):
    joules: float | None
    joules_gross: float | None
    seconds: float | None


class Manifest(BaseModel):
    """A log from another tool leaves most of this empty."""

    format: int = FORMAT
    written_by: str = "an unknown version"
    tables_version: int = 1
    name: str
    suite: SuiteStanding | None = None
    track: TrackInfo = TrackInfo()
    analysis: Analysis = Analysis()
    # The log keeps failed episodes at utility 0 under either rule; the analysis applies it.
    on_failure: Literal["zero", "exclude"] = "zero"
    tasks: dict[str, TaskInfo] = {}
    configs: list[ConfigInfo] = []
    plugins: dict[str, str] = {}  # by reference, each one's folder in records/plugins
    resources: dict[str, str] = {}  # by method, a hash of the templates and files that it reads
    gates: dict[GateName, PlannedGate] = {}
    trainings: dict[str, TrainingInfo] = {}  # by key
    embeddings: dict[str, TrainingInfo] = {}  # tables of them, which no config is billed
    protocol: ProtocolInfo = ProtocolInfo()
    hardware: HardwareInfo = HardwareInfo()
    energy: EnergyInfo = EnergyInfo()
    calibration: CalibrationInfo = CalibrationInfo()
    carbon: CarbonInfo = CarbonInfo()
    idle_watts: IdleWatts = IdleWatts()  # as declared
    watts: dict[str, float | None] = {}  # the declared `cpu_watts` and `gpu_watts`
    prices: Prices | None = None
    totals: dict[str, StageTotal] = {}  # of each stage, and of the `whole`
    failures: dict[str, int] = {}  # by status
    versions: dict[str, list[str]] = {}  # every version of a library that a job ran
    # Warnings say that something went wrong; cautions, how far the comparison can be trusted.
    warnings: list[str] = []
    cautions: list[str] = []
    files: dict[str, str] = {}  # the SHA-256 of the log and of each record

    def task(self, name: str) -> TaskInfo:
        return self.tasks.get(name) or TaskInfo()

    def episodes_of(self, task: str, method: str, config: str) -> dict[str, int]:
        """By split, how many of the task's first episodes the config ran."""
        own = (info for info in self.configs if (info.method, info.config) == (method, config))
        return next((i.episodes[task] for i in own if task in i.episodes), self.task(task).episodes)

    def mark_analysed(self, log: str) -> None:
        """`analyze` may change `on_failure`, so the protocol no longer says what that is."""
        stated = self.protocol.model_dump(exclude={"on_failure"})
        self.protocol = ProtocolInfo.model_validate(stated | {"analysed_log": log})

    def set_analysis(self, analysis: Analysis) -> None:
        """A price shares the clock's noise only where the study prices time."""
        usd, by_time = analysis.costs.get("usd"), self.prices and self.prices.device_hour
        if usd and usd.timed is None and not by_time:
            costs = analysis.costs | {"usd": usd.model_copy(update={"timed": False})}
            analysis = analysis.model_copy(update={"costs": costs})
        self.analysis = analysis

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / MANIFEST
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
        write_text(folder / MANIFEST, self.model_dump_json(indent=2, by_alias=True) + "\n")
