"""All that a user's program may rely on, a fact a line. `make reference` adds new ones to the list.

Each line can only be kept or broken, so that adding a name or an optional argument removes none.
"""

import inspect
import json
import pkgutil
import re
import tempfile
from contextlib import chdir
from pathlib import Path

import config_reference
import pandas as pd
from promises import storing
from typer.main import get_command

import carbonbench
from carbonbench.cli.app import app
from carbonbench.data.public.catalogue import catalogue
from carbonbench.deploy.manifest import ModelManifest
from carbonbench.families.prompts import TEMPLATES
from carbonbench.families.registry import FAMILIES
from carbonbench.methods.registry import BUILT_IN
from carbonbench.results.log_rows import SCHEMA
from carbonbench.retrieval import shift_scores
from carbonbench.retrieval.settings import SELECTORS
from carbonbench.study.extending import SUITES

LIST = Path(__file__).with_name("surface.txt")
# The attributes that the manual documents. Those of a base class are not repeated.
ATTRIBUTES = {
    "Audio": "samples rate",
    "DevUse": "episodes shape ignores",
    "FederatedMethod": "aggregate rounds privacy",
    "ImageText": "image text",
    "Linear": "weights biases",
    "LinearMethod": "Knobs fit",
    "Method": """Knobs needs needs_classes model_free needs_device main_knob parts knobs backbone
        context needs_with obstacle resources outside_resources is_transductive uses_unlabelled
        first_pass dev_use artefact setup prepare load_artefact adapt carry update evaluate""",
    "Model": "classes manifest predict predict_proba scores",
    "Predictions": "labels scores artefacts",
    "PromptingMethod": "Knobs template",
    "Queries": "inputs",
    "Replays": "Knobs",
    "RetrievingMethod": "Knobs retrieve",
    "Selector": "candidates gains add",
    "ShiftScore": """reads in_loss_units least_shots dev_episodes needs_fixed_features source
        prepare score""",
    "Support": "inputs labels targets classes unlabelled domain language range with_further",
    "TuningMethod": "Knobs rates inject peft_config initialise",
    "UserError": "cause fix",
}
# Those that users make themselves, and so by their arguments too.
MADE = {"Audio", "DevUse", "ImageText", "Linear", "Predictions", "Rates", "Selector", "UserError"}
# Optional arguments that only built-in methods pass.
INTERNAL = {"cache", "keep_labels", "query_vectors", "support_vectors"}
# What a plug-in is handed: the manual's name for it, its class, and its documented attributes.
HANDED = {
    "backbone": ("backbones.encoders.text_encoder:TextEncoder", "embed embed_tokens"),
    "language_model": ("backbones.language.prompted:PromptedModel", "score generate prime answer"),
    "answers": ("backbones.language.answers:Answers", "outputs artefacts"),
    "candidates": (
        "retrieval.selectors:Candidates",
        "vectors support similarity groups rho generator declare",
    ),
    "channel": ("metering.channel:Channel", "exchange"),
    "context": ("methods.base:Context", "family device memory channel declare note"),
    "dev": ("episodes.dev:Dev", "seed episodes examples episode draw inputs steps"),
    "family": (
        "families.base:Family",
        "features targets decode demonstrations groups prompt predict vote",
    ),
    "found": ("retrieval.retrieved:Retrieved", "inputs labels after"),
    "manifest": ("deploy.manifest:ModelManifest", " ".join(ModelManifest.model_fields)),
    "memory": ("retrieval.memory:Memory", "retrieve"),
    "seen": (
        "retrieval.shift_scores:Embedded",
        "support features with_unlabelled problems declare",
    ),
    "seen_prompt": ("retrieval.shift_scores:Demonstrated", "support order losses"),
}


def promised():
    return set(LIST.read_text("utf-8").splitlines())


def offered(analysed, printed):
    """`analysed` is a folder from `analyze`, and `printed` the JSON of each command."""
    lines = {*_python(), *_commands(get_command(app), "carbonbench"), *_config()}
    lines |= {f"column episodes.parquet {name}" for name in SCHEMA.names}
    for table in analysed.glob("tables/*.csv"):
        lines |= {f"column {table.name} {name}" for name in pd.read_csv(table, nrows=0)}
    for name, output in printed.items():
        lines |= {f"json {name} {path}" for path in _fields(output)}
    return lines


def outputs():
    """For `offered`, in an unpacked archive."""
    storing.command(f"analyze {storing.FOLDER} --out analysed --tables-only")
    printed = {name: json.loads(storing.command(line)) for name, line in storing.COMMANDS.items()}
    return Path("analysed").absolute(), printed


def _python():
    for name in carbonbench.__all__:
        value = getattr(carbonbench, name)
        yield f"python {name}"
        if inspect.isfunction(value) or name in MADE:
            yield from _arguments(name, value)
        yield from _attributes(name, value, ATTRIBUTES.get(name, ""))
    for name, (home, attributes) in HANDED.items():
        yield from _attributes(name, pkgutil.resolve_name(f"carbonbench.{home}"), attributes)


def _attributes(owner, cls, names):
    for name in names.split():
        if _has(cls, name):
            yield f"python {owner}.{name}"
        if inspect.isroutine(value := getattr(cls, name, None)) and callable(value):
            yield from _arguments(f"{owner}.{name}", value)
    if names and inspect.isabstract(cls) and owner in ATTRIBUTES:
        yield f"python {owner} must define {' '.join(sorted(cls.__abstractmethods__))}"


def _has(cls, name):
    """On the class, or on each instance."""
    return (
        hasattr(cls, name)
        or any(name in inspect.get_annotations(base) for base in cls.__mro__)
        or re.search(rf"self\.{name}\b[^(\n]* = ", inspect.getsource(cls))
    )


def _arguments(name, function):
    arguments = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    needed = [p.name for p in arguments if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
    yield f"python {name}({', '.join(needed)})"
    for place, argument in enumerate(arguments, 1):
        if argument.default is not argument.empty and argument.name not in INTERNAL:
            how = "by name" if argument.kind is argument.KEYWORD_ONLY else f"in place {place}"
            yield f"python {name} takes {argument.name} {how}"


def _commands(command, name):
    needed = [p.opts[0] for p in command.params if p.required and p.param_type_name == "option"]
    positional = [p for p in command.params if p.param_type_name == "argument"]
    yield " ".join(["command", name, *("ARGUMENT" for p in positional if p.required), *needed])
    for place, parameter in enumerate(positional, 1):
        yield f"command {name} takes {'many' if parameter.nargs < 0 else f'argument {place}'}"
    for option in (p for p in command.params if p.param_type_name == "option"):
        for flag in (*option.opts, *option.secondary_opts):
            yield f"command {name} {flag}{'' if option.is_flag else ' VALUE'}"
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from _commands(subcommand, f"{name} {word}")


def _config():
    keys = {"key ": config_reference.study_keys()}
    for name in BUILT_IN:
        yield f"method {name}"
        keys[f"knob {name}."] = config_reference.knobs_of(carbonbench.built_in(name).Knobs)
    for start, own in keys.items():
        for key in own:
            # Keys leave out what is at its default, so a new default would pass for the old one.
            yield f"{start}{key.path} default {key.default.strip('`') or '{}'}"
            yield from (f"{start}{key.path} takes {choice}" for choice in key.choices)
    for name, family in FAMILIES.items():
        yield from (f"utility {name} {utility}" for utility in family.utilities)
    named = {"dataset": catalogue(), "selector": SELECTORS, "score": shift_scores.BUILT_IN}
    named |= {"suite": SUITES, "template": [path.stem for path in TEMPLATES.glob("*.toml")]}
    yield from (f"{kind} {name}" for kind, names in named.items() for name in names)


def _fields(output, depth=2):
    """The names on its first two levels, less those that are the study's own."""
    if isinstance(output, list):
        return {path for item in output for path in _fields(item, depth)}
    if not (isinstance(output, dict) and depth):
        return set()
    fixed = output.keys() - {"artefacts", "classes", "knobs", "units", "utility"}
    inner = {f"{name}.{path}" for name in fixed for path in _fields(output[name], depth - 1)}
    return {*output, *inner}


def main():
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        storing.unpack(storing.ARCHIVES[-1], Path(scratch))
        lines = offered(*outputs()) | (promised() if LIST.exists() else set())
    LIST.write_text("".join(f"{line}\n" for line in sorted(lines)), "utf-8")


if __name__ == "__main__":
    main()
