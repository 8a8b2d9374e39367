"""The simulator's tables."""

from collections.abc import Iterator

from carbonbench.analysis.analysed import AnalysedLog
from carbonbench.analysis.gates.replay import ORACLE
from carbonbench.analysis.gates.rows import policy_rows
from carbonbench.analysis.simulator.errors import Errors, errors_of
from carbonbench.analysis.tables.rows import Row, grouped
from carbonbench.analysis.tables.table import (
    CONFIG,
    GUARANTEE,
    METHOD,
    TASK,
    Column,
    Table,
    interval,
)

_SEE, _ERROR = "[the simulator](gate.md#the-simulator)", "the targets' own, squared"


def simulated_errors(study: AnalysedLog) -> list[Errors]:
    return list(errors_of(study.panels, study.manifest))


def _true_oracle_rows(study: AnalysedLog) -> Iterator[Row]:
    """Beside the oracle that knows each episode's true risks, in the error's own units.

    Where queries give the exact risk they have no noise to gain from, so the oracle that chooses
    by them is the true one.
    """
    priced = [row for row in study.once(policy_rows) if row["aim"] == "lambda"]
    for (name, lam), rows in grouped(priced, "gate", "lambda").items():
        tasks = [study.manifest.tasks.get(task) for task in study.manifest.gates[name].weights]
        known = [t.simulation for t in tasks if t and t.simulation and t.simulation.exact_risk]
        if len(known) < len(tasks) or len({settings.error_unit for settings in known}) > 1:
            continue
        gate = next(row for row in rows if row["kind"] == "gate")
        fixed = next(row for row in rows if row["best_fixed"])
        best = next(row for row in rows if (row["kind"], row["policy"]) == ("oracle", ORACLE))
        unit, least = known[0].error_unit, best["objective"]
        yield {
            "gate": name,
            "lambda": unit * lam,
            "objective": unit * gate["objective"],
            "best_fixed": unit * fixed["objective"],
            "true_oracle": unit * least,
            "ratio": gate["objective"] / least if least else None,
            "best_fixed_ratio": fixed["objective"] / least if least else None,
            "gap": unit * gate["gap_to_best_fixed"],
            "lo": unit * gate["gap_lo"],
            "hi": unit * gate["gap_hi"],
            **{column: gate[column] for column in ("verdict", "guarantee", "share_tuned")},
        }


def _error_rows(study: AnalysedLog) -> Iterator[Row]:
    for own in study.once(simulated_errors):
        yield {
            **{"task": own.task, "method": own.entry.method, "config": own.entry.config},
            "delta": own.settings.delta,
            **{knob: own.entry.knobs.get(knob) for knob in ("retrieved", "rank", "steps")},
            **{"error": own.total, "error_lo": own.interval[0], "error_hi": own.interval[1]},
            **{"shift": own.shift, "estimation": own.estimation},
            **{"optimisation": own.optimisation, "guarantee": own.entry.utility.guarantee},
        }


TABLES = [
    Table(
        "simulator_gate",
        "Simulated gates beside the true oracle",
        "gate and lambda",
        [
            Column("gate", str, "The gate."),
            Column("lambda", float, "The price of cost, in the error's units.", given=True),
            Column("objective best_fixed true_oracle", float, "J of each of the three.", _ERROR),
            Column("ratio best_fixed_ratio", float, "The first two over the oracle's."),
            Column("gap lo hi", float, "The gate's J less the best fixed policy's.", _ERROR),
            Column("verdict", str, "As in `gate`."),
            GUARANTEE,
            Column("share_tuned", float, "The share of episodes in which the gate tunes."),
        ],
        _true_oracle_rows,
        corrected=(4, "lo|hi|verdict"),
        section="gates",
        see=_SEE,
    ),
    Table(
        "simulator",
        "Simulated error, split into shift, estimation and optimisation",
        "simulated task and config",
        [
            *(TASK, METHOD, CONFIG),
            Column("delta", float, "The size of the task's shift."),
            Column("retrieved rank steps", object, "The config's knobs."),
            interval("error", "The mean excess error.", _ERROR),
            Column("shift estimation optimisation", float, "Its parts, where known.", _ERROR),
            GUARANTEE,
        ],
        _error_rows,
        see=_SEE,
    ),
]
