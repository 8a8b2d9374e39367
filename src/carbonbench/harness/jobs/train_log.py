"""What a training stores: an entry with its costs, and beside it a file with its artefact."""

from dataclasses import dataclass, field
from typing import Any

from carbonbench.study.specs import Training


@dataclass(frozen=True)
class TrainLog:
    # One for each time that it was started: where, when, with what code, and its `raw` costs.
    jobs: list[dict[str, Any]] = field(default_factory=list)
    # The artefact, or until there is one the state of the loop after `done` steps.
    file: str | None = None
    done: int = 0
    error: str | None = None
    finished: bool = False
    facts: dict[str, Any] = field(default_factory=dict)  # of an index: its size, and its recall

    def summary(self, training: Training) -> dict[str, Any]:
        """What planning needs, without reading the jobs."""
        stretches = [stretch for job in self.jobs for stretch in job["raw"]["stretches"]]
        return {
            "artefact": self.file,
            "finished": self.finished,
            "done": self.done,
            "failures": int(self.error is not None),
            "episodes": training.episodes,
            "seconds": sum(stretch["window"][1] - stretch["window"][0] for stretch in stretches),
            "cpu_seconds": sum(stretch["cpu_seconds"] for stretch in stretches),
            "cpu": self.jobs[-1]["cpu"],
            "gpu": self.jobs[-1]["gpu"],
            "likeness": [training.key, *training.setup.likeness],
            "versions": self._pairs("versions"),
            "shared_code": self._pairs("shared_code"),
        }

    def _pairs(self, name: str) -> list[tuple[str, str]]:
        return sorted({pair for job in self.jobs for pair in job[name].items()})
