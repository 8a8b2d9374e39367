"""What a log must satisfy before any statistic is taken from it. Each error names its rows."""

import numpy as np
import pandas as pd

from carbonbench.analysis.reading.columns import (
    CONFIG,
    IF_NO_COST,
    POSITION,
    SPLITS,
    STATUSES,
    STRATA,
    is_exact,
    is_timed,
)
from carbonbench.analysis.reading.log import Log
from carbonbench.core.errors import UserError, listed
from carbonbench.stats.scores import TOLERANCE, within
from carbonbench.stats.settings import Analysis
from carbonbench.stats.units import natural_key


def check(log: Log, analysis: Analysis) -> None:
    _check_labels(log)
    configs = log.frame.groupby(CONFIG, sort=False).ngroup()
    episodes = log.frame.groupby(["task", "split", "episode"], sort=False).ngroup()
    _check_utility(log)
    _check_pairing(log, configs, episodes)
    for cost in (*log.costs, *analysis.weighted_costs):
        _check_cost(log, cost, analysis, configs)
    _check_dev(log, analysis, configs)


def _check_labels(log: Log) -> None:
    frame = log.frame
    for column in ("method", "episode", "task", "split"):
        log.refuse(
            frame[column].isna(),
            f"The {column} is empty",
            "Fill it in, or remove rows that are no episodes, such as totals.",
        )
    for column, known in (("split", SPLITS), ("status", STATUSES)):
        fix = f"Use one of: {', '.join(known)}."
        log.refuse(~frame[column].isin(known), f"The {column} is unknown", fix, column)
    log.refuse(
        ~frame["task"].isin(frame["task"][frame["split"] == "test"].unique()),
        "A task has no test episode",
        "Only rows whose split is `test` are scored: add them, or remove the task.",
    )


def _check_utility(log: Log) -> None:
    utility, ok = log.frame["utility"], log.frame["status"] == "ok"
    log.refuse(
        ok & utility.isna(),
        "The utility is NaN or empty",
        "Give it a number or, if the episode failed, give the row the `status` error.",
    )
    log.refuse(
        ok & ~utility.between(-TOLERANCE, 1 + TOLERANCE),
        "The utility is outside [0, 1]",
        "Rescale it so that 0 is worst and 1 is best; divide a percentage by 100.",
        "utility",
    )


def _check_pairing(log: Log, configs: pd.Series, episodes: pd.Series) -> None:
    frame = log.frame
    keys = pd.DataFrame({"config": configs, "episode": episodes, "repeat": frame["repeat"]})
    repeated = keys.duplicated(keep=False)
    if repeated.any():
        twins = (keys == keys[repeated].iloc[0]).all(axis=1)
        others = int(repeated.sum() - twins.sum())
        log.refuse(
            twins,
            "One episode of one config is duplicated",
            (f"Another {others:,} rows are duplicated too. " if others else "")
            + "Remove the copies, or tell them apart by a `config`, `task` or `repeat` column.",
        )
    ran = configs.groupby(episodes).transform("nunique")
    if (unpaired := ran < _expected_configs(frame, configs)).any():
        first = frame[unpaired].iloc[0]
        peers = frame[(frame["task"] == first["task"]) & (frame["split"] == first["split"])]
        present, later = peers["episode"] == first["episode"], _places(peers["episode"])
        absent = sorted(_names(peers[later > later[present][0]]) - _names(peers[present]))
        log.refuse(
            unpaired,
            "Episodes are unpaired",
            f"Episode {first['episode']} has no row for {listed(absent)}, though later ones do. "
            "A config runs all of a task's episodes, or the first ones: mend a misspelt name, add "
            "the missing rows (a failure takes the `status` error), or remove these.",
        )
    for column in frame.columns.intersection(["episode_hash", "round", POSITION, *STRATA]):
        log.refuse(
            frame[column].groupby(episodes).transform("nunique") > 1,
            f"Episodes are unpaired: the {column} of one episode differs between configs",
            "Give different episodes different ids, and run every config on each of them.",
            column,
        )


def _expected_configs(frame: pd.DataFrame, configs: pd.Series) -> np.ndarray:
    """For each row, how many configs of its task ran that episode or a later one."""
    places, expected = _places(frame["episode"]), np.zeros(len(frame), int)
    for own in frame.groupby(["task", "split"], sort=False).indices.values():
        lasts = np.sort(pd.Series(places[own]).groupby(configs.to_numpy()[own]).max())
        expected[own] = len(lasts) - np.searchsorted(lasts, places[own])
    return expected


def _places(episodes: pd.Series) -> np.ndarray:
    """Of each row's id, in the order in which episodes are added."""
    ascending = sorted(episodes.cat.categories, key=natural_key)
    return episodes.cat.reorder_categories(ascending).cat.codes.to_numpy()


def _names(rows: pd.DataFrame) -> set[str]:
    distinct = rows[["method", "config"]].drop_duplicates()
    return {f"{method} ({config})" for method, config in distinct.itertuples(index=False)}


def _check_cost(log: Log, cost: str, analysis: Analysis, configs: pd.Series) -> None:
    values, setting = log.frame[cost], f"analysis.costs.{cost}"
    log.refuse(np.isinf(values), f"'{cost}' is infinite", "Leave an unknown cost empty.", cost)
    if not is_timed(cost, analysis):
        log.refuse(
            values < 0,
            f"'{cost}' is negative",
            f"Leave an unknown cost empty. If it is net energy, set `{setting}.timed: true`. "
            + IF_NO_COST,
            cost,
        )
    if cost in analysis.costs and (cap := analysis.costs[cost].cap):
        log.refuse(
            values.notna() & ~within(values, cap),
            f"'{cost}' is over its cap of {cap:g}",
            f"Set `{setting}.cap` to a limit that no episode can pass, or remove it.",
            cost,
        )
    if (exact := is_exact(cost, analysis, log.frame)).any():
        # A failed episode stops early, at a cost of its own.
        finished = values.where(exact & (log.frame["status"] == "ok"))
        usual = finished.groupby(configs).transform("quantile", 0.5, interpolation="lower")
        log.refuse(
            (finished - usual).abs() > TOLERANCE * usual.abs(),
            f"'{cost}' counts as exact, but varies: it differs from its config's usual value",
            f"Set `{setting}.exact: false`, if it can vary from one episode to the next.",
            cost,
        )


def _check_dev(log: Log, analysis: Analysis, configs: pd.Series) -> None:
    ran = log.frame.loc[~configs.duplicated(), CONFIG]
    test, dev = (ran[ran["split"] == split].drop(columns="split") for split in ("test", "dev"))
    fix = "Give each task `dev_episodes` (rows whose split is `dev`), or remove the setting."
    if analysis.portfolio and dev.empty:
        raise UserError(
            "`analysis.portfolio` is chosen on dev, and the log has none.", fix, log.path
        )
    if analysis.choose_knobs_on == "dev":
        with_a_choice = test[test.duplicated(["task", "method"], keep=False)]
        merged = with_a_choice.merge(dev, how="left", indicator=True)
        if len(lacking := merged[merged["_merge"] == "left_only"]):
            raise UserError(
                f"`analysis.choose_knobs_on` is dev, but task {lacking['task'].iloc[0]} has no "
                f"dev rows for {listed(sorted(_names(lacking)))}.",
                fix,
                log.path,
            )
