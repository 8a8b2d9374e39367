"""The pip and conda routes install the same versions."""

import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from project import CHECKOUT
from ruamel.yaml import YAML

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
# What starts the workflow is not needed inside its jobs.
LAUNCHER_ONLY = {"snakemake", "snakemake-executor-plugin-slurm", "typer", "rich", "pip"}


def versions(lines):
    pins = (re.fullmatch(r"([\w.-]+)==?(\S+)", line) for line in lines)
    return {canonicalize_name(pin[1]): pin[2] for pin in pins if pin}


PINS = versions((CHECKOUT / "constraints.txt").read_text().splitlines())


def test_every_dependency_is_pinned_within_its_range():
    for line in PROJECT["dependencies"] + PROJECT["optional-dependencies"]["dev"]:
        if (requirement := Requirement(line)).name != "pip":
            assert PINS[canonicalize_name(requirement.name)] in requirement.specifier


def test_the_dependencies_are_what_the_source_imports():
    files = [*CHECKOUT.glob("src/**/*.py"), *CHECKOUT.glob("workflow/scripts/*.py")]
    statement = re.compile(r"^ *(?:import (\w+)|from (\w+)[\w.]* import )", re.MULTILINE)
    modules = {a or b for file in files for a, b in statement.findall(file.read_text("utf-8"))}
    modules -= {*sys.stdlib_module_names, "carbonbench", "pydantic_core"}  # pydantic pins its core
    providers = {"timm": ["timm"], **packages_distributions()}  # `dev` does not install it
    imported = {canonicalize_name(name) for module in modules for name in providers[module]}
    extras = PROJECT["optional-dependencies"]
    for_users = (extras[name] for name in extras.keys() - {"dev", "bench"})
    lines = PROJECT["dependencies"] + [line for extra in for_users for line in extra]
    declared = {canonicalize_name(Requirement(line).name) for line in lines}
    assert imported | {"pip", "snakemake-executor-plugin-slurm"} == declared


@pytest.mark.parametrize(("name", "own"), [("cpu", set()), ("gpu", {"faiss-gpu"})])
def test_an_environment_has_the_pinned_versions(name, own):
    *conda, pip = YAML(typ="safe").load(CHECKOUT / "envs" / f"{name}.yaml")["dependencies"]
    found = versions(line.replace("pytorch-cpu", "torch") for line in conda + pip["pip"])
    # constraints.txt holds what `dev` installs, and torchvision must match one build of torch.
    assert found.keys() - PINS.keys() == {"python", "timm", "torchvision", *own}
    shared = found.keys() & PINS.keys()
    assert {package: found[package] for package in shared} == {p: PINS[p] for p in shared}
    needed = {canonicalize_name(Requirement(line).name) for line in PROJECT["dependencies"]}
    # Both install the module `faiss`, so an environment holds one or the other.
    assert needed - shared == LAUNCHER_ONLY | ({"faiss-cpu"} if "faiss-gpu" in own else set())
