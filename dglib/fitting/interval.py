"""Where a new site's true score is likely to lie."""

import numpy as np
from scipy import optimize, stats

LEVEL = 0.9


def half_width(scores: np.ndarray, variances: np.ndarray, weights: np.ndarray) -> float:
    """Of an interval around the sites' weighted mean. `variances` are from sampling alone.

    The sites' true scores are taken to be normal, with an unknown spread. Few sites say little
    about that spread, so the interval averages over every spread that fits them.
    """
    if len(scores) < 2:
        return np.inf
    scale = np.sqrt(max(scores.var(), variances.mean()))
    if scale < 1e-12:
        return 0.0
    variances = np.maximum(variances, 1e-12 * scale**2)
    spreads = scale * np.geomspace(1e-3, 1e3, 300)
    total = spreads[:, None] ** 2 + variances  # (spreads, sites)
    precision = (1 / total).sum(1)
    centred = scores - ((scores / total).sum(1) / precision)[:, None]
    log_likelihood = -(np.log(total).sum(1) + np.log(precision) + (centred**2 / total).sum(1)) / 2
    prior = spreads / np.sqrt(spreads**2 + variances.mean())  # even in log spread, above the noise
    posterior = prior * np.exp(log_likelihood - log_likelihood.max())
    deviations = np.sqrt(spreads**2 + total @ weights**2)

    def shortfall(half: float) -> float:
        return np.average(2 * stats.norm.cdf(half / deviations) - 1, weights=posterior) - LEVEL

    return float(optimize.brentq(shortfall, 0, 2 * deviations.max()))
