"""The proxy cost of a log's rows, from its parts and the weights of `analysis.proxy`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from carbonbench.core.errors import UserError
from carbonbench.metering.costs import PROXY_PARTS
from carbonbench.policy.proxy import PRICES, Fit, fit_weights, terms, weights_of
from carbonbench.policy.settings import is_score_entry
from carbonbench.stats.settings import Proxy

# Under this share of the variance, the proxy is a poor guide to a measured cost.
POOR_FIT = 0.8


def has_parts(frame: pd.DataFrame) -> bool:
    return any(column in frame for column in PROXY_PARTS.values())


def logged(frame: pd.DataFrame, column: str, absent: float = np.nan) -> np.ndarray:
    """A column of numbers that another tool's log may lack."""
    if column not in frame:
        return np.full(len(frame), absent)
    return pd.to_numeric(frame[column], errors="coerce").to_numpy(float, na_value=np.nan)


def terms_of(frame: pd.DataFrame, proxy: Proxy) -> np.ndarray:
    parts = {part: logged(frame, column, 0.0) for part, column in PROXY_PARTS.items()}
    return terms(parts | {"comm_bytes": np.nan_to_num(logged(frame, "comm_bytes"))}, proxy.retr)


def proxy_cost(frame: pd.DataFrame, proxy: Proxy) -> np.ndarray:
    return terms_of(frame, proxy) @ weights_of(proxy)


def weights_in_use(frame: pd.DataFrame, proxy: Proxy, path: Path) -> Proxy:
    if proxy.fit is None:
        return proxy
    if (fit := _fitted(frame, proxy, proxy.fit)) is None:
        raise UserError(
            f"`analysis.proxy` is fitted on dev, but no dev row has its parts and '{proxy.fit}'.",
            "Give the tasks `dev_episodes`, or declare the weights.",
            path,
        )
    return fit.proxy


def weight_table(frame: pd.DataFrame, proxy: Proxy) -> tuple[list[dict[str, Any]], list[str]]:
    """The declared weights and those that fit each measured cost, with cautions."""
    found = {c: _fitted(frame, proxy, c) for c in filter(None, [proxy.fit, "seconds", "joules"])}
    fits = {cost: fit for cost, fit in found.items() if fit}
    shown = {*PRICES, "retr"}
    rows = (
        [] if proxy.fit else [{"fitted_to": None, "used": True} | proxy.model_dump(include=shown)]
    )
    rows += [
        {"fitted_to": cost, "used": cost == proxy.fit}
        | fit.proxy.model_dump(include=shown)
        | {"constant": fit.constant, "r_squared": fit.r_squared, "identified": fit.identified}
        for cost, fit in fits.items()
    ]
    return rows, list(_cautions(fits[proxy.fit], proxy.fit)) if proxy.fit else []


def _cautions(fit: Fit, cost: str) -> Iterator[str]:
    if fit.r_squared < POOR_FIT:
        yield f"The proxy explains only {fit.r_squared:.0%} of the variance of {cost} on dev."
    if not fit.identified:
        yield (
            "The dev runs do not tell the proxy's weights apart, so others fit as well. Sweep "
            "`retrieved`, `pool`, `rank` and `steps` separately."
        )


def _fitted(frame: pd.DataFrame, proxy: Proxy, cost: str) -> Fit | None:
    found, measured = terms_of(frame, proxy), logged(frame, cost)
    scores = list(filter(is_score_entry, frame["method"].dropna().unique()))
    usable = (frame["split"] == "dev") & (frame["status"] == "ok") & ~frame["method"].isin(scores)
    kept = usable.to_numpy() & np.isfinite(found.sum(axis=1) + measured)
    return fit_weights(found[kept], measured[kept], proxy.retr) if kept.any() else None
