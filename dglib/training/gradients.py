"""How much a method adds to the task's gradient, which shows whether it was at work."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.nn.utils import get_total_norm

from dglib.algorithms import Algorithm
from dglib.data.batches import Batch
from dglib.models.featurizer import trainable

MEASUREMENTS = 10  # in a run


def is_due(step: int, steps: int) -> bool:
    """True in the middle of each tenth of the run."""
    every = max(1, steps // MEASUREMENTS)
    return step >= 0 and step % every == every // 2


@contextmanager
def measuring(algorithm: Algorithm, batch: Batch) -> Iterator[dict[str, Tensor]]:
    """Wrap one update. Afterwards the dict holds |g - g_task| / |g_task| for each network part.

    g is the gradient that the update left in the weights, and g_task is ERM's on the same batch.
    """
    network = algorithm.network
    weights = trainable(network)
    with torch.random.fork_rng(devices=[]):
        loss = algorithm.task_loss(algorithm.features(batch), batch.y)
    gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
    task = dict(zip(weights, gradients, strict=True))
    ratios: dict[str, Tensor] = {}
    yield ratios
    used = {name: weight.grad for name, weight in weights.items() if weight.grad is not None}
    for part in "featurizer", "classifier":
        if names := [name for name in used if name.startswith(part)]:
            added = get_total_norm([used[name] - task[name] for name in names])
            ratios[part] = added / get_total_norm([task[name] for name in names]).clamp(min=1e-12)
