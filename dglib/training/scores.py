"""From a network's predictions to the numbers that a run records."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dglib.tasks import METRICS, Metric, Task, metrics_of

Row = dict[str, Any]  # of a history. A metric is None where it is undefined.


class Predicted(NamedTuple):
    predictions: np.ndarray
    y: np.ndarray

    def part(self, rows: slice) -> "Predicted":
        return Predicted(self.predictions[rows], self.y[rows])

    def score(self, metric: Metric) -> float | None:
        if not np.isfinite(self.predictions).all():
            return None
        value = float(metric.score(self.predictions, self.y))
        return value if math.isfinite(value) else None


def _pooled(parts: Iterable[Predicted]) -> Predicted:
    return Predicted(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass
class Predictions:
    """On each source's validation rows, and on each target's training rows and then the rest."""

    task: Task
    sources: dict[str, Predicted]
    targets: dict[str, Predicted]
    training_rows: dict[str, int]  # how many each target has

    @property
    def sources_are_finite(self) -> bool:
        return all(np.isfinite(part.predictions).all() for part in self.sources.values())

    def _pools(self) -> dict[str, Predicted]:
        groups = {"val": self.sources, "target": self.targets}
        return {name: _pooled(group.values()) for name, group in groups.items() if group}

    def history_row(self, metric: Metric) -> Row:
        """A column that names no metric is in the one that selects."""
        named = {name: METRICS[name] for name in self.task.always_recorded}
        named[metric.scale.name] = metric
        row = {
            f"{pool}_{name}": predicted.score(each)
            for pool, predicted in self._pools().items()
            for name, each in named.items()
        }
        parts = {}
        if self.targets:
            # The oracle rule chooses on the target's validation part, and is scored on the rest.
            cuts = [(self.targets[name], count) for name, count in self.training_rows.items()]
            parts["oracle_val"] = _pooled(whole.part(slice(cut, None)) for whole, cut in cuts)
            parts["oracle_test"] = _pooled(whole.part(slice(cut)) for whole, cut in cuts)
        parts |= {f"val/{name}": part for name, part in self.sources.items()}
        parts |= {f"target/{name}": part for name, part in self.targets.items()}
        return row | {key: part.score(metric) for key, part in parts.items() if len(part.y)}

    def all_metrics(self, selecting: Metric) -> dict[str, Any]:
        """result["metrics"]: every metric of the task, by name."""
        metrics = metrics_of(self.task.name) | {selecting.scale.name: selecting}

        def scores(part: Predicted) -> dict[str, float | None]:
            return {name: part.score(metric) for name, metric in metrics.items()}

        found: dict[str, Any] = {name: scores(pool) for name, pool in self._pools().items()}
        if len(self.targets) > 1:
            found["each_target"] = {name: scores(part) for name, part in self.targets.items()}
        return found
