"""What a method has to beat: a constant, a regularised linear model, and boosted trees.

scikit-learn fits each in one go, and its result is copied into the network's head. The validation
scores are from a fit on the sources' training rows. The model that is kept, and scored on the
target, is fitted again on all the sources' rows.
"""

import time
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from dglib.algorithms import head_name
from dglib.algorithms.base import Algorithm
from dglib.data.batches import Feed
from dglib.errors import DglibError, OutOfTime
from dglib.models import Architecture, Network
from dglib.models.network import NO_BACKBONE
from dglib.training import evaluation
from dglib.training.inputs import class_weights, fit_scaling, hide_columns
from dglib.training.plan import Plan, check_sources
from dglib.training.run import CPU, Run, run_metadata, selected_results
from dglib.training.train import finish_run
from dglib.training.trainer import saved_weights

DEPTH = 6
MOST_VALUES = 2**30
ABSENT = -30.0  # the logit of a class that no source has
MOST_TUNING_ROWS = 20_000


class Forest(nn.Module):
    """Boosted trees as a head, so that they are stored, opened and exported like any network.

    All trees' nodes are in one list. A leaf is its own child, so every walk takes DEPTH steps.
    """

    roots: Tensor  # (rounds, outputs)
    feature: Tensor  # this and the rest have an entry for each node
    threshold: Tensor
    left: Tensor
    right: Tensor
    value: Tensor

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(outputs), requires_grad=False)
        self.register_buffer("roots", torch.zeros(1, outputs, dtype=torch.int64))
        for name in "feature", "left", "right":
            self.register_buffer(name, torch.zeros(1, dtype=torch.int64))
        for name in "threshold", "value":
            self.register_buffer(name, torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        node = self.roots.flatten().expand(x.shape[0], -1)
        for _ in range(DEPTH):
            goes_left = x.gather(1, self.feature[node]) <= self.threshold[node]
            node = torch.where(goes_left, self.left[node], self.right[node])
        return self.value[node].unflatten(1, self.roots.shape).sum(1) + self.bias

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        for name, buffer in self.named_buffers():
            buffer.resize_(state.get(prefix + name, buffer).shape)
        super()._load_from_state_dict(state, prefix, *rest)


@dataclass(frozen=True)
class SourceRows:
    """The sources' examples. In regression, y is standardised and there is one output."""

    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    domain: np.ndarray
    validates: np.ndarray  # True for the validation rows
    outputs: int
    seed: int

    @property
    def regression(self) -> bool:
        return self.y.dtype.kind == "f"

    @property
    def varies(self) -> bool:
        return len(np.unique(self.y)) > 1

    def __getitem__(self, rows: np.ndarray) -> "SourceRows":
        columns = self.x, self.y, self.weight, self.domain, self.validates
        x, y, weight, domain, validates = (each[rows] for each in columns)
        return SourceRows(x, y, weight, domain, validates, self.outputs, self.seed)

    def error(self, model: Any, predicted: np.ndarray) -> float:
        """The weighted squared error or log loss of what `model` predicted for these examples."""
        if self.regression:
            return np.average((predicted - self.y) ** 2, weights=self.weight)
        right = (predicted * (model.classes_ == self.y[:, None])).sum(1)
        return np.average(-np.log(right.clip(min=1e-6)), weights=self.weight)

    def error_of(self, model: Any) -> float:
        predict = model.predict if self.regression else model.predict_proba
        return self.error(model, predict(self.x))

    def spread(self, model: Any, rows: np.ndarray, absent: float) -> np.ndarray:
        """A row for each output. Of two classes, scikit-learn has only the second's."""
        if self.regression:
            return rows
        whole = np.full((self.outputs, *rows.shape[1:]), absent, rows.dtype)
        whole[model.classes_] = np.concatenate([0 * rows, rows]) if len(rows) == 1 else rows
        return whole


class YardstickPlan(Plan):
    @cached_property
    def fitted_rows(self) -> np.ndarray:
        return np.concatenate([rows for split in self.splits()[0].values() for rows in split])

    def check(self) -> None:
        check_sources(self)

    def solve(self, feed: Feed) -> Run:
        method: Any = self.algorithm
        data, (sources, targets) = self.data, self.splits()
        device, feed, started = feed.device, replace(feed, device=CPU), time.perf_counter()
        shape, head = feed.x.shape[1:], head_name(method)
        architecture = Architecture(NO_BACKBONE, shape, len(data.classes), head=head)
        architecture = replace(architecture, task=data.task, label_scaling=self.label_scaling)
        network = architecture.build(make_head=method.make_head)
        if self.config.scaling == "feature":
            fit_scaling(network.featurizer, feed.x, sources, by_feature=True)
        dropped = hide_columns(network.featurizer, self, feed.x)
        sample = _source_rows(self, network, feed)
        with threadpool_limits(self.config.threads or None):
            setting = method.tune(sample, self.deadline)
            hurried = time.monotonic() > self.deadline  # a longer search might find another setting
            method.fit_head(network.classifier, sample[~sample.validates], setting)
            validated = evaluation.predict(network, feed, sources, {}).sources
            method.fit_head(network.classifier, sample, setting)
            predictions = replace(evaluation.predict(network, feed, {}, targets), sources=validated)
        row = {"step": 0} | predictions.history_row(self.metric)
        result = selected_results(self, row, predictions.all_metrics(self.metric))
        result |= run_metadata(self, architecture, device, "fp32", time.perf_counter() - started)
        result |= {"tuned": setting} | ({"hurried": True} if hurried else {})
        run = Run(result, [row], saved_weights(network), _algorithm=method)
        return finish_run(run, self, lambda: network, feed, dropped)


def _source_rows(plan: Plan, network: Network, feed: Feed) -> SourceRows:
    data, rows = plan.data, plan.fitted_rows
    if (values := len(rows) * network.featurizer.width) > MOST_VALUES:
        raise DglibError(
            f"A yardstick holds the sources in memory: {values:,} values, and the limit is "
            f"{MOST_VALUES:,}. Set max_per_domain."
        )
    x, y = (each.numpy() for each in evaluation.sample(network, feed, rows))
    weight = np.ones(len(rows))
    if plan.config.class_weights == "balanced":
        weight = class_weights(data.y, [rows], network.outputs)[y]
    validates = np.isin(rows, np.concatenate([val for _, val in plan.splits()[0].values()]))
    return SourceRows(x, y, weight, data.domain[rows], validates, network.outputs, plan.seed)


class Yardstick(Algorithm):
    needs_frozen_backbone, plan_class = True, YardstickPlan

    @classmethod
    def tune(cls, sample: SourceRows, deadline: float) -> Any:
        """Its one setting. The search ends by `deadline`, on `time.monotonic`."""

    @classmethod
    def fit(cls, sample: SourceRows, setting: Any) -> dict[str, np.ndarray]:
        """The head's state."""
        raise NotImplementedError

    @classmethod
    def fit_head(cls, head: nn.Module, sample: SourceRows, setting: Any) -> None:
        if sample.y.min() == sample.y.max():  # scikit-learn's classifiers refuse one class
            state = {key: np.zeros(t.shape) for key, t in head.state_dict().items()}
            state["bias"] = Constant.fit(sample, None)["bias"]
        else:
            state = cls.fit(sample, setting)
        head.load_state_dict({key: torch.tensor(value) for key, value in state.items()})

    @classmethod
    def cost(cls, hp: Any, n_sources: int) -> float:
        return 0.0


class Constant(Yardstick):
    """The classes' shares, or the mean."""

    @classmethod
    def fit(cls, sample: SourceRows, setting: None) -> dict[str, np.ndarray]:
        from sklearn.dummy import DummyClassifier, DummyRegressor

        model = DummyRegressor() if sample.regression else DummyClassifier()
        model.fit(sample.x, sample.y, sample.weight)
        if sample.regression:
            bias = model.constant_[0]
        else:
            bias = np.full(sample.outputs, ABSENT)
            bias[model.classes_] = np.log(model.class_prior_)
        return {"weight": np.zeros((sample.outputs, sample.x.shape[1])), "bias": bias}


class Linear(Yardstick):
    """Logistic or ridge regression. Its penalty is the one that does best on sources left out."""

    PENALTIES = np.logspace(3, -2, 11)
    RIDGE_PENALTIES = np.logspace(6, -2, 9)
    PATIENCE, USUAL = 2, 10.0  # penalties past the best; the one for a search that was cut short

    @classmethod
    def tune(cls, sample: SourceRows, deadline: float) -> float:
        rows = np.random.default_rng(sample.seed).permutation(len(sample.y))[:MOST_TUNING_ROWS]
        sample, penalties = (
            sample[rows],
            cls.RIDGE_PENALTIES if sample.regression else cls.PENALTIES,
        )
        folds = [sample.validates]
        if len(sources := np.unique(sample.domain)) > 1:
            count = min(4, len(sources))
            folds = [np.isin(sample.domain, sources[i::count]) for i in range(count)]
        pairs = [(sample[~fold], sample[fold]) for fold in folds]
        pairs = [(fitted, scored) for fitted, scored in pairs if len(scored.y) and fitted.varies]
        if not pairs:
            return 1.0
        errors: list[float] = []
        for models in zip(*(cls._path(fitted, penalties) for fitted, _ in pairs), strict=True):
            scored = zip(models, (each for _, each in pairs), strict=True)
            errors.append(fmean(each.error_of(model) for model, each in scored))
            best = int(np.argmin(errors))
            if len(errors) - best > cls.PATIENCE and errors[-1] > 1.02 * errors[best]:
                break  # it is overfitting, and weaker penalties take longest to fit
            if time.monotonic() > deadline:
                still_falling = best == len(errors) - 1
                return float(min(penalties[best], cls.USUAL) if still_falling else penalties[best])
        return float(penalties[best])

    @classmethod
    def _path(cls, sample: SourceRows, penalties: Any) -> Any:
        """The model under each penalty in turn. Each fit starts from the one before."""
        from scipy.sparse import csr_matrix
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression, Ridge

        sparse = np.count_nonzero(sample.x) < sample.x.size / 10
        x = (csr_matrix(sample.x) if sparse else sample.x).astype(float)
        model = Ridge() if sample.regression else LogisticRegression(max_iter=300, warm_start=True)
        for penalty in penalties:
            model.set_params(alpha=penalty)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)  # it is scored as it stands
                model.fit(x, sample.y, sample.weight)
            yield model

    @classmethod
    def fit(cls, sample: SourceRows, setting: float) -> dict[str, np.ndarray]:
        (model,) = cls._path(sample, [setting])
        return {
            "weight": sample.spread(model, np.atleast_2d(model.coef_), 0),
            "bias": sample.spread(model, np.atleast_1d(model.intercept_), ABSENT),
        }


class Trees(Yardstick):
    """Gradient-boosted trees, for as many rounds as do best on the validation rows."""

    TRIED_ROUNDS, PATIENCE = (2, 12, 70, 200), 30  # the first ones tell how long the next will take

    @classmethod
    def make_head(cls, width: int, outputs: int) -> nn.Module:
        return Forest(outputs)

    @classmethod
    def _boosted(cls, sample: SourceRows, rounds: int) -> Any:
        from sklearn import ensemble

        kind = ensemble.HistGradientBoostingClassifier
        if sample.regression:
            kind = ensemble.HistGradientBoostingRegressor
        model = kind(max_iter=rounds, max_depth=DEPTH, early_stopping=False)
        weight = None if (sample.weight == 1).all() else sample.weight
        return model.set_params(random_state=sample.seed).fit(sample.x, sample.y, weight)

    @classmethod
    def tune(cls, sample: SourceRows, deadline: float) -> int:
        fitted, scored = sample[~sample.validates], sample[sample.validates]
        if not fitted.varies:
            return 1
        tried, seconds = cls.TRIED_ROUNDS[0], 0.0
        for rounds in cls.TRIED_ROUNDS:
            started = time.monotonic()
            if started + 3 * seconds * rounds / tried > deadline:  # this fit, and two that follow
                raise OutOfTime
            model, tried = cls._boosted(fitted, rounds), rounds
            seconds = time.monotonic() - started
            stages = model.staged_predict if sample.regression else model.staged_predict_proba
            best = 1 + int(np.argmin([scored.error(model, each) for each in stages(scored.x)]))
            if rounds >= best + cls.PATIENCE:
                break
        return best

    @classmethod
    def fit(cls, sample: SourceRows, setting: int) -> dict[str, np.ndarray]:
        model = cls._boosted(sample, setting)
        trees = [tree.nodes for one_round in model._predictors for tree in one_round]
        empty = np.zeros(1, trees[0].dtype)  # node 0, the root of an output that has no tree
        empty["is_leaf"] = True
        sizes = [1, *map(len, trees)]
        nodes, starts = np.concatenate([empty, *trees]), np.cumsum([0, *sizes[:-1]])
        leaf, own, start = nodes["is_leaf"] == 1, np.arange(len(nodes)), np.repeat(starts, sizes)
        # The largest float32 that is not above a threshold divides float32 inputs as it does.
        nearest = nodes["num_threshold"].astype(np.float32)
        too_high = nearest > nodes["num_threshold"]
        return {
            "roots": sample.spread(model, starts[1:].reshape(setting, -1).T, 0).T,
            "feature": np.where(leaf, 0, nodes["feature_idx"]),
            "threshold": np.where(too_high, np.nextafter(nearest, -np.inf), nearest),
            "left": np.where(leaf, own, start + nodes["left"]),
            "right": np.where(leaf, own, start + nodes["right"]),
            "value": nodes["value"].copy(),
            "bias": sample.spread(model, model._baseline_prediction[0], ABSENT),
        }
