"""Code outside `families/` asks a family what it needs, and never which one it is."""

import ast
import re
from pathlib import Path

import pytest

from carbonbench.core.files import PACKAGE, SHIPPED
from carbonbench.families.base import Family
from carbonbench.families.registry import FAMILIES

CLASSES = {cls for family in FAMILIES.values() for cls in type(family).__mro__} - {*Family.__mro__}
# With these, code could tell families apart by `isinstance`.
PRIVATE = {cls.__module__ for cls in CLASSES}
# A kind of gate is called `regression` too.
GATE_KIND = re.compile(r'(?:[kK]ind\b.*|_KINDS = \{\s*)"regression"')


def leaks(source):
    """The lines that use a family's name other than to declare which one something has."""
    tree = ast.parse(source)
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}

    def declares(node):
        match parent := parents[node]:
            case ast.IfExp():
                return node is not parent.test and declares(parent)
            case ast.Dict():
                return node in parent.values
        return isinstance(parent, ast.keyword | ast.Return)

    def is_leak(node):
        match node:
            case ast.Constant(value=str(text)):
                return text in FAMILIES and not declares(node)
            case ast.Name(id="DEFAULT_FAMILY"):
                return isinstance(parents[node], ast.Compare)
            case ast.ImportFrom(module=module, names=names):
                return bool(PRIVATE & {module, *(f"{module}.{alias.name}" for alias in names)})
        return False

    return [node.lineno for node in ast.walk(tree) if is_leak(node)]


def test_no_code_outside_the_families_tells_them_apart():
    paths = [path for path in PACKAGE.rglob("*.py") if path.parent != PACKAGE / "families"]
    sources = {path.relative_to(PACKAGE): path.read_text(encoding="utf-8") for path in paths}
    del sources[Path("backbones/files/prefixes.py")]  # Encoders call a prompt `classification`.
    for path in (path for path in sources if {"policy", "gates"} & {*path.parts}):
        sources[path] = GATE_KIND.sub(lambda own: own[0].replace("regression", "x"), sources[path])
    suspect = re.compile("|".join([*FAMILIES, *PRIVATE, "DEFAULT_FAMILY", "families import"]))
    assert len(sources) > 100
    assert not [
        f"{path}:{line}"
        for path, source in sources.items()
        if suspect.search(source)
        for line in leaks(source)
    ]


def test_nor_does_a_template():
    templates = [*PACKAGE.rglob("*.jinja"), *(SHIPPED / "resources").rglob("*.jinja")]
    quoted = re.compile(f"[\"']({'|'.join(FAMILIES)})[\"']")
    assert templates
    assert not [path for path in templates if quoted.search(path.read_text(encoding="utf-8"))]


@pytest.mark.parametrize(
    "source",
    [
        "family == 'tagging'",
        "family in ('regression', other)",
        "SIZES = {'generation': 3}",
        "FAMILIES['classification'].utilities",
        "VECTORS = 'vector_regression'",
        "Name = Literal['decision']",
        "match family:\n case 'tagging': pass",
        "family != DEFAULT_FAMILY",
        "from carbonbench.families.choice import ChoiceFamily",
        "from carbonbench.families import tagging",
    ],
)
def test_each_kind_of_leak_is_seen(source):
    assert leaks(source)
