"""A run in progress, and the one step that every algorithm and device goes through."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from dglib.algorithms import head_name
from dglib.data.batches import Batch, Feed, batches
from dglib.data.examples import Rows
from dglib.errors import DglibError, Diverged
from dglib.models import Architecture, Featurizer, Network, resnets, to_device
from dglib.models.featurizer import batch_norms
from dglib.models.pretrained import is_timm
from dglib.models.small import OWN_BACKBONES
from dglib.seeding import stream
from dglib.training import batch_norm, devices, evaluation, gradients, schedule
from dglib.training.averaging import averager
from dglib.training.inputs import class_weights, scale_inputs
from dglib.training.plan import Plan
from dglib.training.reversal import hide_columns
from dglib.training.scores import Predictions, Row
from dglib.training.state import AlgorithmState

READ_EVERY = 50  # steps between reads of the losses: a read makes the host wait for the device


def saved_weights(network: Network) -> dict[str, Tensor]:
    return {
        name: tensor.to("cpu", copy=True).contiguous()
        for name, tensor in network.state_dict().items()
        if ".loss_scale." not in name
    }


class Trainer:
    """Steps are numbered up to `config.steps`; an algorithm's preparation ends at step 0."""

    def __init__(
        self, plan: Plan, x: Rows, device: torch.device, precision: str | None = None
    ) -> None:
        """`precision` is that of a checkpoint, which keeps it on any device."""
        config, data = plan.config, plan.data
        self.plan, self.device = plan, device
        self.feed = Feed(x, data.y, device, plan.label_scaling)
        self.sources, self.targets = plan.splits()
        self.architecture = Architecture(
            "mlp" if config.freeze else config.backbone,
            tuple(x.shape[1:]),
            len(data.classes),
            config.width,
            config.dropout,
            head_name(plan.algorithm),
            task=data.task,
            label_scaling=plan.label_scaling,
        )
        shaping = plan.algorithm.make_head, plan.algorithm.extend_featurizer
        network = self.architecture.build(config.pretrained, *shaping, config.weights)
        if config.frozen_stages:
            network.featurizer.freeze_stages(config.frozen_stages, network.input_shape)
        if is_timm(self.architecture.backbone):
            resnets.fold_batch_norms(network.featurizer.body)
        scale_inputs(network.featurizer, self.architecture.backbone, x, plan)
        self.dropped = hide_columns(network.featurizer, plan, x)
        if config.class_weights == "balanced":
            network.class_weights = torch.tensor(
                class_weights(data.y, plan.training_rows, network.outputs)
            ).float()
        network.label_smoothing = config.label_smoothing
        rng, head = stream(plan.seed, "algorithm"), type(network.classifier)
        self.algorithm = plan.algorithm(
            network, plan.hp, len(plan.training_rows), config.steps, rng
        )
        if type(network.classifier) is not head:
            raise DglibError(
                f"{plan.algorithm.__name__}.setup replaces the classifier, but a finished run "
                "predicts with the kind that make_head gives. Override make_head instead."
            )
        second_order = self.algorithm.second_order
        shape = network.input_shape
        self.precision = precision or devices.pick_precision(config, device, second_order, shape)
        devices.check_precision(self.precision, config, device, shape)
        for module in list(self.algorithm.modules()):
            if isinstance(module, Featurizer):
                module.set_precision(self.precision, config.compile and not second_order)
                module.trains_batch_norm = config.batch_norm == "train"
        to_device(self.algorithm, device).train()
        # Fused attention has no second derivative.
        self._math_attention = second_order and self.architecture.backbone not in OWN_BACKBONES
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

    def source_batches(self, *purpose: int | str, start: int = 0) -> Iterator[Batch]:
        config, rows = self.plan.config, self.plan.training_rows
        address, views = (self.plan.seed, *purpose), 1 + self.plan.algorithm.needs_second_view
        return batches(self.feed, rows, config.batch_size, config.augment, address, start, views)

    def seek(self, step: int) -> None:
        self.step, self._batches = step, None

    def advance(self) -> None:
        """One step. The host does not wait for the device here, but for every READ_EVERY."""
        preparing = self.step < 0
        if self._batches is None or self.step == 0:
            start = self.step + self.algorithm.preparation_steps if preparing else self.step
            self._batches = self.source_batches("prepare" if preparing else "train", start=start)
        self.algorithm.step = self.step
        take = self.algorithm.prepare if preparing else self.algorithm.update
        attention = sdpa_kernel(SDPBackend.MATH) if self._math_attention else nullcontext()
        batch = next(self._batches)
        with attention, self._rates(), self._measuring(batch) as ratios:
            losses = take(batch)
        if not isinstance(losses, dict) or any(
            math.prod(np.shape(v)) != 1 for v in losses.values()
        ):
            raise DglibError("update() must return single numbers by name, as in {'task': loss}.")
        self.step += 1
        if self.average and not preparing:
            self.average.observe(self.step)
        self._unread += [(self.step, k, torch.as_tensor(v).detach()) for k, v in losses.items()]
        for part, ratio in ratios.items():
            self._losses[f"gradient/{part}"].append(float(ratio))
        if self.step % READ_EVERY == 0:
            self.read_losses()

    def _measuring(self, batch: Batch) -> AbstractContextManager[dict[str, Tensor]]:
        config = self.plan.config
        if config.measure_gradient and gradients.is_due(self.step, config.steps):
            return gradients.measuring(self.algorithm, batch)
        return nullcontext({})

    def _rates(self) -> AbstractContextManager[None]:
        """An algorithm's preparation has a cycle of its own."""
        if not self._scheduled:
            return nullcontext()
        preparation, steps = self.algorithm.preparation_steps, self.plan.config.steps
        place = (self.step + preparation, preparation) if self.step < 0 else (self.step, steps)
        return schedule.scaled_rates(self._scheduled, schedule.one_cycle(*place))

    def _measure_batch_norm(self, network: Network) -> None:
        config, rows = self.plan.config, self.plan.training_rows
        if config.batch_norm == "train" and batch_norms(network.featurizer):
            plain = batches(self.feed, rows, config.batch_size, False, (self.plan.seed, "norm"))
            count = math.ceil(batch_norm.EXAMPLES / (config.batch_size * len(rows)))
            batch_norm.measure_statistics(network, islice(plain, count))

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
            with devices.seeded(seed, self.device), self._rates():
                network = self.algorithm.predictor(self.source_batches("predictor", self.step))
            self._measure_batch_norm(network)
            self._score(network)

    def _score(self, network: Network) -> None:
        predictions = evaluation.predict(network, self.feed, self.sources, self.targets)
        if not predictions.sources_are_finite:
            self._diverged("The network's outputs are NaN", self.step)
        row: Row = {"step": self.step} | predictions.history_row(self.plan.metric)
        row |= {name: sum(values) / len(values) for name, values in self._losses.items()}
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
