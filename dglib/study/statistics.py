"""Summaries and tests. The unit is the repetition: its targets share draws, so they count once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

POWER = 0.9


class Interval(NamedTuple):
    """A mean with its 95% t interval and two-sided p against zero. NaN below two values."""

    mean: float
    low: float
    high: float
    p: float
    n: int


def standard_error(values: Sequence[float], ddof: int = 1) -> float:
    return (
        float(np.std(values, ddof=ddof)) / math.sqrt(len(values)) if len(values) > 1 else math.nan
    )


def interval(differences: Sequence[float]) -> Interval:
    n, error = len(differences), standard_error(differences)
    mean = float(np.mean(differences)) if n else math.nan
    if n < 2:
        return Interval(mean, math.nan, math.nan, math.nan, n)
    if error < 1e-12:  # equal differences come from a coarse score: use the sign test
        return Interval(mean, math.nan, math.nan, 2 ** (1 - n) if abs(mean) > 1e-12 else 1.0, n)
    half = float(stats.t.ppf(0.975, n - 1)) * error
    p = float(2 * stats.t.sf(abs(mean) / error, n - 1))
    return Interval(mean, mean - half, mean + half, p, n)


def power(difference: float, spread: float, n: int) -> float:
    """The chance that n paired values of that mean and spread are above 0 at two-sided p < 0.05."""
    shift = min(difference / max(spread, 1e-12) * math.sqrt(n), 30)  # the chance is 1 long before
    return float(stats.nct.sf(stats.t.ppf(0.975, n - 1), n - 1, shift))


def fewest_with_power(difference: float, spread: float, counts: range) -> int | None:
    """The first of `counts` at which that difference would show 9 times in 10."""
    return next((n for n in counts if power(difference, spread, n) >= POWER), None)


def paired(a: dict[int, float], b: dict[int, float]) -> list[float]:
    """a - b, for the repetitions that both have."""
    return [a[seed] - b[seed] for seed in sorted(a.keys() & b.keys())]


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values. A NaN is a test that was not made."""
    made = sorted((p, i) for i, p in enumerate(p_values) if not math.isnan(p))
    adjusted, running = [math.nan] * len(p_values), 0.0
    for rank, (p, i) in enumerate(made):
        adjusted[i] = running = min(1.0, max(running, (len(made) - rank) * p))
    return adjusted


def mann_whitney(a: Sequence[float], b: Sequence[float]) -> float:
    """The paper's test: one-sided p that a is above b. Three against three give 0.05 at best."""
    if min(len(a), len(b)) < 2:
        return math.nan
    few = math.comb(len(a) + len(b), len(a)) < 5000  # then permute, which is exact with ties too
    method = stats.PermutationMethod() if few else "auto"
    return float(stats.mannwhitneyu(a, b, alternative="greater", method=method).pvalue)
