"""The `split` and the `regime` of a task."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, StrictBool, model_validator

from carbonbench.core.settings import Settings
from carbonbench.data.settings import Names

Regime = Literal["in_domain", "cross_label", "cross_domain"]
Share = Annotated[float, Field(strict=True, ge=0, lt=1)]
DEV_SHARE = 0.3
# Across domains, the pool that dev episodes retrieve from, so that they see no test domain.
DEV_MEMORY = "dev_memory"


class Split(Settings):
    # A class, domain or topic may be called 2024.
    model_config = ConfigDict(coerce_numbers_to_str=True)

    official: StrictBool = False
    """Follows the makers' own parts. `dev` is then 0 unless you set it."""
    dev: Share = DEV_SHARE
    """The share for all that is learned or chosen before the test."""
    diagnostic: Share = 0.0
    """The share for ablations."""
    memory: Share = 0.0
    """The share that methods retrieve from."""
    dev_classes: Names = ()
    """Under `cross_label`, the classes that are dev."""
    dev_domains: Names = ()
    """Under `cross_domain`, the domains that are dev."""
    later: Share = 0.0
    """The latest share of the rows, which `shift.time` draws from."""
    topics: Names = ()
    """The topics that `shift.topic` draws from."""

    @model_validator(mode="before")
    @classmethod
    def _official(cls, given: Any) -> Any:
        if given == "official":
            given = {"official": True}
        if isinstance(given, str):
            raise ValueError(f"Unknown split '{given}'. Write `official`, or shares: {{dev: 0.3}}.")
        # The makers' training file stays whole, unless a share of it is asked for.
        return (
            {"dev": 0, **given} if isinstance(given, Mapping) and given.get("official") else given
        )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.later and self.topics:
            raise ValueError("Both `later` and `topics` are set. Use one task for each.")
        return self

    @property
    def shares(self) -> dict[str, float]:
        return {"dev": self.dev, "diagnostic": self.diagnostic, "memory": self.memory}
