"""Which inputs carry the signal: those that a model leans on, and those that reverse.

An input is reversing if its link to the label points one way in some sources, and the other way in
others. It may point either way at the next site, so `drop_reversing` hides it from the model.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from statistics import NormalDist

import numpy as np

from dglib.data.domains import Domains
from dglib.data.examples import Rows
from dglib.data.sampling import evenly_spaced, stream

MOST_COLUMNS = 30  # that are shuffled: those that go most with the predictions
MOST_ROWS, MOST_VALUES = 2000, 5_000_000
LEAST_CORRELATION = 0.2
LEAST_SHARE = 0.2  # of the sources, on each side
FALSE_ALARMS = 0.01  # the chance of any, on one side, if nothing is linked to the label

Predict = Callable[[np.ndarray], np.ndarray]


def sample_rows(rows: np.ndarray, inputs: int, outputs: int) -> np.ndarray:
    most = int(np.clip(min(MOST_VALUES // inputs, 2 * MOST_ROWS // outputs), 200, MOST_ROWS))
    return np.sort(stream("reliance").permutation(rows)[:most])


def with_each_column_shuffled(
    predict: Predict, x: np.ndarray, blocks: Mapping[str, slice]
) -> Iterator[tuple[str, np.ndarray]]:
    """Each column's name, and the predictions when its inputs are taken from other rows."""
    names = [name for name, block in blocks.items() if block.stop > block.start]
    if len(names) > MOST_COLUMNS:
        covariance = np.abs(_centred(x).T @ _centred(predict(x))).max(axis=1)
        strength = covariance / np.maximum(x.std(axis=0), 1e-12)
        names = sorted(names, key=lambda name: -strength[blocks[name]].max())[:MOST_COLUMNS]
    shuffled, order = x.copy(), stream("shuffle").permutation(len(x))
    for name in names:
        shuffled[:, blocks[name]] = x[order, blocks[name]]
        yield name, predict(shuffled)
        shuffled[:, blocks[name]] = x[:, blocks[name]]


def _centred(values: np.ndarray) -> np.ndarray:
    return values - values.mean(axis=0)


def variance_shares(
    predict: Predict, x: np.ndarray, blocks: Mapping[str, slice]
) -> dict[str, float]:
    """Each column's share of the variance of the predictions."""
    predictions = predict(x)
    variance = max(predictions.astype(float).var(axis=0).sum(), 1e-12)
    return {
        name: float(np.square(changed - predictions).mean(axis=0).sum() / (2 * variance))
        for name, changed in with_each_column_shuffled(predict, x, blocks)
    }


def reversing_inputs(data: Domains, sources: list[np.ndarray], x: Rows) -> np.ndarray:
    """Their places in an example, from the sources' training rows. Only a vector has any."""
    if len(x.shape) != 2 or len(sources) < 2:
        return np.empty(0, int)
    tests = x.shape[1] * len(sources) * max(1, len(data.classes) - 1)
    bound = NormalDist().inv_cdf(1 - FALSE_ALARMS / tests)
    rising = falling = 0
    for rows in sources:
        rows = evenly_spaced(rows, max(2, 20_000_000 // x.shape[1]))
        y = data.y[rows, None]
        labels = y == np.arange(len(data.classes)) if data.classes else y
        r = _standardised(x[rows]).T @ _standardised(labels) / len(rows)
        independent = len(rows) if data.group is None else len(np.unique(data.group[rows]))
        least = max(LEAST_CORRELATION, math.tanh(bound / math.sqrt(max(independent - 3, 1e-9))))
        rising, falling = rising + (r > least), falling + (r < -least)
    return np.flatnonzero(np.any(np.minimum(rising, falling) >= LEAST_SHARE * len(sources), axis=1))


def _standardised(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(0, dtype=float)
    return centred / np.where(np.ptp(centred, axis=0) > 0, centred.std(0), 1)
