"""Every metric of some predictions, each with an interval."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from dglib.data.splits import redrawn
from dglib.seeding import stream
from dglib.tasks import METRICS, Metric, Scale, metrics_of

if TYPE_CHECKING:
    import pandas as pd

RESAMPLES, MOST_RESAMPLED, LEVEL = 1000, 5000, 0.9  # of more rows, that many are drawn


def _recall(label: int) -> Callable[[np.ndarray, np.ndarray], float]:
    return lambda p, y: np.mean(p[y == label].argmax(1) == label) if (y == label).any() else np.nan


OF_TWO_CLASSES = {
    name: Metric(Scale(name, name, percent=True), "classification", _recall(label), of_labels=True)
    for name, label in {"sensitivity": 1, "specificity": 0}.items()
}


def assess(
    predictions: np.ndarray, labels: np.ndarray | None, y: np.ndarray, group: np.ndarray | None
) -> "pd.DataFrame":
    """`labels` are the predicted ones, or None in regression. Groups are redrawn whole."""
    import pandas as pd

    metrics = metrics_of("regression" if labels is None else "classification")
    metrics |= OF_TWO_CLASSES if labels is not None and predictions.shape[1] == 2 else {}
    one_hot = predictions if labels is None else np.equal.outer(labels, range(predictions.shape[1]))
    share = min(1, MOST_RESAMPLED / len(y))
    draws = redrawn(np.arange(len(y)), group, RESAMPLES, stream("evaluate"), share)
    rows = {}
    for name, metric in metrics.items():
        p = one_hot if metric.of_labels else predictions
        value = metric.score(p, y)
        moves = np.array([metric.score(p[drawn], y[drawn]) - value for drawn in draws])
        moves = moves[~np.isnan(moves)] * share**0.5
        ends = (
            np.quantile(moves, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]) if len(moves) else [np.nan] * 2
        )
        low, high = value + np.array(ends)
        if low == high and metric.bounds == (0, 1) and value in (0, 1):
            # No redraw of a perfect score has a mistake, so the bound is the binomial one.
            fewest = np.bincount(y)[np.unique(y)].min()
            reach = 1 - (1 - LEVEL) ** (1 / fewest)
            low, high = max(0, value - reach), min(1, value + reach)
        rows[name] = value, low, high
    return pd.DataFrame.from_dict(rows, "index", columns=["value", "low", "high"])


def as_text(scores: "pd.DataFrame") -> str:
    lines = []
    for name, *figures in scores.itertuples():
        scale = (METRICS | OF_TWO_CLASSES)[name].scale
        value, low, high = (scale.text(None if np.isnan(each) else each) for each in figures)
        interval = "" if low == "undefined" else f"  (90% interval: {low} to {high})"
        lines.append(f"{scale.words:<18} {value:>7}{interval}")
    return "\n".join(lines)
