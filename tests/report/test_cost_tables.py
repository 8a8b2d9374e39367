"""One-off costs, and net against gross energy."""

import pandas as pd

from carbonbench.analysis.summary import Summary
from carbonbench.api.analyze import analyze


def analysed(tmp_path, methods):
    rows = [
        {"method": name, "episode": episode, "utility": 0.5, **costs}
        for name, costs in methods.items()
        for episode in range(3)
    ]
    pd.DataFrame(rows).to_csv(tmp_path / "log.csv", index=False)
    analyze(tmp_path / "log.csv", tmp_path / "out", tables_only=True)
    return tmp_path / "out"


def test_a_one_off_cost_pays_off_against_the_last_rival_overtaken(tmp_path):
    names = ("joules", "joules_startup", "joules_offline")
    costs = {"trained": (1, 20, 1000), "tuned": (11, 20, 0), "prompted": (3, 19, 0)}
    out = analysed(tmp_path, {m: dict(zip(names, own, strict=True)) for m, own in costs.items()})
    table = pd.read_csv(out / "tables" / "one_off_costs.csv").set_index("method")
    shown = ["offline", "worth_episodes", "pays_off_after", "against_method"]
    assert list(table.loc["trained", shown]) == [1000, 1020, 501, "prompted"]
    assert table.pays_off_after.drop("trained").isna().all()


def test_a_ranking_that_idle_subtraction_turns_is_pointed_out(tmp_path):
    methods = {"slow": {"joules": 1, "joules_gross": 90}, "fast": {"joules": 5, "joules_gross": 9}}
    assert "slow is cheaper than fast only" in "".join(
        Summary.read(analysed(tmp_path, methods)).cautions
    )
    methods["slow"]["joules_gross"] = 8
    assert "gross" not in "".join(Summary.read(analysed(tmp_path, methods)).cautions)
