"""What each party is given, and what is counted."""

from dataclasses import replace

import numpy as np
import pytest
from federations import AsGiven, features, method_of, only, run
from memories import keyed, memory_of
from tiny_media import inputs_for

from carbonbench import FederatedMethod
from carbonbench.core.errors import UserError
from carbonbench.core.inputs import Audio, ImageText
from carbonbench.core.types import Predictions, Support
from carbonbench.data.items import Item
from carbonbench.families.replies import UNANSWERED
from carbonbench.metering import messages
from carbonbench.metering.parties import joules_by_party
from carbonbench.methods.base import Method
from carbonbench.methods.ridge import Ridge
from carbonbench.retrieval import central

SUPPORT, QUERIES = features()
OWNERS = [0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 1]


class Talker(FederatedMethod):
    """Client n talks for n + 1 rounds."""

    @classmethod
    def rounds(cls, knobs):
        return 3

    def adapt(self, support, seed):
        client = self.context.channel.client
        for _ in range(client + 1):
            self.context.declare(flops=100 * len(support.inputs), params=7)
            reply = yield from self.context.channel.exchange(np.zeros(10**client))
        return reply

    def aggregate(self, messages):
        self.context.declare(flops=1)
        return {"heard": len(messages)}

    def evaluate(self, queries, state, seed):
        return [state["heard"] - 1] * len(queries.inputs)


def test_a_client_meets_only_its_own_examples_and_the_server_none():
    met = []

    class Spy(FederatedMethod):
        def look(self, party, *given):
            met.append((party, repr([given, self.backbone.shown, vars(self).get("kept")])))

        def adapt(self, support, seed):
            client, self.kept, mine = self.context.channel.client, support, np.zeros(1)
            self.look(client, support)
            reply = yield from self.context.channel.exchange(mine)
            self.look(client, reply)
            assert reply == [[1.0]] * 3 and not mine.any(), "each side has its own copy"
            reply.clear()
            support.classes.append("scribbled")

        def aggregate(self, messages):
            self.look("server", messages, self.context.channel, self.context.memory)
            for message in messages:
                message += 1
            return [message.tolist() for message in messages]

        def evaluate(self, queries, state, seed):
            self.look(self.context.channel.client, queries)
            assert self.kept.classes == ["a", "b", "scribbled"]
            return [0] * len(queries.inputs)

    def texts(side, owners):
        return [f"secret{owner}-{side}{at}" for at, owner in enumerate(owners)]

    support = Support(texts("s", OWNERS), [0, 1] * 6, ["a", "b"], texts("u", [0, 1, 2, 0]))
    queries = texts("q", [0, 1, 2, 0])
    run(method_of(Spy), replace(support, further=[("secret9", 0)]), queries, OWNERS)
    for party in (0, 1, 2, "server"):
        seen = " ".join(text for own, text in met if own == party)
        own = [x for x in (*support.inputs, *support.unlabelled, *queries) if f"t{party}-" in x]
        assert seen and all(text in seen for text in own)
        assert seen.count("secret") == seen.count(f"secret{party}-")


def test_bytes_are_the_serialised_sizes_and_rounds_are_barriers():
    predictions, costs = run(method_of(Talker), SUPPORT, QUERIES, OWNERS)
    up = [(client + 1) * len(messages.encode(np.zeros(10**client))) for client in range(3)]
    down = [(client + 1) * len(messages.encode({"heard": 1})) for client in range(3)]
    assert (costs["comm_bytes_adapt"], costs["comm_bytes_up"]) == (sum(up + down), sum(up))
    assert (costs["comm_rounds_adapt"], costs["comm_bytes_infer"]) == (3, 0)
    clients = predictions.artefacts["clients"]
    assert [(c["bytes_sent"], c["bytes_received"]) for c in clients] == [
        *zip(up, down, strict=True)
    ]
    assert predictions.labels == [2, 1, 0, 2, 1]


def test_costs_are_told_apart_by_party():
    predictions, costs = run(method_of(Talker), SUPPORT, QUERIES, OWNERS)
    assert (costs["flops_adapt"], costs["flops_client"], costs["flops_server"]) == (1903, 1000, 3)
    assert costs["params_adapt"] == 7
    seconds = [client["seconds"] for client in predictions.artefacts["clients"]]
    assert costs["seconds_client"] == max(seconds) and costs["seconds_server"] > 0
    whole = costs["seconds_adapt"] + costs["seconds_infer"]
    assert sum(seconds) + costs["seconds_server"] == pytest.approx(whole)


def test_a_gpus_joules_are_divided_by_wall_time_and_the_hosts_by_cpu_time():
    row = {"joules": 110, "joules_gpu": 100, "joules_host": 10, "seconds": 4, "cpu_seconds": 2}
    row |= {"seconds_client": 2, "cpu_seconds_client": 0.2}
    row |= {"seconds_server": 1, "cpu_seconds_server": 1}
    assert joules_by_party(row) == pytest.approx({"joules_client": 51, "joules_server": 30})
    assert set(joules_by_party(row | {"joules": None}).values()) == {None}


def test_a_round_too_many_fails_with_the_bytes_so_far():
    method = method_of(Talker)
    with pytest.raises(UserError, match="round 3, and the task allows 2"):
        run(method, SUPPORT, QUERIES, OWNERS, max_rounds=2)
    costs = method.backbone.ledger.read()
    assert costs["comm_rounds_adapt"] == 2 and costs["comm_bytes_adapt"] > 1600

    class Modest(Talker):
        rounds = classmethod(lambda cls, knobs: 1)

    with pytest.raises(UserError, match="round 2, but its `rounds` declares 1"):
        run(method_of(Modest), SUPPORT, QUERIES, OWNERS)


def test_nothing_but_the_channels_bytes_may_be_yielded():
    class Direct(Talker):
        def adapt(self, support, seed):
            yield support

    with pytest.raises(UserError, match="yields a Support, which has not crossed the channel"):
        run(method_of(Direct), SUPPORT, QUERIES, OWNERS)


@pytest.mark.parametrize("use", [lambda reply: [reply], lambda reply: reply["total"]])
def test_an_exchange_without_yield_from_is_named(use):
    class Hasty(Talker):
        def adapt(self, support, seed):
            return use(self.context.channel.exchange(1))

    with pytest.raises(UserError, match="without `yield from`"):
        run(method_of(Hasty), SUPPORT, QUERIES, OWNERS)


@pytest.mark.parametrize("query_batch", [None, 1])
def test_an_ordinary_method_is_each_client_alone(query_batch):
    found, costs = run(method_of(Ridge), SUPPORT, QUERIES, OWNERS, query_batch)
    for client in range(3):
        share = only(SUPPORT, [row for row, owner in enumerate(OWNERS) if owner == client])
        alone, alone_costs = run(method_of(Ridge), share, QUERIES[client::3])
        assert np.allclose(found.scores[client::3], alone.scores)
    assert costs["comm_bytes_adapt"] == costs["comm_rounds_adapt"] == costs["flops_server"] == 0
    assert "comm_bytes_adapt" not in alone_costs
    assert ("latency_p50" in costs) == bool(query_batch)


def test_clients_notes_and_artefacts_are_joined():
    class Noting(Method):
        def adapt(self, support, seed):
            self.context.note(demonstrations=len(support.inputs), rank=2, support_loss=1.0)
            return len(support.inputs)

        def evaluate(self, queries, state, seed):
            prompts = list(map(str, queries.inputs))
            logged = {"prompts": prompts, UNANSWERED: [0], "missing_retrieved": 1, "own": state}
            return Predictions([None] + [0] * (len(prompts) - 1), None, logged)

    found, costs = run(method_of(Noting), SUPPORT, QUERIES, OWNERS)
    assert (costs["proxy_demonstrations"], costs["proxy_rank"]) == (12, 2)
    assert costs["support_loss"] is None
    assert found.artefacts["prompts"] == list(map(str, QUERIES))
    assert found.artefacts["missing_retrieved"] == 3
    assert found.labels == [None, None, None, 0, 0]
    assert [client["own"] for client in found.artefacts["clients"]] == [6, 5, 1]


def retrieving(held_by, kind="labelled", key_noise=0.0, key_attack=0.0, **knobs):
    backbone, (rows, _) = AsGiven(), features(60, seed=1)
    pairs = enumerate(zip(rows.inputs, rows.labels, strict=True))
    items = [Item(f"{at:02}", given, f"c{label}", "", at) for at, (given, label) in pairs]
    settings = {"kind": kind, "held_by": held_by, "key_noise": key_noise, "key_attack": key_attack}
    memory = memory_of(items, backbone.ledger, **settings)
    return method_of(Ridge, backbone, memory=memory, **knobs)


@pytest.mark.parametrize(
    "how",
    [
        {"penalty": 0.5},  # a knob that is no part of the request
        {"kind": "unlabelled", "key_noise": 0.5},
        {"kind": "unlabelled", "key_attack": 0.5},
        {"keys_from": "queries", "realign": True},
        {"keys_from": "none"},
    ],
    ids=str,
)
def test_central_retrieval_finds_what_the_whole_memory_does_and_pays_for_it(how):
    method, support = retrieving("server", retrieved=6, **how), keyed(SUPPORT)
    found, costs = run(method, support, QUERIES, OWNERS)
    alone, _ = run(method, only(support, range(6)), QUERIES[::3])
    assert found.scores[::3] == alone.scores
    assert found.artefacts["clients"][0]["retrieved"] == alone.artefacts["retrieved"]
    phase = "infer" if how.get("keys_from") == "queries" else "adapt"
    assert costs[f"comm_rounds_{phase}"] == 1 and costs["proxy_retrieved"] == 18
    sent = [client["bytes_sent"] for client in found.artefacts["clients"]]
    five_keys = 5 * 8 * 4
    assert (sent[0] - sent[2] >= five_keys) == (how.get("keys_from") != "none")
    assert (costs["flops_server"] > 0) == (how.get("keys_from") != "none")


@pytest.mark.parametrize("kind", ["labelled", "unlabelled"])
def test_local_retrieval_reads_only_the_clients_part_and_sends_nothing(kind):
    found, costs = run(retrieving("clients", kind, retrieved=60), keyed(SUPPORT), QUERIES, OWNERS)
    parts = [[item["id"] for item in own["retrieved"]] for own in found.artefacts["clients"]]
    assert list(map(len, parts)) == [20] * 3 and len(set().union(*parts)) == 60
    assert costs["comm_bytes_adapt"] == costs["flops_server"] == 0


@pytest.mark.parametrize("modality", ["text", "image", "audio", "image_text"])
def test_a_retrieved_input_arrives_unchanged(modality):
    def plain(given):
        if isinstance(given, ImageText):
            return plain(given.image), given.text
        if isinstance(given, Audio):
            return given.samples.tolist(), given.rate
        return given if isinstance(given, str) else given.tobytes()

    [given] = inputs_for(modality, ["a text"])
    sent = messages.decode(messages.encode(central._as_sent(given)))
    assert plain(central._as_seen(sent)) == plain(given)
