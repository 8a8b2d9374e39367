"""A method whose clients exchange messages with a server. tracks.yaml runs it."""

from carbonbench import FederatedMethod


class PooledWords(FederatedMethod):
    """Each class's words, from all clients."""

    model_free = True

    def adapt(self, support, seed):  # on each client, with its own share
        own = [[label, support.inputs[i].split()] for i, label in enumerate(support.labels)]
        return (yield from self.context.channel.exchange(own))

    def aggregate(self, messages):  # on the server
        words = {}
        for label, more in (pair for message in messages for pair in message):
            words.setdefault(label, set()).update(more)
        return [[label, sorted(own)] for label, own in words.items()]

    def evaluate(self, queries, words, seed):  # on each client, with its own queries
        return [max(words, key=lambda w: len({*w[1]} & {*q.split()}))[0] for q in queries.inputs]
