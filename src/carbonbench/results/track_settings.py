"""A study's `track`: whether its methods may use more than their backbone and the task's data."""

from collections import Counter
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, StringConstraints, model_validator

from carbonbench.core.settings import Settings

DataTrack = Literal["closed", "open"]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
EXAMPLE = "track: {data: open, resources: [{name: ..., source: ..., licence: ...}]}"


class Resource(Settings):
    """A corpus, model or tool."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: Text
    """What a method calls it."""
    source: Text
    """Where it comes from."""
    licence: Text
    """The terms under which it is used."""

    def covers(self, used: str) -> bool:
        """By its name or its source. `./adapter/` is `adapter`."""
        return PurePath(used) in (PurePath(self.name), PurePath(self.source))


class Track(Settings):
    data: DataTrack = "closed"
    """An open study may use what `resources` lists."""
    resources: list[Resource] = Field(default_factory=list)
    """The corpora, models and tools that an open study uses."""

    @model_validator(mode="before")
    @classmethod
    def _bare_name(cls, given: Any) -> Any:
        return {} if given is None else {"data": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _lists_what_it_uses(self) -> Self:
        if self.data == "closed" and self.resources:
            raise ValueError("A closed study has no resources. Set `data: open`, or remove them.")
        if self.data == "open" and not self.resources:
            raise ValueError(f"An open study lists what it uses. Write `{EXAMPLE}`.")
        for name, count in Counter(resource.name for resource in self.resources).items():
            if count > 1:
                raise ValueError(f"{count} resources are called '{name}'. Rename or remove one.")
        return self
