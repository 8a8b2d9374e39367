"""A study for some data, as `init` and `fit` write it: episodes that are quick, and methods."""

import json
import re
import shlex
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, StrictUndefined

from carbonbench.api.candidates import Contender, candidates, default_encoders
from carbonbench.backbones.kinds import KINDS
from carbonbench.core.errors import UserError
from carbonbench.core.files import SHIPPED, write_text
from carbonbench.core.text import printable
from carbonbench.data.examples import Data
from carbonbench.data.items import Item, Pools
from carbonbench.data.loading import credit, is_local, load
from carbonbench.data.settings import Dataset
from carbonbench.data.split_settings import Split
from carbonbench.data.splits import Splitter
from carbonbench.episodes.feasibility import Feasibility
from carbonbench.episodes.holdout import HoldOuts, quotas
from carbonbench.episodes.sampler import Sampler
from carbonbench.episodes.settings import HOLDOUT, AtMost, Sampling
from carbonbench.families.base import FEATURES
from carbonbench.families.registry import FAMILIES
from carbonbench.study.suitability import DEFAULT_BACKBONES
from carbonbench.study.task import Task
from carbonbench.study.task_fit import check_fit

_WAYS = 5
# Shots and queries, in order of preference. Images, clips and generation are slow on a CPU.
_SIZES = {
    "quick": [(5, 5), (3, 3), (2, 2), (1, 1)],
    "slow": [(2, 2), (1, 1)],
    "classless": [(20, 20), (10, 10), (5, 5), (2, 2), (1, 1)],
    "written": [(3, 5), (2, 2), (1, 1)],
}
# The share of the examples that may be skipped, before smaller episodes are preferred.
_SKIPPABLE = 0.1
_LEAST_HOLD_OUTS = 5
# The most support examples and queries of a hold-out, which keep a study to minutes on a CPU.
# A large table gets fewer hold-outs, each that much larger, to be nearer to a fit on all rows.
_HOLD_OUT_SIZES = {"features": (2000, 1000), "text": (1000, 250), "slow": (100, 40)}
# `fit` embeds each row once in any case, so only its heads' time limits these.
_FIT_SIZES, _SMALL_TABLE = (3200, 800), 250


class Starter(NamedTuple):
    name: str
    description: str
    warnings: list[str]


class Shape(NamedTuple):
    dev: float
    sampling: Sampling
    episodes: int
    warnings: list[str]
    timed: int = 0  # the queries of the first episode, for `fit`


class Choosing(NamedTuple):
    metric: str | None
    budget: Mapping[str, float]


class Deployment(NamedTuple):
    """A study of classifiers for all of a table's rows."""

    candidates: Sequence[Contender]
    choosing: Choosing | None = None  # what `fit` was asked for


def write_starter(
    dataset: Dataset, family: str | None, deploy: bool, out: Path, force: bool
) -> Starter:
    """With `deploy`, hold-outs of the whole data in place of few-shot episodes."""
    if out.is_dir():
        raise UserError("This is a folder.", f"Name a file, such as {out / 'study.yaml'}.", out)
    if out.exists() and not force:
        raise UserError("The file exists.", "Name another with --out, or add --force.", out)
    data = load(dataset, family)
    family = family or data.family
    kind = FAMILIES[family]
    writes = FEATURES not in kind.capabilities
    if writes and data.modality != "text":
        raise UserError(
            f"The answers are free text, which no built-in method writes for {data.modality}.",
            "If they are classes, add `--family classification` and name them with `--label`.",
            dataset.path,
        )
    is_slow = data.modality not in ("text", "features") or writes or kind.per_word
    episodes = (10 if is_slow else 20) if deploy else (30 if is_slow else 100)
    pace = "slow" if is_slow else "quick"
    sizes = _SIZES["written" if writes else pace if kind.has_classes else "classless"]
    try:
        if deploy:
            most = _HOLD_OUT_SIZES["slow" if is_slow else data.modality]
            shape = _hold_outs(_all_for_test(data), family, episodes, *most)
        else:
            shape = _first_that_fits(data, family, sizes, episodes)
    except UserError as error:
        fix = "Add examples, or check that the label column is the one you mean."
        if kind.labels_are_classes and 2 * len(data.classes()) > len(data.examples):
            fix += " If the labels are answers to write, add `--family generation`."
        raise UserError(
            f"Even the smallest episodes fail. {error.cause}", fix, dataset.path
        ) from None
    check_fit(Task.model_validate({"dataset": dataset}), family, data)
    name, deployment = name_of(dataset), None
    if deploy and kind.classifies:
        deployment = Deployment(candidates(data, default_encoders(data)))
    write_text(out, study_text(dataset, data, family, shape, name, out, deployment))
    description = f"{family} on {_held(data, family)} ({data.modality}); "
    description += shape.sampling.describe(family)
    return Starter(name, description, [*data.warnings, *shape.warnings])


def name_of(dataset: Dataset) -> str:
    path = Path(dataset.path if is_local(dataset) else credit(dataset)["name"].replace("/", "_"))
    name = re.sub(r"\W+", "_", path.absolute().stem).strip("_")[:60] or "data"
    return "my_store" if name.lower() == "store" else name


def study_text(
    dataset: Dataset,
    data: Data,
    family: str,
    shape: Shape,
    name: str,
    file: Path,
    deployment: Deployment | None,
) -> str:
    kind = FAMILIES[family]
    encoder = next(k for k in DEFAULT_BACKBONES if KINDS[k].modality == data.modality)
    environment = Environment(
        trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined
    )
    environment.filters["yaml"] = _yaml
    template = (SHIPPED / "resources" / "starter.yaml.jinja").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        name=name,
        file=" ".join(printable(shlex.quote(str(file))).splitlines()),
        holds=_held(data, family),
        dataset=_written(dataset, data),
        has_columns=bool(data.columns),
        has_parts={"train", "test"} <= {example.part for example in data.examples},
        modality=data.modality,
        family=family,
        kind=kind,
        writes=FEATURES not in kind.capabilities,
        has_classes=kind.has_classes,
        dev=shape.dev,
        sampling=shape.sampling,
        # A prompt with a whole hold-out's support would be slow, or would not fit.
        shots=8 if shape.sampling.natural else shape.sampling.shots,
        episodes=max(shape.episodes, 1),
        deployment=deployment,
        encoder="standardised" if data.mixed_scales else DEFAULT_BACKBONES[encoder],
        language_model=DEFAULT_BACKBONES["causal_lm"],
    )


def _held(data: Data, family: str) -> str:
    classes, kind = len(data.classes()), FAMILIES[family]
    noun = kind.nouns if classes > 1 else kind.noun
    return f"{len(data.examples):,} examples" + f" of {classes:,} {noun}" * bool(classes)


def shape_for_fit(data: Data) -> Shape:
    """It has no episodes where nothing can be held out."""
    pools, family = _all_for_test(data), FAMILIES[data.family]
    if not HoldOuts(pools["test"], HOLDOUT, family).is_possible:
        return Shape(0, Sampling(shots="all"), 0, [])
    usual = 20 if len(pools["test"]) <= _SMALL_TABLE else 10
    shape = _hold_outs(pools, data.family, usual, *_FIT_SIZES)
    first = Sampler(pools["test"], shape.sampling, seed=0, family=data.family).draw(0)
    return shape._replace(timed=len(first.queries))


def _all_for_test(data: Data) -> Pools:
    return Splitter(Split(dev=0), family=data.family).pools(data.examples)


def _hold_outs(pools: Pools, family: str, usual: int, shown: int, asked: int) -> Shape:
    pool = pools["test"]
    episodes = min(max(int(usual * shown / (len(pool) * (1 - HOLDOUT))), _LEAST_HOLD_OUTS), usual)
    most_shown, most_asked = usual * shown // episodes, usual * asked // episodes
    share = min(HOLDOUT, float(f"{most_asked / len(pool):.2g}"))
    shots: Any = "all"
    if len(pool) * (1 - share) > most_shown:
        sizes = Counter(name for item in pool for name in FAMILIES[family].classes_of(item) or [""])
        fitting = bisect_right(
            range(1, most_shown + 1),
            most_shown,
            key=lambda cap: quotas(sizes, cap).total(),
        )
        shots = AtMost(max=max(fitting, 1))
    sampling = Sampling(shots=shots, holdout=share)
    feasibility = Feasibility(pools, sampling, family=family)
    feasibility.check("test", 1)
    capped = (
        f"To finish in minutes, each episode learns from about {most_shown:,} of the examples. An "
        "export fits all of them. `shots: all` judges that more closely, and takes longer."
    )
    return Shape(0, sampling, episodes, feasibility.warnings + [capped] * bool(sampling.most_shots))


def _first_that_fits(data: Data, family: str, sizes: list[tuple[int, int]], episodes: int) -> Shape:
    """Dev data is given up before episodes shrink, since the study does not use it yet."""
    splits = {
        dev: Splitter(Split(dev=dev), family=data.family).pools(data.examples) for dev in (0.3, 0)
    }
    refusal = None
    for skippable in (_SKIPPABLE, 1):
        for shots, queries in sizes:
            for dev, pools in splits.items():
                for sampling in _samplings(pools["test"], family, shots, queries, skippable):
                    feasibility = Feasibility(pools, sampling, family=family)
                    try:
                        feasibility.check("test", episodes)
                        return Shape(dev, sampling, episodes, feasibility.warnings)
                    except UserError as error:
                        refusal = error
    smallest = Sampling(ways=2, shots=1, queries=1)
    Feasibility(splits[0], smallest, family=family).check("test", episodes)
    raise refusal or UserError("No two classes have two examples each.", "")


def _samplings(
    pool: list[Item], family: str, shots: int, queries: int, skippable: float
) -> Iterator[Sampling]:
    """Those that the sizes of the classes allow, widest first. Groups may still rule some out."""
    if not FAMILIES[family].has_classes:
        yield Sampling(shots=shots, queries=queries)
        if skippable == 1:
            yield Sampling(shots=shots, queries=queries, small_classes="skip")
        return
    classes_of = FAMILIES[family].classes_of
    sizes = Counter((i.domain, i.language, name) for i in pool for name in classes_of(i))
    small = sum(size for size in sizes.values() if size < shots + queries)
    large = Counter(key[:2] for key, size in sizes.items() if size >= shots + queries)
    if not large or small > skippable * sizes.total():
        return
    # Domains with a single class are skipped, and the others all take part.
    ways = min([_WAYS, *(count for count in large.values() if count > 1)])
    widths: list[Any] = [*range(ways, 1, -1)] if max(large.values()) > 1 else []
    for width in widths or ["all"] * FAMILIES[family].several_classes:
        for rule in ("refuse", "skip"):
            yield Sampling(ways=width, shots=shots, queries=queries, small_classes=rule)


def _written(dataset: Dataset, data: Data) -> dict[str, Any]:
    """What was found is written down, so that the user can see it and change it."""
    keys: dict[str, Any] = {
        role: names[0] for role, names in data.columns.items() if len(names) == 1
    }
    keys |= {role: names for role, names in data.columns.items() if 1 < len(names) <= 12}
    given = dataset.model_dump(mode="json", exclude_defaults=True)
    declared = {"range": list(data.range)} if data.range else {}
    return {"path": dataset.path, **given, **keys, **declared}


def _yaml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{key}: {_yaml(own)}' for key, own in value.items())}}}"
    is_plain = isinstance(value, str) and re.fullmatch(r"[A-Za-z][\w./-]*", value)
    if is_plain and value.lower() not in ("null", "true", "false"):
        return value
    return json.dumps(value, ensure_ascii=not str(value).isprintable())
