"""The planner and the harness know `Method` and its base classes, and no built-in method."""

import ast
import re

import pytest

from carbonbench.core.files import PACKAGE
from carbonbench.methods.registry import BUILT_IN, built_in
from carbonbench.retrieval.settings import Request

MODULES = {reference.partition(":")[0] for reference in BUILT_IN.values()}
# A memory's knobs are those of any method that retrieves, and a gate's settings name its `score`.
SHARED = {*Request.model_fields, "backbone", "score"}
MODELS = filter(None, (built_in(name).Knobs for name in BUILT_IN))
KNOBS = {knob for model in MODELS for knob in model.model_fields} - SHARED


def leaks(source):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.ImportFrom(module, names):
                yield from MODULES & {module, *(f"{module}.{alias.name}" for alias in names)}
            case ast.Import(names):
                yield from MODULES & {alias.name for alias in names}
            case ast.Constant(str(text)):
                quoted = re.findall(r"(?:`|method: )(\w+)[`,}]", text)
                yield from BUILT_IN.keys() & {text, *quoted} | MODULES & {text.partition(":")[0]}
            case (
                ast.Attribute(holder, knob)
                | ast.Subscript(holder, ast.Constant(knob))
                | ast.Call(ast.Attribute(holder, "get"), [ast.Constant(knob), *_])
                | ast.Compare(ast.Constant(knob), [ast.In() | ast.NotIn()], [holder])
            ) if knob in KNOBS and ast.unparse(holder).endswith(("knobs", "every", "given")):
                yield knob


def test_study_and_harness_name_no_method_import_none_and_read_no_knob_of_one():
    files = [path for package in ("study", "harness") for path in (PACKAGE / package).rglob("*.py")]
    assert len(files) > 30
    assert {(path.name, leak) for path in files for leak in leaks(path.read_text())} == set()


@pytest.mark.parametrize(
    "source",
    [
        "from carbonbench.methods.icl import Icl",
        "from carbonbench.methods import simpleshot",
        "BUILT_IN['icl']",
        "f'Use `ridge` or {other}.'",
        "'Add `x: {method: ridge}`.'",
        "knobs['pairs']",
        "run.knobs.get('centre')",
        "'steps' in action.knobs",
        "method.knobs.demos",
    ],
)
def test_each_kind_of_leak_is_found(source):
    assert list(leaks(source))
