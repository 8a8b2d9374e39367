"""Learns on dev which words different classes share, and then discounts them."""

from collections import Counter

from pydantic import BaseModel

from carbonbench import DevUse, Method


class Weighted(Method):
    model_free = True

    class Knobs(BaseModel):
        episodes: int = 50
        power: float = 1.0

    @classmethod
    def dev_use(cls, knobs):
        return DevUse(episodes=knobs.episodes, ignores=("power",))

    def prepare(self, dev):
        misled = Counter()
        for index in dev.steps(dev.episodes, save=lambda: misled, restore=misled.update):
            support, queries = dev.episode(index)
            for text, label in zip(support.inputs, support.labels, strict=True):
                for query, truth in zip(queries.inputs, queries.labels, strict=True):
                    if label != truth:
                        misled.update(shared(text, query))
        return misled

    def adapt(self, support, seed):
        return support

    def evaluate(self, queries, support, seed):
        def likeness(text, query):
            words = shared(text, query)
            return sum((1 + self.artefact.get(word, 0)) ** -self.knobs.power for word in words)

        pairs = list(zip(support.inputs, support.labels, strict=True))
        return [max(pairs, key=lambda p: likeness(p[0], query))[1] for query in queries.inputs]


def shared(a, b):
    return sorted(set(a.split()) & set(b.split()))
