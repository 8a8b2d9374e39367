"""The declarations of the simulator's tables."""

from carbonbench.analysis.analysed import AnalysedLog
from carbonbench.analysis.simulator.errors import Errors, errors_of
from carbonbench.analysis.simulator.gates import true_oracle_rows
from carbonbench.analysis.tables.table import (
    CONFIG,
    GUARANTEE,
    METHOD,
    TASK,
    Column,
    Table,
    interval,
)

_SEE, _ERROR = "[the simulator](simulator.md#what-the-report-adds)", "the targets' own, squared"


def simulated_errors(study: AnalysedLog) -> list[Errors]:
    return list(errors_of(study.panels, study.manifest))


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
        lambda study: true_oracle_rows(study.gates.tables["gate"], study.manifest),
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
        lambda study: (errors.row() for errors in study.once(simulated_errors)),
        see=_SEE,
    ),
]
