"""The examples of today's manual work, and so do those of each release's. See CONTRIBUTING.md."""

import re
import shlex
import subprocess
import sys
import tarfile
import textwrap
from collections import defaultdict
from functools import reduce
from itertools import product
from pathlib import Path

import config_reference
import pytest
from manual import blocks_in
from project import CHECKOUT, PLUGINS, tickets
from promises.storing import MANUALS, pages
from ruamel.yaml import YAML
from tiny_models import tiny_encoder, tiny_lm
from typer.main import get_command

import carbonbench
from carbonbench.cli.app import app
from carbonbench.families.prompts import read_template
from carbonbench.methods.registry import BUILT_IN
from carbonbench.study.reading import read_config, read_study

# Defaults that were changed on purpose, each with its upgrade step in CHANGELOG.md. Keys leave out
# what is at its default, so any other change would pass old results off as the new setting's.
NEW_DEFAULTS = {
    *(("prices", "device_hour"), ("tasks.NAME.dataset", "group")),
    *(("gates.NAME", "kind"), ("gates.NAME", "score")),
}


def unpacked(archive):
    with tarfile.open(archive) as packed:
        return {member.name: packed.extractfile(member).read().decode() for member in packed}


RELEASED = {path.name: unpacked(path) for path in sorted(MANUALS.glob("*.tar.xz"))}
TODAY = {p.relative_to(CHECKOUT).as_posix(): p.read_text("utf-8") for p in pages(CHECKOUT)}
each_release = pytest.mark.parametrize("manual", RELEASED.values(), ids=list(RELEASED))


def found(pattern):
    """Each match in any manual, once, with the name of a page that has it."""
    return {
        match: Path(name).stem
        for manual in (*RELEASED.values(), TODAY)
        for name, page in manual.items()
        for match in re.findall(pattern, page, re.MULTILINE)
    }


def blocks(language):
    """The same for the blocks of code."""
    return {
        block: Path(name).stem
        for manual in (*RELEASED.values(), TODAY)
        for name, page in manual.items()
        for block in (own._replace(is_run=True) for own in blocks_in(page))
        if block.language == language
    }


def texts(language):
    return {block.text: page for block, page in blocks(language).items()}


def each(examples):
    return pytest.mark.parametrize("example", examples, ids=list(examples.values()))


def test_it_imports_only_public_names():
    assert found(r"(?:from|import) carbonbench\.\S+") == {}
    for names in found(r"^from carbonbench import (.+)"):
        assert set(names.split(", ")) <= set(carbonbench.__all__)


def test_the_public_names_import_no_torch():
    program = "from carbonbench import *; import sys; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


@each(texts("yaml"))
def test_a_study_is_accepted(example, project):
    example = example.replace("api: ..., model: ...", "api: 'https://a.example/v1', model: a")
    if example.startswith("backbone:"):  # a part of an entry
        example = "methods:\n  icl:\n" + textwrap.indent(example, "    ")
    if example.startswith("dataset:"):  # one spelling a line
        tasks = (f"  t{n}: {{{line}}}" for n, line in enumerate(example.splitlines()))
        example = "\n".join(["tasks:", *tasks])
    given = YAML(typ="safe").load(example)
    entries = {name: entry or {} for name, entry in given.get("methods", {}).items()}
    if "extends" not in given:
        named = [task for entry in entries.values() for task in entry.get("tasks", [])]
        given.setdefault("tasks", dict.fromkeys(named or ["tickets"], project.task))
        given.setdefault("methods", {"trivial": {}})
    project.study = given
    read_study(read_config(project.save()))
    for name, entry in entries.items():
        # A `saved` adapter is a folder that only the reader has.
        if (method := entry.get("method", name)) in BUILT_IN and "saved" not in entry:
            for knobs in grid_of(entry):
                carbonbench.built_in(method).Knobs.model_validate(knobs)


@each(texts("toml"))
def test_a_template_is_accepted(example, project):
    assert "{input}" in read_template(str(project.write("mine.toml", example))).input


def grid_of(entry):
    grids = entry.get("grid", {})
    for grid in grids if isinstance(grids, list) else [grids]:
        for values in product(*grid.values()):
            knobs = entry | dict(zip(grid, values, strict=True))
            others = ("method", "grid", "tasks", "role", "backbone", "runtime", "episodes")
            yield {key: value for key, value in knobs.items() if key not in others}


# What a plug-in of the manual is run with, where that is not `tfidf` on a plain task.
BRIEFLY = {"backbone": "encoder", "steps": 1}
ENTRIES = {
    "Backwards": {"backbone": "lm"},
    "Crowding": {"method": "feature_score", "score": "{}", "backbone": "tfidf"},
    "FreshIcl": {"backbone": "lm"},
    "Norms": BRIEFLY,
    "PooledWords": {},
    "RankStabilised": BRIEFLY,
    "ReplayLora": BRIEFLY,
    "SharedWords": {},
    "Unlike": {"method": "ridge", "selector": "{}", "retrieved": 2, "backbone": "tfidf"},
    "Vocabularies": {},
    "Weighted": {},
}
TASKS = {
    **{name: {"continual": {"block": 2}} for name in ("FreshIcl", "ReplayLora", "Vocabularies")},
    "PooledWords": {"federated": {"clients": 2}},
    "SoftKMeans": {"unlabelled": 2},
    "Unlike": {"split": {"memory": 0.3}},
    "Weighted": {"split": {"dev": 0.4}},
}
PLUGIN = r"^class (\w+)\(.*(?:Method|built_in|Selector|ShiftScore)"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {"encoder": tiny_encoder(folder / "encoder"), "lm": tiny_lm(folder / "lm")}


SHIPPED_PLUGINS = {path.read_text(): path.stem for path in sorted(PLUGINS.glob("*.py"))}


@each(SHIPPED_PLUGINS | {c: p for c, p in texts("python").items() if re.search(PLUGIN, c, re.M)})
def test_a_plugin_runs(example, project, models):
    project.in_process = True
    project.write("my_methods.py", example)
    project.write("stop_words.txt", "the a my")
    project.write_table(tickets(16))
    resources = [{"name": "stop_words.txt", "source": "a wiki", "licence": "CC0"}]
    project.study |= {"tasks": {}, "methods": {}, "track": {"data": "open", "resources": resources}}
    names = re.findall(PLUGIN, example, re.MULTILINE)
    for name in names:
        entry = {"method": "{}", "tasks": [name], **ENTRIES.get(name, {"backbone": "tfidf"})}
        places = {"{}": f"my_methods.py:{name}", **{kind: str(models[kind]) for kind in models}}
        project.study["methods"][name] = {k: places.get(str(v), v) for k, v in entry.items()}
        project.study["tasks"][name] = project.task | {"episodes": 2} | TASKS.get(name, {})
    if "Unlike" in names:
        project.study["memories"] = {"main": {"kind": "labelled"}}
    log = project.run_jobs()
    assert set(log.status) == {"ok"}, set(log.error)
    assert set(log.method) == set(names)


def test_the_commands_are_accepted():
    lines = [line for block in blocks("sh") for line in block.commands if line[0] == "carbonbench"]
    typed = [line for line in lines if not any(word.startswith("[") for word in line)]
    assert len(typed) > 25
    for line in typed:
        command, (_, *words) = get_command(app), line
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context(shlex.join(line), words)


@pytest.mark.parametrize("manual", [*RELEASED.values(), TODAY], ids=[*RELEASED, "today"])
def test_no_command_or_option_is_lost(manual):
    page = manual["docs/commands.md"]
    # 0.1.0 has a row a command, and later releases a section.
    rows = re.findall(r"^\| `([a-z]+(?: [a-z]+)?)\b.*\| (`--.*)", page, re.M) or [
        (name, " ".join(re.findall(r"^\| `(--.+?)`", section, re.M)))
        for name, section in re.findall(r"(?ms)^## `(.+?)`$(.*?)(?=^## )", page)
    ]
    assert len(rows) > 10
    for name, options in rows:
        command = reduce(lambda group, word: group.commands[word], name.split(), get_command(app))
        flags = {
            flag
            for parameter in command.params
            for flag in parameter.opts + parameter.secondary_opts
        }
        assert set(re.findall(r"--[\w-]+", options)) <= flags, name


@each_release
def test_no_key_knob_choice_or_default_is_lost(manual):
    then, now = reference(manual["docs/config.md"]), reference(config_reference.page())
    assert len(then) > 500 and then.keys() - now.keys() == set()
    assert [key for key in then if then[key]["choices"] - now[key]["choices"]] == []
    assert {key for key in then if then[key]["default"] != now[key]["default"]} <= NEW_DEFAULTS


def reference(page):
    """Each key of the config reference, by (section, key), and each knob, by (method, knob)."""
    sections, takes = defaultdict(dict), {}
    for heading, body in re.findall(r"^##+ (.+)\n((?:[^#\n].*\n|\n)*)", page, re.MULTILINE):
        for name in re.findall(r"`(.+?)`", heading) or [heading.lower()]:
            takes[name] = re.findall(r"the \[(\w+ knobs)\]", body)
            for key, kind, default in re.findall(r"^\| `(.+?)` \| (.*?) \| (.*?) \|", body, re.M):
                choices = set(re.findall("`(.+?)`", kind))
                # A default that is told in words may be reworded.
                value = default if re.fullmatch("`[^`]+`|none|required|", default) else "in words"
                # `score.name` stays where `score` has come to take a list too.
                sections[name][key.replace("[]", "")] = {"choices": choices, "default": value}
    return {
        (name, key): facts
        for name, shared in takes.items()
        for section in (*shared, name)
        for key, facts in sections[section].items()
    }
