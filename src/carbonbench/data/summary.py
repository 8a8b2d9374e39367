"""What a data set holds, in the figures by which one chooses a task for it."""

from collections import Counter
from collections.abc import Iterable
from statistics import median
from typing import Any, TypedDict

from carbonbench.core.inputs import Media
from carbonbench.data.examples import Data, Example
from carbonbench.data.items import content_key
from carbonbench.families.registry import FAMILIES

_SHOWN = 3


class DataSummary(TypedDict):
    """As `data inspect --json` gives it."""

    modality: str
    family: str
    columns: dict[str, list[str]]  # by role
    examples: int
    distinct_inputs: int
    inputs_with_several_labels: int
    classes: dict[str, int]  # the examples of each, as in the next four
    domains: dict[str, int]
    languages: dict[str, int]
    topics: dict[str, int]
    parts: dict[str, int]
    groups: int
    described_classes: int
    range: tuple[float, float] | None
    characters: dict[str, float] | None  # a `spread`
    features: int | None
    sample: list[dict[str, object]]  # each an input with its label
    warnings: list[str]


def summary(data: Data) -> DataSummary:
    examples, first = data.examples, data.examples[0].input
    labels_of: dict[Any, set[Any]] = {}
    for example in examples:
        caption = example.input.text if isinstance(example.input, Media) else ""
        key = content_key(example.input), caption
        labels_of.setdefault(key, set()).add(example.label or example.target)
    texts = [example.input for example in examples if isinstance(example.input, str)]
    return {
        "modality": data.modality,
        "family": data.family,
        "columns": dict(data.columns),
        "examples": len(examples),
        "distinct_inputs": len(labels_of),
        "inputs_with_several_labels": sum(len(labels) > 1 for labels in labels_of.values()),
        "classes": _sizes(name for e in examples for name in FAMILIES[data.family].classes_of(e)),
        "domains": _sizes(example.domain for example in examples),
        "languages": _sizes(example.language for example in examples),
        "topics": _sizes(example.topic for example in examples),
        "parts": _sizes(example.part for example in examples),
        "groups": len({example.group for example in examples} - {""}),
        "described_classes": len(data.descriptions),
        "range": data.range,
        "characters": spread(map(len, texts)) if texts else None,
        "features": len(first) if data.modality == "features" else None,
        "sample": [
            {"input": _shown(example, data), "label": example.label or example.target}
            for example in examples[:: -(-len(examples) // _SHOWN)]
        ],
        "warnings": data.warnings,
    }


def spread(values: Iterable[int]) -> dict[str, float]:
    ordered = sorted(values)
    return {"least": ordered[0], "median": median(ordered), "most": ordered[-1]}


def _sizes(names: Iterable[str]) -> dict[str, int]:
    return dict(sorted(Counter(filter(None, names)).items()))


def _shown(example: Example, data: Data) -> Any:
    if isinstance(example.input, Media):
        return f"{data.sources[example.input.content]} {example.input.text}".strip()
    return example.input
