"""Prompt templates, and the text or chat turns that they give."""

import tomllib
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any

from carbonbench.core.errors import UserError, suggest
from carbonbench.core.files import SHIPPED, user_path
from carbonbench.core.text import read_text

TEMPLATES = SHIPPED / "resources" / "prompts"


@dataclass(frozen=True)
class Template:
    input: str  # holds {input}
    cue: str = ""  # between an input and its answer; a chat model has its turn markers instead
    instruction: str = ""  # may hold {classes}, or a regression's {low} and {high}
    paraphrases: tuple["Template", ...] = ()

    def phrased(self, phrasing: int) -> "Template":
        """Itself for 0, and otherwise one of its paraphrases, in turn."""
        if not phrasing:
            return self
        if not self.paraphrases:
            raise UserError(
                "The task's shift paraphrases the prompt, but the template has no paraphrases.",
                "Add a [[paraphrases]] table to it, with the same parts in other words.",
            )
        return self.paraphrases[(phrasing - 1) % len(self.paraphrases)]


def read_template(name: str) -> Template:
    """A shipped template by its name, or a user's by the path of its `.toml` file."""
    shipped = {path.stem: path for path in TEMPLATES.glob("*.toml")}
    if name not in shipped and not name.lower().endswith(".toml"):
        fix = f"{suggest(name, shipped)} Or give the path of a .toml file."
        raise UserError(f"There is no template '{name}'.", fix)
    path = shipped.get(name, user_path(name))
    try:
        parts = tomllib.loads(read_text(path, limit_mb=1))
    except tomllib.TOMLDecodeError as error:
        fix = 'Write one part a line, as in: input = "Text: {input}".'
        raise UserError(f"The template is not TOML: {error}.", fix, path) from None
    others = parts.pop("paraphrases", [])
    if not (isinstance(others, list) and all(isinstance(other, dict) for other in others)):
        fix = "Begin each with a line [[paraphrases]], and give its parts below that."
        raise UserError("'paraphrases' is not a list of tables.", fix, path)
    paraphrases = tuple(
        _checked(other, f"{path}, paraphrase {number}") for number, other in enumerate(others, 1)
    )
    return replace(_checked(parts, path), paraphrases=paraphrases)


def _checked(parts: dict[str, Any], path: object) -> Template:
    known = [field.name for field in fields(Template)]
    for key, value in parts.items():
        if key not in known:
            raise UserError(f"Unknown key '{key}'.", suggest(key, known), path)
        if not isinstance(value, str):
            raise UserError(f"'{key}' is not text.", "Put it in double quotes.", path)
    if "{input}" not in parts.get("input", ""):
        fix = 'Add it, as in: input = "Text: {input}".'
        raise UserError("The template's 'input' does not hold {input}.", fix, path)
    return Template(**parts)


@dataclass(frozen=True)
class Prompt:
    """A task in words, before a model's own format is applied."""

    template: Template
    demonstrations: list[tuple[str, str]]  # (input, answer)
    answers: list[str]  # all that a query may be given; with none, the model writes its own
    max_tokens: int = 0  # the most that it may then write
    left_out: int = 0  # further demonstrations, which were dropped already for want of room

    def text(self, query: str, shown: int) -> str:
        """The first `shown` demonstrations and the query, ending where the answer's space goes."""
        cue = self.template.cue
        lines = [
            f"{self._ask(text)}{cue} {answer}\n" for text, answer in self.demonstrations[:shown]
        ]
        return f"{self._instruction()}{''.join(lines)}{self._ask(query)}{cue}"

    def turns(self, query: str, shown: int) -> list[dict[str, str]]:
        """The same as a chat. Some models have no system role, so the user instructs."""
        turns = []
        for text, answer in self.demonstrations[:shown]:
            turns.append({"role": "user", "content": self._ask(text)})
            turns.append({"role": "assistant", "content": answer})
        turns.append({"role": "user", "content": self._ask(query)})
        turns[0]["content"] = self._instruction() + turns[0]["content"]
        return turns

    @property
    def answers_need_an_end(self) -> bool:
        """Whether one answer begins another, which could then never be the likelier."""
        ordered = sorted(answer.casefold() for answer in self.answers)
        return any(later.startswith(earlier) for earlier, later in pairwise(ordered))

    def _ask(self, text: str) -> str:
        return self.template.input.replace("{input}", text)

    def _instruction(self) -> str:
        return f"{self.template.instruction}\n" if self.template.instruction else ""
