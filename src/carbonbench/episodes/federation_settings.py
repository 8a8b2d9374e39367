"""A task's `federated` key."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from carbonbench.core.errors import counted
from carbonbench.core.settings import Count, Positive, PositiveCount, Settings

# Raise it when the same settings would give other clients, messages or costs.
VERSION = 2


class Privacy(Settings):
    """The weakest differential privacy that a task admits."""

    epsilon: Annotated[float, Field(strict=True, ge=0)]
    """The highest epsilon that a method may declare."""
    delta: Annotated[float, Field(strict=True, ge=0, lt=1)] = 0.0
    """The highest delta."""


class Federation(Settings):
    clients: PositiveCount = 5
    """How many there are. Each gets at least one labelled example."""
    partition: Literal["even", "dirichlet", "domain"] = "even"
    """How the support is dealt. `even` gives like shares of each class. `dirichlet` draws each
    class's shares. `domain` gives each domain and language whole to one client. Under the first
    two, the same task without `federated` has the same examples, and so is the central
    reference."""
    alpha: Positive = 0.5
    """For `dirichlet`. The lower it is, the fewer clients hold each class."""
    queries: Literal["global", "per_client"] = "global"
    """Whether a client answers anyone's queries, or those like its own examples."""
    max_rounds: Count = 20
    """A config that needs more is refused. With 0, the task is local only."""
    privacy: Privacy | None = None
    """The weakest differential privacy that the task admits. A config that sends nothing always
    passes, and one that retrieves from the server never does."""

    @model_validator(mode="after")
    def _alpha_has_an_effect(self) -> Self:
        if self.partition != "dirichlet" and self.alpha != Federation.model_fields["alpha"].default:
            raise ValueError("`alpha` is for `partition: dirichlet`. Use that, or drop it.")
        return self

    @property
    def for_draws(self) -> "Federation":
        """The privacy filter only chooses what runs, so it enters no key."""
        return self.model_copy(update={"privacy": None})

    def describe(self) -> str:
        how = {
            "even": "evenly",
            "dirichlet": f"by Dirichlet({self.alpha:g}) label skew",
            "domain": "by domain",
        }[self.partition]
        clients = counted(self.clients, "client")
        return f"{clients} {how}, {self.queries.replace('_', '-')} queries"
