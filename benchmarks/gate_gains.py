"""Holds a finished run of config/studies/gate.yaml to what its gates should gain.

    python benchmarks/gate_gains.py results/gate

A gate wins at a lambda where its gap to the best fixed policy is below 0 at the study's confidence,
corrected over its lambdas. Its share is its gain there over the split-half oracle's, each summed
over those lambdas. It exits with 1 unless two of the three mixtures have a win and half that gain,
the control has no win, and no gate tunes at its highest lambda.
"""

import argparse
import sys
from pathlib import Path

import pandas as pd

from carbonbench import Results

MIXTURES, CONTROL = ["by_typos", "by_language", "by_names"], "all_alike"
LEAST_MIXTURES, LEAST_SHARE = 2, 0.5
SHOWN = ["gate", "lambda", "objective", "gap_to_best_fixed", "gap_lo", "gap_hi", "verdict"]
SHARES = {"split-half oracle": "gap_to_split_half", "optimistic oracle": "gap_to_oracle"}


def share_of_gain(wins: pd.DataFrame, gap_to_oracle: str) -> float:
    """Above 1 where the gate beats that oracle, and infinite where the oracle gains nothing."""
    gain = -wins["gap_to_best_fixed"].sum()
    oracles = gain + wins[gap_to_oracle].sum()
    return gain / oracles if oracles > 0 else float("inf")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    rows = Results(parser.parse_args().results).table("gate").query("kind == 'gate'")
    if missing := {*MIXTURES, CONTROL} - set(rows["gate"]):
        parser.error(f"These gates are not in the results: {', '.join(sorted(missing))}.")
    print(rows[[*SHOWN, "share_tuned"]].to_string(index=False, float_format="{:.3g}".format))

    wins, paying = rows.query("verdict == 'better'"), 0
    for name in [*MIXTURES, CONTROL]:
        own = wins[wins["gate"] == name]
        shares = {oracle: share_of_gain(own, gap) for oracle, gap in SHARES.items() if len(own)}
        told = "".join(f", {share:.0%} of the {oracle}'s gain" for oracle, share in shares.items())
        print(f"{name}: wins at {len(own)} of {(rows['gate'] == name).sum()} lambdas{told}")
        paying += name != CONTROL and shares.get("split-half oracle", 0) >= LEAST_SHARE
    dearest = rows.sort_values("lambda").groupby("gate").tail(1)
    tuning = dearest.query("share_tuned > 0")["gate"].tolist()
    print(f"Mixtures that pay: {paying} of {len(MIXTURES)}")
    print(f"Gates that tune at their highest lambda: {', '.join(tuning) or 'none'}")
    return int(paying < LEAST_MIXTURES or CONTROL in set(wins["gate"]) or bool(tuning))


if __name__ == "__main__":
    sys.exit(main())
