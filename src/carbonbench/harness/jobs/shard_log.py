"""What one shard stores."""

from dataclasses import dataclass
from typing import Any

from carbonbench.metering.costs import PHASES
from carbonbench.metering.hosted import usage
from carbonbench.study.specs import Cell


@dataclass(frozen=True)
class ShardLog:
    # Where, when and with what code it ran, and its `raw` costs. A retry adds another.
    jobs: list[dict[str, Any]]
    # One an episode. `job` indexes `jobs`.
    records: list[dict[str, Any]]

    def summary(self, cell: Cell) -> dict[str, Any]:
        """What planning needs, without reading the records."""
        used = [self.jobs[index] for index in sorted({record["job"] for record in self.records})]
        last = self.jobs[-1]
        latest = {m["episode"]: m for job in self.jobs for m in job["raw"]["meters"]}
        requests = [request for meter in latest.values() for request in meter.get("requests", ())]
        return {
            "episodes": len(self.records),
            "failures": sum(record["status"] != "ok" for record in self.records),
            "seconds": self._total("seconds"),
            "cpu_seconds": self._total("cpu_seconds"),
            "usage": usage(requests) if requests else None,
            "start_up": start_up(last["raw"]),
            "probe_s": last["probe_s"],
            "cpu": last["cpu"],
            "gpu": last["gpu"],
            "likeness": [cell.key, *cell.setup.likeness],
            "versions": sorted({pair for job in used for pair in job["versions"].items()}),
            "shared_code": sorted({pair for job in used for pair in job["shared_code"].items()}),
        }

    def _total(self, clock: str) -> float:
        latest = {m["episode"]: m["costs"] for job in self.jobs for m in job["raw"]["meters"]}
        return sum(costs[f"{clock}_{phase}"] for costs in latest.values() for phase in PHASES)


def start_up(raw: dict[str, Any]) -> dict[str, float]:
    """What loading and warming up has cost a job, over all its workers."""
    stages = [stage for worker in raw["start_ups"] for stage in worker.values()]
    return {
        "workers": len(raw["start_ups"]),
        "seconds": sum(stage["window"][1] - stage["window"][0] for stage in stages),
        "cpu_seconds": sum(stage["cpu_seconds"] for stage in stages),
    }
