"""Runs a method among clients, in the test's own process."""

from dataclasses import replace

import numpy as np

from carbonbench.core.types import Queries, Support
from carbonbench.episodes.federation_settings import Federation
from carbonbench.families.registry import FAMILIES
from carbonbench.harness.worker import serving
from carbonbench.harness.worker.runner import IndependentRunner
from carbonbench.harness.worker.runner_federated import FederatedRunner
from carbonbench.metering.costs import latencies
from carbonbench.metering.ledger import Ledger
from carbonbench.methods.base import Context


class AsGiven:
    """A backbone whose inputs are their own features."""

    def __init__(self):
        self.ledger, self.shown = Ledger(), None

    def begin_episode(self, support):
        self.shown = support.inputs

    def embed(self, inputs, unit=True):
        return np.array(inputs, np.float32)

    def notes(self):
        return {}


def method_of(cls, backbone=None, family="classification", memory=None, **knobs):
    method = cls()
    method.knobs, method.backbone = cls.Knobs and cls.Knobs(**knobs), backbone or AsGiven()
    method.context = Context(FAMILIES[family], "cpu", method.backbone.ledger, memory)
    method.setup()
    return method


def features(count=12, width=8, ways=3, seed=0):
    """A support of rows of unit length, and five queries."""
    rng, labels = np.random.default_rng(seed), [row % ways for row in range(count)]
    rows = rng.normal(size=(count + 5, width))
    rows = [tuple(row) for row in rows / np.linalg.norm(rows, axis=1, keepdims=True)]
    return Support(rows[:count], labels, [f"c{c}" for c in range(ways)]), rows[count:]


def run(method, support, queries, owners=None, query_batch=None, **settings):
    """Its predictions and costs. `owners` are the support's clients; None is no federation."""
    ledger, queries = method.backbone.ledger, Queries(list(queries))
    runner = IndependentRunner(method, ledger)
    if owners is not None:
        clients = max(owners) + 1
        runner = FederatedRunner(method, ledger, Federation(clients=clients, **settings))
        in_turn = [place % clients for place in range(100)]
        runner.layout = {"clients": {"support": owners, "queries": in_turn, "unlabelled": in_turn}}
    runner.query_batch = query_batch
    ledger.reset()
    returned = runner.run(support, queries, 0)
    costs = ledger.read() | ledger.notes()
    costs |= latencies(returned.seconds) if isinstance(returned, serving.Served) else {}
    return serving.checked(returned, method.context.family, support, queries), costs


def only(support, rows):
    picked = {name: [getattr(support, name)[row] for row in rows] for name in ("inputs", "labels")}
    return replace(support, **picked)
