"""Inputs whose link to the label points one way in some sources, and the other way in others.

Such a shortcut may point either way at the next site, so `drop_reversing` hides it from the model.
"""

import math
from statistics import NormalDist

import numpy as np

from dglib.data.examples import Rows
from dglib.errors import DglibError
from dglib.models import Featurizer
from dglib.training.inputs import evenly_spaced
from dglib.training.plan import Plan

LEAST_CORRELATION = 0.2
LEAST_SHARE = 0.2  # of the sources, on each side
FALSE_ALARMS = 0.01  # the chance of any, on one side, if nothing is linked to the label


def reversing_inputs(plan: Plan, x: Rows) -> np.ndarray:
    """Their places in an example, from the sources' training rows. Only a vector has any."""
    data, sources = plan.data, plan.training_rows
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
    return np.flatnonzero((np.minimum(rising, falling) >= LEAST_SHARE * len(sources)).any(axis=1))


def _standardised(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(0, dtype=float)
    return centred / np.where(np.ptp(centred, axis=0) > 0, centred.std(0), 1)


def columns_of(plan: Plan, places: np.ndarray) -> tuple[int, ...]:
    """The places, among the features, of the columns that those inputs come from."""
    ends = [block.stop for block in plan.preprocessor.blocks().values()]
    return tuple(np.unique(np.searchsorted(ends, places, "right")).tolist())


def hide_columns(featurizer: Featurizer, plan: Plan, x: Rows) -> list[str]:
    """Hide the `hidden_columns`, and with `drop_reversing` such inputs. Returns their names."""
    if not (plan.config.hidden_columns or plan.config.drop_reversing):
        return []
    blocks = plan.preprocessor.blocks()
    if (
        max(plan.config.hidden_columns, default=-1) >= len(blocks)
        or min(plan.config.hidden_columns, default=0) < 0
    ):
        raise DglibError(f"hidden_columns must be places among the {len(blocks):,} columns.")
    names, slices, every = list(blocks), list(blocks.values()), np.arange(x.shape[1])
    hidden = [every[slices[column]] for column in plan.config.hidden_columns]
    reversing = reversing_inputs(plan, x) if plan.config.drop_reversing else every[:0]
    if len(places := np.concatenate([reversing, *hidden])):
        featurizer.scale[places] = featurizer.shift[places] = 0
    return [names[column] for column in columns_of(plan, places)] if blocks else []
