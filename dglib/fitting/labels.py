"""From risks to labels. The probabilities are never changed: a threshold stands apart from them."""

from typing import NamedTuple

import numpy as np

from dglib.tasks import METRICS, Metric, weighted

CUTS = 200  # that are tried


class Threshold(NamedTuple):
    value: float  # the second class's probability, from which on an example gets that label
    sensitivity: float
    specificity: float


def label_weights(shares: np.ndarray, metric: Metric) -> np.ndarray:
    """What to multiply risks by, for labels that suit the metric. `shares` are the classes'."""
    if metric.scale.name == "accuracy":
        return np.ones_like(shares)
    return np.divide(1, shares, where=shares > 1e-9, out=np.zeros_like(shares))


def as_scored(
    p: np.ndarray, shares: np.ndarray, metric: Metric, threshold: float | None
) -> np.ndarray:
    """Predictions as a metric should see them. For one of labels, the label's class is largest."""
    if not metric.of_labels:
        return p
    if threshold is not None:
        return weighted(p, [threshold, 1 - threshold])
    return weighted(p, label_weights(shares, metric))


def _logit(p: np.ndarray | float) -> np.ndarray:
    p = np.clip(p, 1e-9, 1 - 1e-9)
    return np.log(p / (1 - p))


def choose_threshold(
    risks: np.ndarray, shares: np.ndarray, y: np.ndarray, metric: Metric, final_share: float
) -> tuple[float, np.ndarray]:
    """The threshold for the final model, and the labels that its like gave at the hidden sites.

    Each row's risk is from a model that saw its own share of the class, `shares`. So the cut is
    sought in the odds over those of that share. It is the middle one of the cuts that are nearly
    best, since the very best is noise.
    """
    scored = metric if metric.of_labels else METRICS["balanced-accuracy"]
    margins = _logit(risks) - _logit(shares)
    levels = np.unique(np.quantile(margins, np.linspace(0, 1, CUTS)))
    cuts = (levels[1:] + levels[:-1]) / 2 if len(levels) > 1 else levels + 1
    scores = np.array(
        [scored.score(np.column_stack([cut - margins, 0 * margins]), y) for cut in cuts]
    )
    noise = 0.25 / np.sqrt(max(1, np.bincount(y, minlength=2).min()))  # of such a score, roughly
    cut = np.median(cuts[scores >= scores.max() - noise / 2])
    return float(1 / (1 + np.exp(-cut - _logit(final_share)))), (margins >= cut).astype(int)


def rates(value: float, labels: np.ndarray, y: np.ndarray) -> Threshold:
    return Threshold(value, float(labels[y == 1].mean()), float(1 - labels[y == 0].mean()))
