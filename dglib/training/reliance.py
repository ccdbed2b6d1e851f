"""Which columns a model leans on, found by shuffling one at a time."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from dglib.seeding import stream
from dglib.training.plan import Plan
from dglib.training.run import Run

MOST_COLUMNS = 30  # that are shuffled: those that go most with the predictions
MOST_ROWS, MOST_VALUES = 2000, 5_000_000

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


def with_profile(run: Run, plan: Plan) -> Run:
    """Add what `predict` compares a new site with, if this kind of input has such a check."""

    def reliance() -> dict[str, float]:
        """Each column's share of the variance of the predictions."""
        rows = sample_rows(plan.fitted_rows, preprocessor.shape[0], run.network.outputs)
        x = np.asarray(preprocessor.transform(plan.data.x[rows]))
        predictions = run._predictions(x)
        variance = max(predictions.astype(float).var(axis=0).sum(), 1e-12)
        return {
            name: float(np.square(changed - predictions).mean(axis=0).sum() / (2 * variance))
            for name, changed in with_each_column_shuffled(
                run._predictions, x, preprocessor.blocks()
            )
        }

    preprocessor, data = plan.preprocessor, plan.data
    if plan.is_profiled:
        run.result |= preprocessor.profile(
            data.x, plan.fitted_rows, data.domain, data.group, reliance
        )
    return run
