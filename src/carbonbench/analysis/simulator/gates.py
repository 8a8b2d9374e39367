"""Gates on simulated tasks, beside the oracle that knows each episode's true risks."""

from collections.abc import Iterator, Sequence

from carbonbench.analysis.gates.replay import ORACLE
from carbonbench.analysis.tables.rows import Row, grouped
from carbonbench.results.manifest import Manifest


def true_oracle_rows(gate_rows: Sequence[Row], manifest: Manifest) -> Iterator[Row]:
    """One for each gate and lambda, in the error's own units.

    Where queries give the exact risk they have no noise to gain from, so the oracle that chooses
    by them is the true one.
    """
    priced = [row for row in gate_rows if row["aim"] == "lambda"]
    for (name, lam), rows in grouped(priced, "gate", "lambda").items():
        tasks = [manifest.tasks.get(task) for task in manifest.gates[name].weights]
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
