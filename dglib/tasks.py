"""What is predicted: a task's outputs and loss, and the metrics that score its predictions.

Reports read this file, so it does not import torch until a loss is computed. The metrics need
numpy alone, since a bare GPU server has no scikit-learn. They give scikit-learn's values.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dglib.errors import unknown

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Task:
    name: str
    outputs: Callable[[int], int]  # how many a network has, from the number of classes
    loss: Callable[["Tensor", "Tensor"], "Tensor"]  # of outputs and labels: one per example
    predict: Callable[["Tensor"], "Tensor"]  # from outputs to what a metric scores
    default_metric: str
    always_recorded: tuple[str, ...] = ()  # metrics in every history, besides the selecting one


def cross_entropy(logits: "Tensor", y: "Tensor") -> "Tensor":
    """One loss per example, in the shape of y."""
    from torch.nn import functional

    losses = functional.cross_entropy(logits.flatten(0, -2), y.flatten(), reduction="none")
    return losses.view(y.shape)


def _probabilities(logits: "Tensor") -> "Tensor":
    return logits.softmax(-1)


def squared_error(outputs: "Tensor", y: "Tensor") -> "Tensor":
    return (outputs[..., 0] - y).square()


def _one_output(classes: int) -> int:
    return 1


def _values(outputs: "Tensor") -> "Tensor":
    return outputs


TASKS = {
    task.name: task
    for task in (
        Task("classification", int, cross_entropy, _probabilities, "accuracy", ("accuracy",)),
        Task("regression", _one_output, squared_error, _values, "rmse"),
    )
}


@dataclass(frozen=True)
class Scale:
    """How to compare and print a metric. A folder stores this, so a report needs no code of it."""

    name: str
    words: str
    higher_is_better: bool = True
    percent: bool = False

    @property
    def sign(self) -> int:
        """A value times this is larger when it is better."""
        return 1 if self.higher_is_better else -1

    @property
    def label(self) -> str:
        return f"{self.words} (%)" if self.percent else self.words

    @property
    def decimals(self) -> int:
        return 1 if self.percent else 3

    def shown(self, value: float) -> float:
        """In the unit of a table."""
        return 100 * value if self.percent else value

    def text(self, value: float | None) -> str:
        return "undefined" if value is None else self.text_of_shown(self.shown(value))

    def text_of_shown(self, value: float) -> str:
        return f"{value:.{self.decimals}f}{'%' if self.percent else ''}"

    def stored(self) -> dict[str, Any]:
        return dict(vars(self))


@dataclass(frozen=True)
class Metric:
    """`score` takes predictions (n, outputs) and labels (n,). It is NaN where it is undefined."""

    scale: Scale
    task: str
    score: Callable[[np.ndarray, np.ndarray], float]
    of_labels: bool = False  # whether it looks only at which class is largest
    bounds: tuple[float, float] = (-math.inf, math.inf)

    def of_constant(self, learnt: np.ndarray, y: np.ndarray, classes: int) -> float | None:
        """The score on `y` of always predicting the class shares, or the mean, of `learnt`."""
        guess = np.bincount(learnt, minlength=classes) / len(learnt) if classes else [learnt.mean()]
        score = float(self.score(np.broadcast_to(guess, (len(y), len(guess))), y))
        return score if math.isfinite(score) else None


def weighted(p: np.ndarray, weights: Any) -> np.ndarray:
    """Probabilities with each class's scaled, so that the largest is the label to give."""
    scaled = p * np.asarray(weights)
    return scaled / scaled.sum(axis=1, keepdims=True).clip(min=1e-300)


def accuracy(p: np.ndarray, y: np.ndarray) -> float:
    return np.mean(p.argmax(1) == y)


def _counts_by_class(p: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    """Of the right guesses, of the labels, and of all guesses."""
    guess = p.argmax(1)
    return [np.bincount(each, minlength=p.shape[1]) for each in (y[guess == y], y, guess)]


def balanced_accuracy(p: np.ndarray, y: np.ndarray) -> float:
    """The mean recall of the classes that occur."""
    right, labelled, _ = _counts_by_class(p, y)
    return np.mean(right[labelled > 0] / labelled[labelled > 0])


def macro_f1(p: np.ndarray, y: np.ndarray) -> float:
    """The mean F1 of the classes that occur or are guessed."""
    right, labelled, guessed = _counts_by_class(p, y)
    both = labelled + guessed
    return np.mean(2 * right[both > 0] / both[both > 0])


def auroc(p: np.ndarray, y: np.ndarray) -> float:
    """Each class that occurs against the rest, averaged. Of two classes, the second's area."""
    present = np.unique(y)
    if len(present) < 2:
        return math.nan
    areas = []
    for label in present[1:] if p.shape[1] == 2 else present:
        own, rest = p[y == label, label], np.sort(p[y != label, label])
        below, not_above = rest.searchsorted(own, "left"), rest.searchsorted(own, "right")
        areas.append(np.mean(below + not_above) / (2 * len(rest)))  # a tie counts half
    return float(np.mean(areas))


def log_loss(p: np.ndarray, y: np.ndarray) -> float:
    return -np.log(p[np.arange(len(y)), y].clip(min=np.finfo(float).eps)).mean()


def rmse(p: np.ndarray, y: np.ndarray) -> float:
    return math.sqrt(np.mean((p[:, 0] - y) ** 2))


def mae(p: np.ndarray, y: np.ndarray) -> float:
    return np.mean(np.abs(p[:, 0] - y))


def r2(p: np.ndarray, y: np.ndarray) -> float:
    return 1 - rmse(p, y) ** 2 / y.var() if y.min() < y.max() else math.nan


ACCURACY = Scale("accuracy", "accuracy", percent=True)
_BALANCED = Scale("balanced-accuracy", "balanced accuracy", percent=True)
_LOG_LOSS = Scale("log-loss", "log loss", higher_is_better=False)
_SHARE, _ERROR = (0, 1), (0, math.inf)
METRICS = {
    metric.scale.name: metric
    for metric in (
        Metric(ACCURACY, "classification", accuracy, True, _SHARE),
        Metric(_BALANCED, "classification", balanced_accuracy, True, _SHARE),
        Metric(Scale("macro-f1", "macro F1"), "classification", macro_f1, True, _SHARE),
        Metric(Scale("auroc", "AUROC"), "classification", auroc, False, _SHARE),
        Metric(_LOG_LOSS, "classification", log_loss, False, _ERROR),
        Metric(Scale("rmse", "RMSE", higher_is_better=False), "regression", rmse, False, _ERROR),
        Metric(Scale("mae", "MAE", higher_is_better=False), "regression", mae, False, _ERROR),
        Metric(Scale("r2", "R²"), "regression", r2, False, (-math.inf, 1)),
    )
}
SCALE_SHAPE = {"name": str, "words": str, "higher_is_better": bool, "percent": bool}


def stored_scale(stored: dict[str, Any]) -> Scale:
    """Return the scale of the metric in a run's result or a sweep's description."""
    return Scale(**{key: stored["metric"][key] for key in SCALE_SHAPE})


def metrics_of(task: str) -> dict[str, Metric]:
    return {name: metric for name, metric in METRICS.items() if metric.task == task}


def find_metric(name: str, task: str) -> Metric:
    """By its name in any letter case, and with _ or a space for -."""
    known = metrics_of(task)
    spelt = name if name in known else name.strip().lower().replace("_", "-").replace(" ", "-")
    if spelt not in known:
        raise unknown(f"metric for {task}:", name, known)
    return known[spelt]
