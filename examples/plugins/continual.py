"""Methods that carry state through a block of episodes. tracks.yaml runs the first."""

from carbonbench import Method, Replays, Resets, built_in


class Vocabularies(Method):
    """Each class's words, from every support of the block so far."""

    model_free = True

    def adapt(self, support, seed):
        return self.update({}, support, seed)

    def update(self, words, support, seed):
        for text, label in zip(support.inputs, support.labels, strict=True):
            words.setdefault(label, set()).update(text.split())
        return words

    def evaluate(self, queries, words, seed):
        return [max(words, key=lambda c: len(words[c] & set(q.split()))) for q in queries.inputs]


class FreshIcl(Resets, built_in("icl")):
    pass


class ReplayLora(Replays, built_in("lora")):  # with the knobs of both
    pass
