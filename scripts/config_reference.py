"""Writes docs/config.md from the settings models. Run it with `make reference`.

A key's meaning is the string under its field. A last sentence `Default: ...` stands for a default
that the field's own value does not tell.
"""

import ast
import inspect
import json
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, BeforeValidator
from pydantic.fields import FieldInfo

from carbonbench.backbones.hosted.settings import Service
from carbonbench.methods.common.federated import SharingKnobs
from carbonbench.methods.common.knobs import BACKBONE, RUNTIME
from carbonbench.methods.common.linear import LinearKnobs
from carbonbench.methods.common.tuning import TuningKnobs
from carbonbench.methods.registry import BUILT_IN, built_in
from carbonbench.retrieval.settings import Request
from carbonbench.study.settings import Study

PAGE = Path(__file__).parents[1] / "docs" / "config.md"
INTRODUCTION = """# Config reference

<!-- Generated from the settings models by `make reference`. Edit the strings there. -->

Every key of a study, and every knob of the built-in methods. [Writing a study](../config/README.md)
is the guide. `NAME` is a name of your choice, and `[]` an item of a list.
"""
SHARED_KNOBS: dict[str, type[BaseModel]] = {
    "Feature knobs": LinearKnobs,
    "Tuning knobs": TuningKnobs,
    "Retrieval knobs": Request,
    "Sharing knobs": SharingKnobs,
}
# The maps that have a section of their own, each with the page that explains it.
SECTIONS = {
    "tasks.NAME": "[Tasks](tasks.md), and [the simulator](gate.md#the-simulator)",
    "tasks.NAME.dataset": "[Data](data.md)",
    "tasks.NAME.split": "[Tasks](tasks.md)",
    "tasks.NAME.shift": "[Tasks](tasks.md#shifts)",
    "tasks.NAME.continual": "[Tracks](tracks.md#continual)",
    "tasks.NAME.federated": "[Tracks](tracks.md#federated)",
    "methods.NAME": "[Methods](methods.md). Every other key is a fixed [knob](#knobs)",
    "methods.NAME.backbone": "[Hosted models](hosted.md)",
    "memories.NAME": "[Retrieval](retrieval.md)",
    "gates.NAME": "[Gates](gate.md)",
    "track": "[Tracks](tracks.md#closed-and-open)",
    "protocol": "[Running](running.md)",
    "hardware": "[Costs](metering.md)",
    "carbon": "[Costs](metering.md)",
    "prices": "[Costs](metering.md) and [hosted models](hosted.md)",
    "analysis": "[Statistics](statistics.md)",
    "analysis.costs.NAME": "[Statistics](statistics.md)",
    "analysis.proxy": "[The proxy cost](gate.md#the-proxy-cost)",
}
_TYPES = {"string": "text", "boolean": "`true`, `false`", "array": "list", "object": "map"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


@dataclass(frozen=True)
class Key:
    path: str
    meaning: str
    type: str = "text"
    default: str = "none"  # the field's own value
    choices: tuple[str, ...] = ()


def study_keys() -> list[Key]:
    """With those that are resolved before the models see a study."""
    extends = "A [suite](suite.md), or another study's file, whose settings this one inherits."
    backbone = (
        "A knob of every method: a Hugging Face name (`name@revision` pins it), a folder, `tfidf`, "
        "`identity`, `standardised`, `conv4`, `TEXT + TEXT`, `IMAGE + TEXT`, or a map for a "
        "hosted model. "
        "Default: one that suits the task."
    )
    runtime = (
        "A knob of frozen encoders: [what runs them](backbones.md#runtimes). `torch`, `onnx`, "
        "`int8` or `static`. Default: `torch`."
    )
    return [
        Key("extends", extends),
        *_keys(Study),
        Key(f"methods.NAME.{BACKBONE}", backbone, "text, map"),
        Key(f"methods.NAME.{RUNTIME}", runtime, "text"),
        *_keys(Service, f"methods.NAME.{BACKBONE}."),
    ]


def knobs_of(model: type[BaseModel]) -> list[Key]:
    return [key for key in _keys(model) if key.path != BACKBONE]


def page() -> str:
    return "\n".join([INTRODUCTION, *_study_sections(), *_knob_sections()])


def _keys(model: type[BaseModel], prefix: str = "") -> Iterator[Key]:
    """A class's own fields come before those that it inherits."""
    for name in sorted(model.model_fields, key=lambda n: model.__mro__.index(_owner(model, n))):
        field = model.model_fields[name]
        path = field.alias or name
        schema = _schema(model)["properties"][path]
        forms = [form for form in schema.get("anyOf", [schema]) if form.get("type") != "null"]
        choices = [str(word) for form in forms for word in _choices(form)]
        kinds = ", ".join(dict.fromkeys(_type({**schema, **form}) for form in forms))
        if kinds == "list" and _takes_one_too(field):
            kinds = "one, or a list"
        meaning = _strings_under_fields(_owner(model, name)).get(name, "")
        yield Key(prefix + path, meaning, kinds, _default(field), tuple(choices))
        for step, part in _models_within(field.annotation):
            yield from _keys(part, f"{prefix}{path}{step}.")


def _takes_one_too(field: FieldInfo) -> bool:
    """Its schema does not say that a validator puts a lone value into a list."""
    forms = get_args(field.annotation)
    marks = [*field.metadata, *(own for form in forms for own in getattr(form, "__metadata__", ()))]
    validators: list[Any] = [own.func for own in marks if isinstance(own, BeforeValidator)]
    return any(validator("a") == ["a"] for validator in validators)


def _models_within(annotation: Any) -> Iterator[tuple[str, type[BaseModel]]]:
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        yield "", annotation
    step = {dict: ".NAME", list: "[]"}.get(get_origin(annotation), "")
    for argument in get_args(annotation):
        yield from ((step + more, model) for more, model in _models_within(argument))


@cache
def _schema(model: type[BaseModel]) -> dict[str, Any]:
    return model.model_json_schema()


def _choices(form: dict[str, Any]) -> list[Any]:
    return [form["const"]] if "const" in form else form.get("enum", [])


def _type(form: dict[str, Any]) -> str:
    if words := _choices(form):
        return ", ".join(f"`{word}`" for word in words)
    if "prefixItems" in form:
        return "pair"
    if {"minimum", "exclusiveMinimum"} <= form.keys():
        del form["minimum" if form["minimum"] <= form["exclusiveMinimum"] else "exclusiveMinimum"]
    bounds = [f"{sign} {form[name]:,.10g}" for name, sign in _BOUNDS.items() if name in form]
    kind = form.get("type", "object")
    return f"{_TYPES.get(kind, kind)} {' and '.join(bounds)}".strip()


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, BaseModel):
        return ""  # its keys have their own
    if value in (None, (), [], {}):
        return "none"
    text = json.dumps(value, default=BaseModel.model_dump).strip('"')
    return f"`{text.removesuffix('.0')}`"


def _owner(model: type[BaseModel], field: str) -> type:
    return next(cls for cls in model.__mro__ if field in inspect.get_annotations(cls))


@cache
def _strings_under_fields(cls: type) -> dict[str, str]:
    """Pydantic can read them too, but would then parse the source in every job."""
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    assert isinstance(definition, ast.ClassDef)
    found = {}
    for pair in zip(definition.body, definition.body[1:], strict=False):
        match pair:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = " ".join(text.split())
    return found


def _study_sections() -> Iterator[str]:
    sections = defaultdict(list)
    for key in study_keys():
        if key.path.startswith("tasks.NAME.source."):
            continue  # the keys of `dataset`
        section = max((s for s in SECTIONS if key.path.startswith(f"{s}.")), key=len, default="")
        for own in {key.path, f"{key.path}.NAME"} & SECTIONS.keys():
            key = replace(key, type=key.type.replace("map", f"[map]({_anchor(own)})"))
        sections[section].append(replace(key, path=key.path.removeprefix(f"{section}.")))
    yield f"## Top level\n\n{_table('Key', sections[''])}"
    for section, pages in SECTIONS.items():
        level = "###" if "." in section.removesuffix(".NAME") else "##"
        yield f"{level} `{section}`\n\nSee {pages}.\n\n{_table('Key', sections[section])}"


def _knob_sections() -> Iterator[str]:
    yield "## Knobs\n\nFix one in a method's entry, or sweep it in its `grid`.\n"
    shared = {title: knobs_of(model) for title, model in SHARED_KNOBS.items()}
    methods = defaultdict(list)
    for name in sorted(BUILT_IN):
        model = built_in(name).Knobs
        groups = [title for title, base in SHARED_KNOBS.items() if issubclass(model, base)]
        own = [key for key in knobs_of(model) if not any(key in shared[t] for t in groups)]
        links = " and ".join(f"the [{title.lower()}]({_anchor(title)})" for title in groups)
        opening = f"Takes {links}{', and these:' if own else '.'}\n" if links else ""
        parts = [opening, _table("Knob", own) if own else ""]
        methods["\n".join(filter(None, parts)) or "Takes none.\n"].append(name)
    for text, names in methods.items():
        heading = ", ".join(f"`{name}`" for name in names)
        about = (inspect.getdoc(inspect.getmodule(built_in(name))) for name in names)
        yield "\n\n".join([f"### {heading}", *filter(None, about), text])
    yield from (f"### {title}\n\n{_table('Knob', keys)}" for title, keys in shared.items())


def _table(heading: str, keys: list[Key]) -> str:
    rows = [[heading, "Type", "Default", "Meaning"], ["---"] * 4]
    for key in keys:
        meaning, _, default = key.meaning.partition(" Default: ")
        rows.append([f"`{key.path}`", key.type, default.removesuffix(".") or key.default, meaning])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _anchor(heading: str) -> str:
    return "#" + heading.lower().replace(".", "").replace(" ", "-")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
