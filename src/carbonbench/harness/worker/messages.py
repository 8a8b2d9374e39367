"""What a supervisor and its worker say to each other.

A worker's are JSON, so that nothing a method returns can run code in the supervisor. An episode is
sent to it pickled, since rows of features are slow to write as text.
"""

import json
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, TypedDict, TypeVar

from carbonbench.backbones.hosted.reply import Messages, Reply
from carbonbench.core.episode import Layout

if TYPE_CHECKING:
    from carbonbench.backbones.capabilities import Description

Answer = TypeVar("Answer")
Status = Literal["error", "invalid", "oom", "timeout"]


class PackedEpisode(TypedDict):
    support: dict[str, Any]  # the fields of `Support`
    queries: list[Any]
    files: dict[str, str]
    layout: Layout


@dataclass
class Done:
    pass


@dataclass
class Failure:
    """In place of any of a worker's answers."""

    status: Status
    error: str
    restart: bool = False  # the worker is spoilt
    memory: dict[str, int | None] | None = None
    calls: list[Any] = field(default_factory=list)  # each `BackboneCall` so far, as JSON


@dataclass
class NeedsModel:
    """In place of `Answered`: the table of embeddings did not do for this episode."""


@dataclass
class WorkerFacts:
    artefact: str | None  # the file that it loaded
    model_free: bool
    backbone: "Description | None"
    versions: dict[str, str]
    shared_code: dict[str, str | None]


@dataclass
class Answered:
    labels: list[Any]
    scores: str | None  # packed
    artefacts: dict[str, Any] | None
    memory: dict[str, int | None]
    served: list[float]  # the seconds of each request
    state: str | None
    calls: list[Any]
    ranked: list[Any] | None = None


@dataclass
class AnsweredBatch:
    """It ends before an episode that needs the model."""

    answers: list[dict[str, Any]]  # the fields of each `Answered`
    notes: list[dict[str, float | None]]


@dataclass
class Prepared:
    file: str
    index_facts: dict[str, Any]


@dataclass
class MediaContent:
    base64: str


class Call(Generic[Answer]):
    """A message whose sender waits for an `Answer`."""


# The supervisor's calls


@dataclass
class Start(Call[Done]):
    """A worker that is sent another keeps its backbone."""

    cell: object  # as JSON
    metered: bool = True
    tables: Sequence[str | None] = ()  # for each of the cell's leaves, its file of embeddings
    # Whether a config went before it on these episodes, and whether one follows.
    borrows: bool = False
    lends: bool = False


@dataclass
class LoadModel(Call[Done]):
    pass


@dataclass
class StartTrainer(Call[Done]):
    training: object  # as JSON


@dataclass
class Derive(Call[WorkerFacts]):
    """Makes a backbone's files for another runtime."""

    spec: object  # as JSON
    folder: str


@dataclass
class Describe(Call[WorkerFacts]):
    pass


@dataclass
class RunEpisode(Call[Answered | NeedsModel]):
    episode: PackedEpisode
    seed: int
    index: int


@dataclass
class RunBatch(Call[AnsweredBatch]):
    """Unmetered episodes, since passing one between processes takes as long as a quick head."""

    episodes: list[RunEpisode]


@dataclass
class Prepare(Call[Prepared]):
    items: list[Any]
    done: int  # steps, by the checkpoint
    state: str | None  # its file


# The worker's calls, while it is at work on one of those


@dataclass
class ReadMedia(Call[MediaContent]):
    media: Any  # the fields of `Media`


@dataclass
class ReportProgress(Call[Done]):
    done: int
    count: int


@dataclass
class SaveCheckpoint(Call[Done]):
    done: int
    file: str


@dataclass
class AskService(Call[Reply]):
    messages: Messages
    max_tokens: int
    repeat: int
    phase: str


class Ask(Protocol):
    """How a worker calls its supervisor."""

    def __call__(self, call: Call[Answer], /) -> Answer: ...


_ANSWERS = (
    Done,
    Failure,
    WorkerFacts,
    Answered,
    AnsweredBatch,
    NeedsModel,
    Prepared,
    MediaContent,
    Reply,
)
_KINDS = {kind.__name__: kind for kind in (*_ANSWERS, *Call.__subclasses__())}


def encode(message: object) -> bytes:
    if isinstance(message, RunEpisode | RunBatch):
        return pickle.dumps(message)
    return json.dumps([type(message).__name__, vars(message)]).encode()


def decode_in_worker(content: bytes) -> Any:
    return pickle.loads(content) if content.startswith(pickle.PROTO) else decode(content)


def decode(content: bytes) -> Any:
    kind, fields = json.loads(content)
    return _KINDS[kind](**fields)
