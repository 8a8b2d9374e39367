"""A method that reads a file, which the study must list. tracks.yaml runs it."""

from pathlib import Path

from carbonbench import Method


class SharedWords(Method):
    """The label of the example that shares most words, less those of a stop list."""

    model_free = True

    @classmethod
    def resources(cls, knobs):
        return {"stop_words.txt": Path("stop_words.txt").read_text()}

    def setup(self):
        self.stop_words = set(self.resources(self.knobs)["stop_words.txt"].split())

    def adapt(self, support, seed):
        words = [set(text.split()) - self.stop_words for text in support.inputs]
        return list(zip(words, support.labels, strict=True))

    def evaluate(self, queries, state, seed):
        return [max(state, key=lambda e: len(e[0] & set(q.split())))[1] for q in queries.inputs]
