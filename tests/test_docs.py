"""The manual's examples run, and its links lead somewhere."""

import re

import command_reference
import config_reference
import pyarrow
import pytest
import python_reference
import table_reference
from manual import PAGES, name_of, prose_of
from project import CHECKOUT, PLUGINS
from ruamel.yaml import YAML

import carbonbench
from carbonbench.metering import flags
from carbonbench.metering.costs import COSTS
from carbonbench.metering.ledger import CLOCKS
from carbonbench.methods.registry import BUILT_IN
from carbonbench.results import columns, layout

each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def block(page, language):
    return re.search(f"```{language}\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)[1]


def test_the_plugin_example(project):
    project.in_process = True
    project.write("my_methods.py", block("docs/plugins.md", "python"))
    project.study |= YAML(typ="safe").load(block("docs/plugins.md", "yaml"))
    utility = project.run_jobs().groupby("config").utility.mean()
    assert list(utility.index) == ["k=1", "k=3"] and utility.min() > 0.7


def test_the_plugins_of_each_track_learn(project):
    for path in PLUGINS.glob("*.py"):
        project.write(path.name, path.read_text())
    project.write("stop_words.txt", "the a my")
    project.study |= YAML(typ="safe").load(PLUGINS / "tracks.yaml")
    project.in_process = True
    log = project.run_jobs()
    assert set(log.status) == {"ok"}, set(log.error)
    utility = log.groupby("method").utility.mean()
    assert len(utility) == 4 and utility.min() > 0.6


@pytest.mark.parametrize("script", [command_reference, config_reference, python_reference])
def test_the_reference_is_current(script):
    assert script.PAGE.read_text("utf-8") == script.page(), "Run make reference"


def test_every_stored_file_and_column_is_explained():
    page = table_reference.STORED_FILES.read_text("utf-8")
    named = {name.removesuffix("/") for name in re.findall("`(.+?)`", page)}
    for kind, names in {"<cost>": COSTS, "<clock>": CLOCKS}.items():
        named |= {own.replace(kind, name) for own in named for name in names}
    schemas = [own for own in vars(columns).values() if isinstance(own, pyarrow.Schema)]
    stored = [name for schema in schemas for name in schema.names]
    stored += [v for module in (layout, flags) for k, v in vars(module).items() if k.isupper()]
    assert set(stored) - named == {layout.RECORDS}, "Explain it in scripts/stored_files.md"


def test_every_key_and_knob_has_its_meaning():
    keys = config_reference.study_keys()
    for name in BUILT_IN:
        keys += config_reference.knobs_of(carbonbench.built_in(name).Knobs)
    assert [key.path for key in keys if not key.meaning] == [], "Write a string under its field"


@each_page
def test_links(page):
    links = re.findall(r"\]\((?!http)([^)]+)\)", prose_of(page.read_text("utf-8")))
    assert [link for link in links if not leads_somewhere(link, page)] == []


def leads_somewhere(link, page):
    target, _, anchor = link.partition("#")
    linked = page.parent / target if target else page
    if not (anchor and linked.exists()):
        return linked.exists()
    headings = re.findall(r"^#+ (.+)", prose_of(linked.read_text("utf-8")), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings]


def test_the_code_names_only_pages_that_exist():
    folders = "benchmarks config examples profiles resources scripts src suite workflow"
    paths = (path for folder in folders.split() for path in (CHECKOUT / folder).rglob("*.*"))
    texts = [path for path in paths if path.suffix in (".py", ".yaml", ".ipynb", ".smk", ".jinja")]
    named = {
        (link, name_of(path))
        for path in texts
        for link in re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", path.read_text("utf-8"))
    }
    assert named and [own for own in named if not leads_somewhere(own[0], CHECKOUT / "a")] == []


@each_page
def test_the_options_in_its_sentences_exist(page):
    for name, command in command_reference.commands():
        flags = {flag for own in command.params for flag in own.opts + own.secondary_opts}
        for typed in re.findall(rf"`(?:carbonbench )?{name} ([^`]+)`", page.read_text("utf-8")):
            ours = typed.partition("-- ")[0]  # The rest is Snakemake's.
            assert set(re.findall(r"--[\w-]+", ours)) <= flags, f"{name} {typed}"
