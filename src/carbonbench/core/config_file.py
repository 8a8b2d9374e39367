"""Settings from a YAML file or a dict, whose errors name their key, and in a file their line."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.nodes import MappingNode, SequenceNode

from carbonbench.core.errors import UserError, suggest
from carbonbench.core.text import read_text

Model = TypeVar("Model", bound=BaseModel)
Location = Sequence[str | int]


@dataclass(frozen=True)
class ConfigFile:
    path: Path | None  # None for a dict
    data: dict[str, Any]
    root: Any = None  # as written: a file's node tree, which knows the lines, or the dict
    base: "ConfigFile | None" = None  # the file that it extends, whose settings `data` includes

    @classmethod
    def read(cls, path: Path) -> "ConfigFile":
        text = read_text(path, limit_mb=5)
        # The pure loader follows YAML 1.2, where 2e-3 is a number and NO is text.
        try:
            data = YAML(typ="safe", pure=True).load(text)
            root = YAML(typ="safe", pure=True).compose(text)
        except (YAMLError, ValueError) as error:
            mark = getattr(error, "problem_mark", None)
            raise UserError(
                f"This is not valid YAML: {getattr(error, 'problem', None) or error}.",
                "Check the indentation (spaces, not tabs), brackets and quotes there and above."
                + " The file holds no-break spaces: retype those." * ("\u00a0" in text),
                f"{path}:{mark.line + 1}" if mark else path,
            ) from None
        if not isinstance(data, dict):
            cause = "The file is empty." if data is None else "The file holds no settings."
            raise UserError(cause, "Write `key: value` lines, as in config/config.yaml.", path)
        return cls(path, data, root)

    @classmethod
    def of(cls, data: Mapping[str, Any]) -> "ConfigFile":
        return cls(None, dict(data), data)

    def place(self, *location: str | int) -> str:
        """Such as `study.yaml:12: tasks.banking.shots`. Steps that were not written are skipped."""
        steps = _follow(self.root, location)
        # An entry that this file touches is the likelier cause, whichever key is at fault.
        if self.base and len(steps) < min(len(location), 2) and self.base._has(location):
            return self.base.place(*location)
        keys = ".".join(step for step, _ in steps)
        if self.path is None:
            return keys
        return (
            f"{self.path}:{steps[-1][1].start_mark.line + 1}: {keys}" if steps else str(self.path)
        )

    def _has(self, location: Location) -> bool:
        section = self.data.get(str(location[0]))
        return isinstance(section, dict) and all(key in section for key in location[1:2])

    def validate(
        self,
        model: type[Model],
        data: Any,
        *location: str | int,
        place: Callable[..., str] | None = None,
    ) -> Model:
        """`data` as a `model`. It stands at `location`, or `place` knows where each key does."""
        try:
            return model.model_validate(data)
        except ValidationError as invalid:
            # Of a union's complaints, the deepest is about the form that the user meant.
            first = invalid.errors()[0]
            siblings = [e for e in invalid.errors() if e["loc"][:-1] == first["loc"][:-1]]
            error = next((e for e in siblings if e["type"] == "unknown_key"), first)
            key = [error["ctx"]["key"]] if error["type"] == "unknown_key" else []
            where = (place or self.place)(*location, *error["loc"], *key)
            raise UserError(*_explain(error), where) from None


def _follow(node: Any, location: Location) -> list[tuple[str, Any]]:
    """The steps of a location that were written, each with its key."""
    steps = []
    for step in map(str, location):
        children = {}
        if isinstance(node, MappingNode):
            children = {str(key.value): (key, value) for key, value in node.value}
        elif isinstance(node, SequenceNode):
            children = {str(index): (item, item) for index, item in enumerate(node.value)}
        elif isinstance(node, Mapping | list):
            pairs = node.items() if isinstance(node, Mapping) else enumerate(node)
            children = {str(key): (key, value) for key, value in pairs}
        if step in children:
            key, node = children[step]
            steps.append((step, key))
    return steps


def _explain(error: ErrorDetails) -> tuple[str, str]:
    kind, given = error["type"], error["input"]
    if kind == "unknown_key":
        return error["msg"], ""
    if kind == "value_error":
        return str(error["ctx"]["error"]), ""
    if kind == "missing":
        return f"The key '{error['loc'][-1]}' is missing.", "Add it."
    shown = "An empty value" if given is None else f"The value {given!r:.80}"
    if kind == "literal_error":
        choices = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return f"{shown} is not supported.", suggest(given, choices)
    if kind in ("model_type", "dict_type") and not isinstance(given, Mapping):
        return f"{shown} is not a map.", "Write it as {key: value}."
    if kind in ("int_type", "float_type", "bool_type") and isinstance(given, str):
        wanted = {"int_type": "a whole number", "float_type": "a number"}.get(kind, "true or false")
        return f"{shown} is text.", f"Write {wanted}, without quotes."
    return f"{shown} is not allowed.", error["msg"].replace("Input should", "It should") + "."
