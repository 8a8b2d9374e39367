"""A difference in time or energy that the machine may have made decides nothing."""

import numpy as np
import pandas as pd
import pytest
from report.logs import Analysed, make_log

# Equally good, and apart only by their costs.
CONFIGS = {"old": (0.8, 10.0), "new": (0.8, 13.0), "dear": (0.8, 1000.0)}


def analysed(**of_new):
    log = make_log(CONFIGS, run="first", flags=None, probe_s=0.003)
    log = log.assign(seconds=log.joules, tokens=log.joules, joules_gross=log.joules + 2)
    for column, value in of_new.items():
        log.loc[log.method == "new", column] = value
    return Analysed(log, targets=[0.7], costs=["joules", "seconds", "tokens"])


def pair(found, cost, rival="new"):
    rows = found.rows("pairs", cost=cost, metric="cost_at_utility")
    [row] = [row for row in rows if {row["method_a"], row["method_b"]} == {"old", rival}]
    return row


@pytest.mark.parametrize(
    ("of_new", "open_costs", "joules"),
    [
        ({"run": "second"}, [], (13, 13)),
        ({"run": "second", "probe_s": 0.0033}, [], (13 / 1.1, 13)),
        ({"run": "second", "probe_s": 0.002}, [], (13, 19.5)),
        ({"run": "second", "probe_s": 0.0042}, ["joules", "seconds"], (13 / 1.4, 13)),
        ({"probe_s": 0.0042}, [], (13, 13)),  # within a run, that is ordinary noise
        ({"probe_s": 0.006, "flags": "slow_machine"}, ["joules", "seconds"], (6.5, 13)),
        ({"flags": "busy_host"}, ["joules"], (0, 13)),
        ({"flags": "emulated_bf16,foreign_gpu_process"}, ["joules", "seconds"], (0, 13)),
        ({"flags": "busy_calibration"}, [], (13, 15)),
        ({"flags": "desktop_on_gpu"}, [], (13, 13)),
        ({"run": "second", "probe_s": np.nan}, [], (13, 13)),  # a hosted model
    ],
)
def test_only_what_a_disturbance_could_explain_is_left_open(of_new, open_costs, joules):
    found = analysed(**of_new)
    point = found.row("points", method="new")
    assert (point["joules_lo"], point["joules_hi"]) == pytest.approx(joules)
    assert point["joules"] == 13
    for cost in ("joules", "seconds", "tokens"):
        row = pair(found, cost)
        assert (row["verdict"] == "undecided") == (cost in open_costs)
        assert row["episodes_to_decide"] == (np.inf if cost in open_costs else None)
        assert pair(found, cost, "dear")["verdict"] != "undecided"


def test_a_mixture_of_tasks_keeps_the_leeway():
    tasks = {"calm": None, "shared": "busy_host"}
    logs = (make_log(CONFIGS, task=t, flags=f, run="1", probe_s=1.0) for t, f in tasks.items())
    found = Analysed(pd.concat(logs), targets=[0.7])
    row = found.row("overall", method="old", metric="cost_at_utility")
    assert (row["lo"], row["value"], row["hi"]) == pytest.approx((5, 10, 10))
