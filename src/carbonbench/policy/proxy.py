"""The proxy cost: a weighted sum of what an episode retrieved, showed and tuned."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from carbonbench.stats.settings import Proxy

# Each weight, with the part of the cost that it prices.
PRICES = {
    "alpha": "context",
    "beta": "tuning",
    "gamma": "retrieval",
    "kappa": "communication",
    "per_step": "steps",
}


def terms(parts: Mapping[str, np.ndarray], retr: str) -> np.ndarray:
    """What each weight multiplies, along a last axis in the order of PRICES."""
    retrieved, pool, steps = parts["retrieved"], parts["pool"], parts["steps"]
    search = {
        "L": retrieved,
        "m": pool,
        "m+L": pool + retrieved,
        "m*L": pool * retrieved,
        "L*log(m)": retrieved * np.log2(np.maximum(pool, 1)),
    }[retr]
    # A prompt's demonstrations include the retrieved ones.
    context = np.maximum(parts["demonstrations"], retrieved)
    communication = parts.get("comm_bytes", np.zeros_like(steps))
    found = context, parts["rank"] * steps, search * (retrieved > 0), communication, steps
    return np.stack(found, axis=-1)


def weights_of(proxy: Proxy) -> np.ndarray:
    return np.array([getattr(proxy, name) for name in PRICES])


@dataclass(frozen=True)
class Fit:
    proxy: Proxy
    constant: float  # what every episode pays, which is no part of the proxy
    r_squared: float
    # False where one term follows from the others, so that other weights fit as well.
    identified: bool


def fit_prices(found: np.ndarray, measured: np.ndarray) -> tuple[np.ndarray, bool]:
    """What a unit of each column adds to a cost, by least squares with no price below 0 and a
    free constant; and whether the columns can be told apart."""
    centred, varies = found - found.mean(axis=0), np.ptp(found, axis=0) > 0
    prices = np.zeros(found.shape[1])
    if not varies.any():
        return prices, False
    scale = np.linalg.norm(centred[:, varies], axis=0)
    design = centred[:, varies] / scale
    prices[varies] = nnls(design, measured - measured.mean())[0] / scale
    return prices, bool(np.linalg.matrix_rank(design, tol=1e-8) == varies.sum())


def fit_weights(found: np.ndarray, measured: np.ndarray, retr: str) -> Fit:
    """From `terms` to a measured cost."""
    weights, identified = fit_prices(found, measured)
    centred, target = found - found.mean(axis=0), measured - measured.mean()
    left, total = np.sum((target - centred @ weights) ** 2), np.sum(target**2)
    return Fit(
        Proxy.model_validate({**dict(zip(PRICES, weights.tolist(), strict=True)), "retr": retr}),
        float(measured.mean() - found.mean(axis=0) @ weights),
        float(1 - left / total) if total else 0.0,
        identified,
    )
