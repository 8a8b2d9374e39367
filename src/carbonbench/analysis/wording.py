"""Numbers and lists, as the page and the terminal show them."""

import json
import math
import re
from collections.abc import Iterable, Mapping

from carbonbench.core.errors import counted, listed

DISTURBED = "unsure, as the machine was disturbed"
_UNITS: dict[str, list[tuple[str, float]]] = {
    "s": [("h", 3600), ("min", 60), ("s", 1), ("ms", 1e-3)],
    "bytes": [("GB", 1e9), ("MB", 1e6), ("bytes", 1)],
}


def amount(value: float, digits: int = 3) -> str:
    """To significant digits, with whole numbers written out up to ten million."""
    if 10 ** min(digits, 3) <= abs(float(f"{value:.{digits}g}")) < 1e7:
        return f"{value:,.0f}"
    text = f"{value + 0.0:.{digits}g}"
    return text.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")


def in_units(value: float, unit: str, like: float | None = None) -> str:
    """Times and sizes take the unit that suits them, or that suits `like`."""
    steps = _UNITS.get(unit, [(unit, 1)])
    unit, size = next((step for step in steps if abs(like or value) >= step[1]), steps[-1])
    return f"{amount(value / size)} {unit}".strip()


def share(value: float) -> str:
    """Three decimals, unless they would pass a small number for 0."""
    return amount(value) if 0 < abs(value) < 0.0005 else f"{value + 0.0:.3f}"


def with_interval(value: float, low: float, high: float, is_cost: bool = False) -> str:
    if is_cost and value == math.inf:
        return "not reached"
    show = amount if is_cost else share
    return f"{show(value)} [{show(low)}, {show(high)}]"


def joined_cell(column: str, value: str, low: str = "", high: str = "") -> str:
    """A table's value with its interval, any of which may be empty. An exact one needs none."""
    if not (low and high) or low == value == high:
        return value
    return (
        rank_range(low, high)
        if column == "rank" and not value
        else f"{value} [{low}, {high}]".strip()
    )


def percent(value: float) -> str:
    return f"{100 * value:g}%"


def whole_percent(value: float) -> str:
    """Only none is 0%, and only all is 100%."""
    text = f"{value + 0.0:.0%}"
    if text not in ("0%", "-0%", "100%") or value in (0, 1):
        return text
    end = round(value)
    return f"{amount(100 * end + float(f'{100 * (value - end):.1g}'), 15)}%"


def utility_name(utility: str) -> str:
    names = {"one_minus_mse": "1 - MSE", "macro_f1": "macro-F1", "micro_f1": "micro-F1"}
    return names.get(utility, utility.replace("_f1", " F1").replace("_", " "))


def utility_title(utility: str) -> str:
    return f"{capitalised(utility_name(utility))} (0 to 1)"


def capitalised(words: str) -> str:
    return words[:1].upper() + words[1:]


def uncapitalised(label: str) -> str:
    """`CPU time` keeps its capitals."""
    return label[:1].lower() + label[1:] if label[1:2].islower() else label


def rank_range(best: object, worst: object) -> str:
    return str(best) if best == worst else f"{best}-{worst}"


def span_of(counts: Iterable[int], noun: str = "") -> str:
    """Such as `60 to 600 episodes`."""
    least, *_, most = sorted(list(counts) * 2)
    return f"{least:,} to " * (least < most) + (counted(most, noun) if noun else f"{most:,}")


def shortened(text: str, limit: int) -> str:
    """On one line, without control codes or broken Unicode."""
    text = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", text).split())
    return text if len(text) <= limit else f"{text[: limit - 1].rstrip()}…"


def joined(items: Iterable[str], word: str = "and", limit: int = 6) -> str:
    names = list(items)
    if len(names) > limit:
        return listed(names, limit - 1)
    return f" {word} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def mixture_of(weights: Mapping[str, float]) -> str:
    if len(set(weights.values())) == 1:
        return joined(weights) + ", weighted equally" * (len(weights) > 1)
    return joined(f"{task} (weight {weight:g})" for task, weight in weights.items())


def brief(config: str) -> str:
    """A config's label, with a backbone known by the last part of its name."""
    return re.sub(r"backbone=([^,]*/(?=[^,]))?", "", config)


def config_name(method: str, config: str) -> str:
    return method if config == "default" else f"{method} ({brief(config)})"


def knob_texts(knobs: Mapping[str, object]) -> dict[str, str]:
    """As a study would write them."""
    return {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in knobs.items()
    }


def energy_sentence(source: str | None) -> str:
    return {
        None: "This study has no figures for energy.",
        "modelled": "Energy is modelled, not measured.",
        "measured": "Energy is measured.",
        "apportioned": "Energy is measured over blocks of short episodes, and shared among them.",
        "apportioned and measured": "Energy is measured; short episodes share a measured block.",
        "mixed": "Energy is partly measured and partly modelled.",
        "source not stated": "The log does not say whether energy was measured or modelled.",
    }.get(source, f"Energy is {source}.")
