"""Small data sets, and the episodes that they give."""

import random

from carbonbench.core.text import comparable
from carbonbench.data.examples import Example
from carbonbench.data.split_settings import Split
from carbonbench.data.splits import Splitter
from carbonbench.episodes.feasibility import Feasibility
from carbonbench.episodes.sampler import Sampler
from carbonbench.episodes.settings import Sampling


def grid(classes=6, each=20, domains=("",), **fields):
    """A field may be a function of the example's number within its class."""
    return [
        Example(
            f"sample {domain} c{label} n{n}",
            f"c{label}",
            domain,
            **{name: value(n) if callable(value) else value for name, value in fields.items()},
        )
        for domain in domains
        for label in range(classes)
        for n in range(each)
    ]


def sentences(count=150, types="ABCDEF"):
    """A word begins with its entity's type, or with `w`. Early types are the commoner."""
    rng, examples = random.Random(0), []
    for n in range(count):
        kinds = rng.choices(types, range(len(types), 0, -1), k=rng.randrange(4))
        words = [f"w{n}", *(word for kind in kinds for word in (f"{kind}one", f"{kind}two", "w"))]
        tags = ["O", *(tag for kind in kinds for tag in (f"B-{kind}", f"I-{kind}", "O"))]
        examples.append(Example(" ".join(words), target=tuple(tags)))
    return examples


def entity_types(tags):
    return {tag[2:] for tag in tags if tag != "O"}


def twin(example, **changes):
    """The same input but for case and spacing."""
    return example._replace(input=f" {example.input.upper().replace(' ', '  ')}", **changes)


def texts(examples):
    return {comparable(example.input) for example in examples}


def pools_of(examples, regime="in_domain", family="classification", source=(), **split):
    return Splitter(Split(**split), regime, family).pools(examples, source)


def sampler_of(pools, family="classification", count=20, regime="in_domain", **sampling):
    """Once the checks of a real study have passed."""
    settings = Sampling(**{"ways": 3, "shots": 2, "queries": 2, **sampling})
    Feasibility(pools, settings, 0, family, regime).check("test", count)
    return Sampler(pools["test"], settings, 0, family)


def episodes_of(pools, family="classification", count=20, **sampling):
    sampler = sampler_of(pools, family, count=count, **sampling)
    return [sampler.draw(index) for index in range(count)]
