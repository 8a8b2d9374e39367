"""`protocol.query_batch`."""

import pytest

from carbonbench.audit.verify import verify
from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.families.base import InvalidPredictions
from carbonbench.families.registry import FAMILIES
from carbonbench.harness.worker.serving import Served, checked
from carbonbench.metering.costs import latencies
from carbonbench.report import stages

FAMILY = FAMILIES["classification"]
SUPPORT = Support(["x", "y"], [0, 1], ["yes", "no"])
SLOW_CALLS = """
import time
from carbonbench import Method


class Sleepy(Method):
    model_free = True

    def adapt(self, support, seed):
        time.sleep(0.05)

    def evaluate(self, queries, state, seed):
        time.sleep(0.004)
        return [0]  # which is invalid for several queries
"""


@pytest.mark.slow
def test_each_request_is_answered_alone_and_timed(project):
    project.write("sleepy.py", SLOW_CALLS)
    project.study["methods"] = {"sleepy": {"method": "sleepy.py:Sleepy"}}
    project.task |= {"episodes": 2, "queries": 7, "split": {"dev": 0}}
    [together] = project.plan().shards
    project.study["protocol"]["query_batch"] = 1
    assert together not in project.plan().shards
    log = project.run_jobs()
    assert set(log.status) == {"ok"}
    assert (log.latency_p50 >= 0.004).all() and (log.latency_p95 >= log.latency_p50).all()
    # Of 21 requests, 11 take the median or longer, and none includes adapting.
    assert (11 * log.latency_p50 <= log.seconds_infer).all()
    assert (log.latency_p95 + 19 * 0.004 <= log.seconds_infer).all()
    stages.statistics(project.results)
    assert "latency_p95_hi" in (project.results / "tables" / "points.csv").read_text()
    assert verify(project.results).passed


def test_replies_are_joined_as_one_call_would_give_them():
    def answered(replies):
        cut = [at for at, reply in enumerate(replies) if reply == "ye"]
        record = {"prompts": [f"{reply}?" for reply in replies], "lr": 0.1, "cut_off_queries": cut}
        once = FAMILY.predict(replies, SUPPORT, Queries(replies), record)
        return Predictions(once.labels, None, once.artefacts | {"votes": [once.artefacts]})

    replies = ["yes", "what", "no", "ye", "eh"]
    served = Served(2, [answered(replies[at : at + 2]) for at in (0, 2, 4)], [])
    assert checked(served, FAMILY, SUPPORT, Queries(replies)) == answered(replies)


def test_a_plug_ins_own_artefacts_are_listed_by_request():
    served = Served(1, [Predictions([0], [[n, 0]], {"n": n, "k": 3}) for n in (1, 2)], [])
    joined = checked(served, FAMILY, SUPPORT, Queries(["a", "b"]))
    assert joined == Predictions([0, 0], [[1, 0], [2, 0]], {"n": [1, 2], "k": 3})


@pytest.mark.parametrize("replies", [[[0, 1], []], [[0], Predictions([0], [[1, 0]])]])
def test_every_request_is_checked(replies):
    with pytest.raises(InvalidPredictions):
        checked(Served(1, replies, []), FAMILY, SUPPORT, Queries(["a", "b"]))


@pytest.mark.parametrize(("count", "median", "tail"), [(99, 50, 95), (19, 10, 19), (17, 9, None)])
def test_percentiles(count, median, tail):
    found = latencies(list(range(count, 0, -1)))
    assert found == {"latency_p50": median, "latency_p95": tail}
