"""The block is the statistical unit of every table."""

import numpy as np
import pandas as pd
import pytest
from report.logs import Analysed, make_log

INDEX = np.arange(120)
BLOCKS = {"round": INDEX // 4, "position": INDEX % 4, "domain": np.where(INDEX % 4 < 2, "a", "b")}


def block_log():
    """The episodes of a block share their luck, so they are worth no more than one."""
    log = make_log({"m": (0.5, 1), "n": (0.5, 2)}, 120, status="ok", **BLOCKS)
    utility = 0.4 * (log["round"] % 2) + 0.1 * log.position
    return log.assign(utility=utility, joules=log.joules * np.where(log.position == 0, 5, 1))


@pytest.fixture(scope="module")
def analysed():
    return Analysed(block_log(), interval="t")


def half_width(row, name="utility"):
    return (row[f"{name}_hi"] - row[f"{name}_lo"]) / 2


def test_every_interval_counts_blocks(analysed):
    expected = 2.0452 * np.std([0, 0.4] * 15, ddof=1) / 30**0.5  # Student's t, with 29 degrees
    rows = [analysed.row("points", method="m"), *analysed.rows("strata_points", method="m")]
    rows += analysed.rows("positions", method="m")
    assert len(rows) == 1 + 2 + 4 and {row["n"] for row in rows} == {30}
    assert [half_width(row) for row in rows] == pytest.approx([expected] * 7, rel=1e-4)
    assert half_width(rows[-1], "utility_amortised") == pytest.approx(expected, rel=1e-4)
    assert "30 blocks" in analysed.summary.boards[0].description
    assert {chart.episodes for chart in analysed.summary.charts} == {120}


def test_results_by_position_and_amortised(analysed):
    rows = analysed["positions"].query("method == 'm'")
    assert list(rows.utility) == pytest.approx([0.2, 0.3, 0.4, 0.5])
    assert list(rows.utility_amortised) == pytest.approx([0.2, 0.25, 0.3, 0.35])
    assert list(rows.joules) == [5, 1, 1, 1]
    assert list(rows.joules_amortised) == pytest.approx([5, 3, 7 / 3, 2])
    assert analysed.row("points", method="m")["joules"] == pytest.approx(2)
    (plot,) = (plot for plot in analysed.summary.plots if plot.section == "tracks")
    assert plot.panes[0].series[0].y == pytest.approx([0.2, 0.3, 0.4, 0.5])
    assert [pane.title for pane in plot.panes] == ["At each position", "Amortised"] * 2


def test_excluding_an_episode_excludes_its_block_from_every_table():
    log = block_log()
    log.loc[1, "status"] = "timeout"
    log.loc[log.episode == 3, "domain"] = "only in that block"
    analysed = Analysed(log, {"on_failure": "exclude"}, interval="t")
    tables = ("points", "strata_points", "positions")
    assert {row["n"] for table in tables for row in analysed.rows(table)} == {29}


def test_a_mixture_of_tasks_counts_blocks_too():
    log = block_log().drop(columns="domain")
    summary = Analysed(pd.concat([log, log.assign(task="u")]), interval="t").summary
    assert summary.boards[0].task == "overall" and "30 blocks" in summary.boards[0].description
    assert {chart.episodes for chart in summary.charts} == {120}


def test_a_tracks_own_cost_is_not_missed_on_other_tasks():
    log = block_log().assign(state_bytes=100.0)
    plain = log.assign(task="u", state_bytes=np.nan, round=None, position=None)

    def missed(log):
        cautions = Analysed(log, interval="t", costs=["joules", "state_bytes"]).summary.cautions
        return [caution for caution in cautions if "is null" in caution]

    assert not missed(pd.concat([log, plain]))
    log.loc[0, "state_bytes"] = np.nan
    assert ["row 1, so m" in caution for caution in missed(pd.concat([log, plain]))] == [True]


def test_a_task_outside_the_track_has_no_positions():
    analysed = Analysed(block_log().drop(columns="position"), interval="t")
    assert not analysed.rows("positions")
    assert "30 rounds" in analysed.summary.boards[0].description


def test_the_episodes_that_would_decide_are_whole_blocks_of_them():
    log = make_log({"m": (0.52, 1), "n": (0.5, 1)}, 30)
    blocks = log.loc[log.index.repeat(4)].assign(**{k: np.tile(v, 2) for k, v in BLOCKS.items()})
    blocks = blocks.assign(episode=np.tile(INDEX, 2)).drop(columns="domain")
    alone, in_blocks = (
        Analysed(frame, interval="hoeffding").row("pairs", metric="auf_log")["episodes_to_decide"]
        for frame in (log, blocks)
    )
    assert in_blocks == pytest.approx(4 * alone) and 30 < alone < np.inf
