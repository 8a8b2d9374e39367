"""A task whose data has been checked."""

from typing import Any

from pydantic import BaseModel

from carbonbench.core.inputs import Modality
from carbonbench.episodes.shift_settings import Rotation
from carbonbench.study.data_specs import Draws, Pool


class PlannedTask(BaseModel):
    pool: Pool
    census: str  # the address of the remembered check of its data
    dataset: dict[str, Any]
    warnings: list[str]
    draws: dict[str, Draws]  # by split
    description: str
    # Tasks with the same value share their draws, and so are dependent.
    pairing: str
    modality: Modality = "text"
    mixed_scales: bool = False  # of its numeric features
    round_size: int = 1  # test episodes in a statistical unit
    untested: float = 0.0  # the share of the test split that hold-outs never ask
    distinct_rows: int | None = None  # in all splits
    severity: float | None = None

    @property
    def family(self) -> str:
        return self.draws["test"].family

    @property
    def further(self) -> int:
        """How many further draws each episode offers."""
        return self.pool.simulation.further if self.pool.simulation else 0

    @property
    def rotation(self) -> Rotation | None:
        return self.draws["test"].shift.rotate

    @property
    def paraphrases(self) -> bool:
        """Whether `Support.phrasing` can be above 0."""
        return bool(self.draws["test"].shift.paraphrase)

    @property
    def variable(self) -> bool:
        """Whether episodes differ in ways or shots, so that no cost is exact."""
        sampling = self.draws["test"].sampling
        if self.draws["test"].continual:
            return True  # what an episode costs may follow from those before it
        return bool(sampling.variable) or sampling.ways == "all" or self.family == "tagging"
