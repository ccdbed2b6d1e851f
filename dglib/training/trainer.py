"""The training loop. Every algorithm, device and preset goes through `Trainer.train`."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.optim import Optimizer

from dglib.algorithms import Algorithm
from dglib.algorithms.base import Losses
from dglib.data.batches import Batch, Feed, batches
from dglib.data.sampling import stream
from dglib.errors import DglibError, Diverged, OutOfTime
from dglib.models import Featurizer, Network, to_device
from dglib.models.featurizer import batch_norms
from dglib.models.small import BUILTIN_BACKBONES
from dglib.storage.progress import Progress
from dglib.training import devices, evaluation
from dglib.training.averaging import averager
from dglib.training.checkpoints import AlgorithmState, Checkpointer
from dglib.training.evaluation import Predictions, Row
from dglib.training.inputs import build_network, hide_columns
from dglib.training.plan import Plan

READ_EVERY = 50  # steps between reads of the losses: a read makes the host wait for the device
WARM_UP = 0.15  # of the steps
LOWEST = 0.01  # of the peak, at both ends


class Trainer:
    """One run in progress: its algorithm, its batches, its history and its best weights so far.

    Steps count up to `config.steps`. An algorithm's preparation, such as MetaReg's learning of
    its regulariser, takes the negative steps.
    """

    def __init__(self, plan: Plan, feed: Feed, precision: str | None = None) -> None:
        """`feed` is from `make_feed`. Give a checkpoint's `precision` to resume it."""
        config = plan.config
        self.plan, self.feed, self.device = plan, feed, feed.device
        self.sources, self.targets = plan.splits()
        # The network draws its weights before the algorithm draws its own. Records depend on that.
        self.architecture, network = build_network(plan, feed.x)
        self.dropped = hide_columns(network.featurizer, plan, feed.x)
        self.algorithm = _make_algorithm(plan, network)
        self.precision = self._move_to_device(precision)
        self._state = AlgorithmState(self.algorithm)
        self._scheduled = self._state.optimizers() if config.lr_schedule != "constant" else []
        self.average = averager(config, network.parameters(), self._validation_loss)

        self.step = -self.algorithm.preparation_steps
        self.seconds = 0.0  # that the steps and evaluations have taken
        self.history: list[Row] = []
        self.best: Row = {}  # the selected row of the history
        self.best_weights: dict[str, Tensor] = {}
        self._best_predictions: Predictions | None = None
        self._unread: list[tuple[int, str, Tensor]] = []
        self._losses: dict[str, list[float]] = defaultdict(list)  # since the last evaluation
        self._batches: Iterator[Batch] | None = None

    def train(
        self,
        progress: Progress | None = None,
        checkpoints: Checkpointer | None = None,
        *,
        until: int | None = None,
        evaluates: bool = True,
    ) -> None:
        """Take the remaining steps, or those up to `until`."""
        algorithm = self.algorithm
        started = time.perf_counter() - self.seconds
        while self.step < (self.plan.last_step if until is None else until):
            batch = self.next_batch()  # x is (sources, batch_size, ...), and holds no target

            with self._step_settings(batch):
                if self.step < 0:
                    losses = algorithm.prepare(batch)
                elif self.step < self.plan.head_steps:
                    losses = self._update_head(batch)
                else:
                    losses = algorithm.update(batch)
            self._finish_step(losses)

            if evaluates and self._is_evaluation_due():
                self.evaluate()
                self._report_evaluation(progress)

            self.seconds = time.perf_counter() - started
            if progress:
                progress.advance()
            if checkpoints and checkpoints.is_due():
                checkpoints.save(self.state_dict(), self.precision, self.seconds, self.steps_done)

    @property
    def steps_done(self) -> int:
        """With those of a preparation, during which `step` is negative."""
        return self.algorithm.preparation_steps + self.step

    def advance(self) -> None:
        """Take one step and no evaluation, as a timing or a check needs."""
        self.train(until=self.step + 1, evaluates=False)

    def _move_to_device(self, precision: str | None) -> str:
        """Apply the device's policy: precision, compilation and memory layout.

        Returns the precision. The caller has set the threads and the seed, by `devices.borrowed`.
        """
        config, algorithm = self.plan.config, self.algorithm
        second_order, shape = algorithm.second_order, algorithm.network.input_shape
        precision = precision or devices.pick_precision(config, self.device, second_order, shape)
        devices.check_precision(precision, config, self.device, shape)
        for module in list(algorithm.modules()):
            if isinstance(module, Featurizer):
                module.set_precision(precision, config.compile and not second_order)
                module.trains_batch_norm = config.batch_norm == "train"
        to_device(algorithm, self.device).train()
        return precision

    def source_batches(self, *purpose: int | str, start: int = 0) -> Iterator[Batch]:
        config, rows = self.plan.config, self.plan.training_rows
        address, views = (self.plan.seed, *purpose), 1 + self.plan.algorithm.needs_second_view
        return batches(self.feed, rows, config.batch_size, config.augment, address, start, views)

    def seek(self, step: int) -> None:
        self.step, self._batches = step, None

    def next_batch(self) -> Batch:
        """Return this step's batch, which depends on the seed and the step's number alone."""
        if time.monotonic() > self.plan.deadline:
            raise OutOfTime
        if self._batches is None and self.step < 0:
            self._batches = self.source_batches("prepare", start=self.steps_done)
        elif self._batches is None or self.step == 0:
            self._batches = self.source_batches("train", start=self.step)
        return next(self._batches)

    @contextmanager
    def _step_settings(self, batch: Batch) -> Iterator[None]:
        """Set the step's learning rates, and measure its gradient if that was asked for."""
        config = self.plan.config
        self.algorithm.step = self.step
        # Fused attention has no second derivative.
        plain = self.algorithm.second_order and self.architecture.backbone not in BUILTIN_BACKBONES
        attention = sdpa_kernel(SDPBackend.MATH) if plain else nullcontext()
        measuring: AbstractContextManager[dict[str, Tensor]] = nullcontext({})
        if config.measure_gradient and evaluation.is_gradient_due(self.step, config.steps):
            measuring = evaluation.measuring_gradient(self.algorithm, batch)
        with attention, self._scheduled_rates(), measuring as ratios:
            yield
        for part, ratio in ratios.items():
            self._losses[f"gradient/{part}"].append(float(ratio))

    def _update_head(self, batch: Batch) -> Losses:
        """A step of ERM for the classifier alone, by whichever optimiser the method has for it."""
        algorithm, optimizers = self.algorithm, self._state.optimizers()
        with torch.no_grad():
            features = algorithm.features(batch)
        task = algorithm.task_loss(features, batch.y)
        algorithm.descend(task, *optimizers)
        return {"task": task}

    def _is_evaluation_due(self) -> bool:
        """A refit has nothing left to select, so it is evaluated only at its end."""
        is_regular = self.step % self.plan.config.eval_every == 0 and not self.plan.first_run
        return self.step > 0 and (is_regular or self.step == self.plan.last_step)

    def _finish_step(self, losses: Losses) -> None:
        """Count the step and log its losses. Waits for the device every READ_EVERY steps."""
        if not isinstance(losses, dict) or any(
            math.prod(np.shape(loss)) != 1 for loss in losses.values()
        ):
            raise DglibError("update() must return single numbers by name, as in {'task': loss}.")
        self.step += 1
        if self.average and self.step > 0:
            self.average.observe(self.step)
        for name, loss in losses.items():
            self._unread.append((self.step, name, torch.as_tensor(loss).detach()))
        if self.step % READ_EVERY == 0:
            self.read_losses()

    def _report_evaluation(self, progress: Progress | None) -> None:
        row, scale = self.history[-1], self.plan.metric.scale
        if self.plan.callback:
            self.plan.callback(self.plan.label or self.plan.name, dict(row))
        if progress:
            progress.describe(f"validation {scale.text(row[f'val_{scale.name}'])}")

    def _scheduled_rates(self) -> AbstractContextManager[None]:
        """Apply the learning-rate schedule. A preparation has a cycle of its own."""
        if not self._scheduled:
            return nullcontext()
        preparation, steps = self.algorithm.preparation_steps, self.plan.config.steps
        place = (self.steps_done, preparation) if self.step < 0 else (self.step, steps)
        return scaled_rates(self._scheduled, one_cycle(*place))

    def _measure_batch_norm(self, network: Network) -> None:
        config, rows = self.plan.config, self.plan.training_rows
        if config.batch_norm == "train" and batch_norms(network.featurizer):
            plain = batches(self.feed, rows, config.batch_size, False, (self.plan.seed, "norm"))
            count = math.ceil(evaluation.BATCH_NORM_EXAMPLES / (config.batch_size * len(rows)))
            evaluation.measure_batch_norm(network, islice(plain, count))

    def _validation_loss(self) -> float:
        self._measure_batch_norm(self.algorithm.network)
        return evaluation.validation_loss(self.algorithm.network, self.feed, self.sources)

    def read_losses(self) -> None:
        unread, self._unread = self._unread, []
        for step, name, loss in unread:
            if not math.isfinite(value := float(loss)):
                self._diverged(f"The {name} loss is {str(value).replace('nan', 'NaN')}", step)
            self._losses[f"loss/{name}"].append(value)

    def _diverged(self, what: str, step: int) -> None:
        preparation = self.algorithm.preparation_steps
        when = f"step {step}" if step > 0 else f"preparation step {step + preparation}"
        raise Diverged(f"{what} at {when}. Try an lr below {self.plan.hp.lr:g}.")

    def evaluate(self) -> None:
        """Add a row to the history, and keep the weights if source validation is the best yet."""
        self.read_losses()
        seed = int(stream(self.plan.seed, self.step).integers(2**32))
        with self.average.applied() if self.average else nullcontext():
            with devices.seeded(seed, self.device), self._scheduled_rates():
                network = self.algorithm.predictor(self.source_batches("predictor", self.step))
            self._measure_batch_norm(network)
            self._score(network)

    def _score(self, network: Network) -> None:
        predictions = evaluation.predict(network, self.feed, self.sources, self.targets)
        if not predictions.sources_are_finite:
            self._diverged("The network's outputs are NaN", self.step)
        row: Row = {"step": self.step} | predictions.history_row(self.plan.metric)
        row |= {name: sum(values) / len(values) for name, values in self._losses.items()}
        if self.plan.first_run:  # a refit has trained on the validation examples
            (held_out,) = (r for r in self.plan.first_run._history if r["step"] == self.step)
            row |= {key: score for key, score in held_out.items() if key.startswith("val")}
        self._losses.clear()
        self.history.append(row)
        if not self.best or self._merit(row) > self._merit(self.best):
            self.best, self.best_weights = row, saved_weights(network)
            self._best_predictions = predictions

    def _merit(self, row: Row) -> float:
        scale = self.plan.metric.scale
        value = row[f"val_{scale.name}"]
        return -math.inf if value is None else scale.sign * value

    def selected_network(self) -> Network:
        """The network with the selected weights. Training cannot go on after this."""
        network = self.algorithm.network
        network.load_state_dict(network.state_dict() | self.best_weights)
        return network

    def selected_predictions(self) -> Predictions:
        """They are not checkpointed, so a resumed run may have to compute them again."""
        splits = self.sources, self.targets
        return self._best_predictions or evaluation.predict(
            self.selected_network(), self.feed, *splits
        )

    def state_dict(self) -> dict[str, Any]:
        self.read_losses()
        return {
            "step": self.step,
            **self._state.save(),
            "average": self.average.state_dict() if self.average else None,
            "rng": self.algorithm.rng.bit_generator.state,
            "torch_rng": devices.random_states(self.device),
            "losses": dict(self._losses),
            "history": self.history,
            "best": self.best,
            "best_weights": self.best_weights,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state.load(state)
        if self.average:
            self.average.load_state_dict(state["average"])
        self.algorithm.rng.bit_generator.state = state["rng"]
        devices.set_random_states(state["torch_rng"], self.device)
        self.seek(state["step"])
        self.history, self.best = state["history"], state["best"]
        self.best_weights, self._best_predictions = state["best_weights"], None
        self._losses = defaultdict(list, state["losses"])


def _make_algorithm(plan: Plan, network: Network) -> Algorithm:
    head, rng = type(network.classifier), stream(plan.seed, "algorithm")
    algorithm = plan.algorithm(network, plan.hp, len(plan.training_rows), plan.config.steps, rng)
    if type(network.classifier) is not head:
        raise DglibError(
            f"{plan.algorithm.__name__}.setup replaces the classifier, but a finished run "
            "predicts with the kind that make_head gives. Override make_head instead."
        )
    algorithm._first_update = plan.head_steps
    return algorithm


def saved_weights(network: Network) -> dict[str, Tensor]:
    return {
        name: tensor.to("cpu", copy=True).contiguous()
        for name, tensor in network.state_dict().items()
        if ".loss_scale." not in name
    }


def one_cycle(step: int, steps: int) -> float:
    """The share of the peak rate: a straight rise, then half a cosine down."""
    done = min(1.0, (step + 0.5) / steps)
    if done < WARM_UP:
        height = done / WARM_UP
    else:
        height = (1 + math.cos(math.pi * (done - WARM_UP) / (1 - WARM_UP))) / 2
    return LOWEST + (1 - LOWEST) * height


@contextmanager
def scaled_rates(optimizers: Iterable[Optimizer], share: float) -> Iterator[None]:
    """The rates come back afterwards, so a checkpoint holds no trace of the schedule."""
    groups = {id(group): group for each in optimizers for group in each.param_groups}.values()
    peaks = [group["lr"] for group in groups]
    for group, peak in zip(groups, peaks, strict=True):
        group["lr"] = peak * share
    try:
        yield
    finally:
        for group, peak in zip(groups, peaks, strict=True):
            # An algorithm's own scheduler may have changed it meanwhile.
            group["lr"] = peak if group["lr"] == peak * share else group["lr"] / share
