"""A federated task in a study: refusals, the privacy filter, the log, the audit and the report."""

import json
from contextlib import chdir

import pandas as pd
import pytest
from project import Project, tickets
from typer.testing import CliRunner

from carbonbench.analysis.summary import Summary
from carbonbench.audit.verify import verify
from carbonbench.cli.app import app
from carbonbench.core.errors import UserError
from carbonbench.report import stages

PLUGIN = """
import os
from carbonbench import FederatedMethod

class Dies(FederatedMethod):
    def adapt(self, support, seed):
        yield from self.context.channel.exchange("x" * 1000)
        if seed % 2:
            os._exit(1)

    def aggregate(self, messages):
        return None

    def evaluate(self, queries, state, seed):
        return [0] * len(queries.inputs)

class Boasts(Dies):
    @classmethod
    def privacy(cls, knobs):
        return "perfect"
"""


def with_features(project, **federated):
    rows = [f"{n % 7 / 7},{n % 3 == 0:d},{n % 3 == 1:d},{n / 90},c{n % 3}\n" for n in range(90)]
    project.write("rows.csv", "a,b,c,d,label\n" + "".join(rows))
    project.write("talking.py", PLUGIN)
    dataset = {"path": "rows.csv", "input": list("abcd"), "label": "label"}
    project.task |= {"dataset": dataset, "federated": {"clients": 3, **federated}}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("study"))
    with_features(project, partition="dirichlet")
    project.study["methods"] = {"trivial": {}, "shared_means": {}}
    project.study["methods"]["dies"] = {"method": "talking.py:Dies"}
    project.study["analysis"] = {"proxy": {"kappa": 2}}
    project.run_jobs()
    with chdir(project.folder):
        stages.statistics(project.results)
    return project


def test_the_log_has_bytes_even_where_the_worker_died(study):
    log = study.log().set_index("method")
    assert set(log.comm_bytes["trivial"]) == {0} and set(log.comm_rounds["shared_means"]) == {1}
    assert log.groupby("episode").episode_hash.nunique().max() == 1
    dies = log.loc["dies"]
    assert set(dies.status) == {"ok", "error"} and dies.comm_bytes.min() > 3000
    assert dies.flops_client.isna().all() and log.flops_server["shared_means"].min() > 0


def test_modelled_joules_are_divided_by_each_partys_cpu_time(study):
    log = study.log().query("method == 'shared_means'")
    for party in ("client", "server"):
        watts = log[f"joules_{party}"] / log[f"cpu_seconds_{party}"]
        assert list(watts) == pytest.approx(list(log.joules / log.cpu_seconds))
    # The busiest of three clients has at least a third of what the server did not spend.
    clients = log.joules - log.joules_server
    assert log.joules_client.between(clients / 3, clients, inclusive="left").all()


def test_the_tables_the_proxy_and_the_figure(study):
    points = pd.read_csv(study.results / "tables/points.csv", index_col="method")
    assert points.proxy["shared_means"] == 2 * points.comm_bytes["shared_means"] > 0
    table = pd.read_csv(study.results / "tables/communication.csv", index_col="method")
    assert table["mode"].to_dict() == {
        "trivial": "local",
        "shared_means": "server",
        "dies": "server",
    }
    summary = Summary.read(study.results)
    [plot] = [plot for plot in summary.plots if plot.section == "tracks"]
    drawn = {line.label: (*line.x, *line.y) for line in plot.panes[0].series}
    for name, row in points.iterrows():
        assert drawn[name] == pytest.approx((row.comm_bytes, row.utility))
    assert "comm_bytes" in {chart.cost for chart in summary.charts}


def test_verify_and_show(study):
    assert [text for check in verify(study.results).checks for text in check.mismatches] == []
    command = ["show", str(study.results), "--method", "shared_means"]
    [view] = json.loads(CliRunner().invoke(app, [*command, "--json"]).output)
    held = [[example["client"] for example in view["support"]].count(c) for c in range(3)]
    assert held == [client["examples"] for client in view["artefacts"]["clients"]]
    assert CliRunner().invoke(app, command).output.count("Client") == 2


@pytest.mark.parametrize(
    ("task", "method", "message"),
    [
        ({"federated": None}, {"method": "shared_means"}, "does not support the independent track"),
        ({}, {"method": "feature_score"}, "does not support the federated track"),
        ({"federated": {"clients": 7}}, {}, "7 clients, but a support can have as few as 6"),
        ({"federated": {"clients": 9}, "ways": "all"}, {}, "9 clients, but .* as few as 8"),
        ({"variable": {"shots": [1, 3]}, "shots": 5}, {}, "5 clients, but .* as few as 3"),
        ({"federated": {"partition": "domain"}}, {}, "the test split has only one"),
        ({"federated": {"alpha": 1}}, {}, "`alpha` is for `partition: dirichlet`"),
        ({}, {"method": "shared_means"}, "tfidf's features differ on each client"),
        ({}, {"method": "fedavg_head", "rounds": 21}, "takes 21 rounds, and the task allows 20"),
        ({}, {"method": "fedavg_head", "mode": "local", "bits": 8}, "`mode: local` sends nothing"),
        ({}, {"method": "shared_means", "blend": 0.5}, "`blend` needs `mode: hybrid`"),
        ({}, {"method": "talking.py:Boasts"}, "Boasts.privacy gives 'perfect'"),
        (
            {"federated": {"privacy": {"epsilon": 1}}},
            {"method": "talking.py:Dies"},
            r"No config has the privacy \(epsilon 1, delta 0\)",
        ),
        (
            {"federated": {"max_rounds": 0}},
            {"retrieved": 2},
            "takes 1 round, and the task allows 0",
        ),
        ({"continual": {"block": 2}}, {}, "both federated and continual"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_refused_before_any_job(task, method, message, project):
    project.write("talking.py", PLUGIN)
    project.write_table(tickets(20))
    project.task |= {"federated": {}, **task}
    project.study["memories"] = {"central": {"kind": "unlabelled", "held_by": "server"}}
    project.study["methods"] = {"it": {"method": "ridge", "backbone": "tfidf", **method}}
    with pytest.raises(UserError, match=message):
        project.plan()


def test_clients_by_domain_need_enough_domains_in_a_support(project):
    rows = [f"{text},{label},{label}\n" for text, label in tickets()]
    project.write("tickets.csv", "text,label,team\n" + "".join(rows))
    project.task["dataset"] = {"path": "tickets.csv", "domain": "team"}
    for clients, message in ((5, "has only 4 domains"), (4, "no support held a domain for each")):
        project.task["federated"] = {"clients": clients, "partition": "domain"}
        with pytest.raises(UserError, match=message):
            project.plan()
    project.task["federated"]["clients"] = 3
    assert "3 clients by domain, global queries" in project.plan().tasks["tickets"].description


def test_a_gate_is_refused(project):
    project.task |= {"federated": {}, "dev_episodes": 2}
    project.study["gates"] = {"gate": {"actions": ["guess"], "lambdas": [0.1]}}
    with pytest.raises(UserError, match="no one holds it"):
        project.plan()


def test_the_privacy_filter_keeps_what_is_private_enough_and_changes_no_key(project):
    with_features(project)
    project.study["memories"] = {
        name: {"kind": "unlabelled", "held_by": name} for name in ("clients", "server")
    }
    project.study["methods"] = {
        "ridge": {"retrieved": 2, "grid": {"memory": ["clients", "server"]}},
        "shared_means": {"grid": [{"epsilon": [None, 1, 2, 4]}, {"epsilon": 1, "delta": 0.1}]},
        "fedavg_head": {"grid": {"mode": ["server", "local"]}},
    }
    keys = {run.cell.key for run in project.plan().runs}
    project.task["federated"]["privacy"] = {"epsilon": 2, "delta": 1e-5}
    plan = project.plan()
    assert [run.config for run in plan.runs] == [
        *("memory=clients", "epsilon=1", "epsilon=2", "mode=local")
    ]
    assert {run.cell.key for run in plan.runs} < keys
    left_out, on_trust = plan.advice[-2:]
    assert "ridge [memory=server]" in left_out and "shared_means [epsilon=4]" in left_out
    assert "not verified: shared_means [epsilon=1] (epsilon 1, delta 1e-05)" in on_trust
