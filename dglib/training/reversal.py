"""Inputs whose link to the label points one way in some sources, and the other way in others.

Such a shortcut may point either way at the next site, so `drop_reversing` hides it from the model.
"""

import math
from statistics import NormalDist

import numpy as np

from dglib.data.examples import Rows
from dglib.models import Featurizer
from dglib.training.inputs import evenly_spaced
from dglib.training.plan import Plan

LEAST_CORRELATION = 0.2
LEAST_SHARE = 0.2  # of the sources, on each side
FALSE_ALARMS = 0.01  # the chance of any, on one side, if nothing is linked to the label


def reversing_inputs(plan: Plan, x: Rows) -> np.ndarray:
    """Their places in an example, from the sources' training rows. Only a vector has any."""
    data, sources = plan.data, plan.splits()[0]
    if len(x.shape) != 2 or len(sources) < 2:
        return np.empty(0, int)
    tests = x.shape[1] * len(sources) * max(1, len(data.classes) - 1)
    bound = NormalDist().inv_cdf(1 - FALSE_ALARMS / tests)
    rising = falling = 0
    for rows, _ in sources.values():
        rows = evenly_spaced(rows, max(2, 20_000_000 // x.shape[1]))
        y = data.y[rows, None]
        labels = y == np.arange(len(data.classes)) if data.classes else y
        r = _standardised(x[rows]).T @ _standardised(labels) / len(rows)
        independent = len(rows) if data.group is None else len(np.unique(data.group[rows]))
        least = max(LEAST_CORRELATION, math.tanh(bound / math.sqrt(max(independent - 3, 1e-9))))
        rising, falling = rising + (r > least), falling + (r < -least)
    return np.flatnonzero((np.minimum(rising, falling) >= LEAST_SHARE * len(sources)).any(axis=1))


def _standardised(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(0, dtype=float)
    return centred / np.where(np.ptp(centred, axis=0) > 0, centred.std(0), 1)


def hide_reversing(featurizer: Featurizer, plan: Plan, x: Rows) -> list[str]:
    """Returns their names."""
    if not plan.config.drop_reversing or not len(places := reversing_inputs(plan, x)):
        return []
    featurizer.scale[places] = featurizer.shift[places] = 0
    return list(dict.fromkeys(map(plan.preprocessor.input_name, places.tolist())))
