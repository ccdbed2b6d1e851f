"""Scoring a network. This is the only code in training that reads the target's examples."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import combinations
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from dglib import discrepancy
from dglib.data.batches import Feed
from dglib.data.domains import Splits
from dglib.models import Network
from dglib.models.network import reads_whole_batch
from dglib.seeding import stream
from dglib.training.inputs import evenly_spaced
from dglib.training.scores import Predicted, Predictions

MEASURED_ROWS = 1000  # at most, per domain, for the held-out discrepancy
LOSS_ROWS = 500  # at most, per source, for the validation loss that SWAD watches


@contextmanager
def evaluating(network: Network) -> Iterator[None]:
    was_training = network.training
    network.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        network.train(was_training)


def embed(network: Network, feed: Feed, rows: np.ndarray) -> Tensor:
    """The features of some rows, on the device. Call it while `evaluating`."""
    if not reads_whole_batch(network.featurizer):
        return _embed_in_order(network, feed, rows)
    # Rows are often sorted by class, and a batch of one class would give the label away.
    order = np.argsort(rows)[stream("evaluation").permutation(len(rows))]
    return _embed_in_order(network, feed, rows[order])[np.argsort(order)]


def _embed_in_order(network: Network, feed: Feed, rows: np.ndarray) -> Tensor:
    size = 512 if not feed.large else 16 if feed.device.type == "cpu" else 128
    parts = (rows[start : start + size] for start in range(0, len(rows), size))
    # One block, filled in place: small results kept between large buffers fragment the heap.
    features = torch.empty(len(rows), network.featurizer.width, device=feed.device)
    for block, (x, _) in zip(features.split(size), feed(parts), strict=True):
        block.copy_(network.featurizer(x))
    return features


def sample(network: Network, feed: Feed, rows: np.ndarray) -> discrepancy.Sample:
    with evaluating(network):
        return embed(network, feed, rows), feed.labels(rows)


def validation_loss(network: Network, feed: Feed, sources: Splits) -> float:
    """The mean over the sources of the loss on a fixed sample of validation rows."""
    parts = [evenly_spaced(rows, LOSS_ROWS) for _, rows in sources.values() if len(rows)]
    samples = [sample(network, feed, rows) for rows in parts]
    with evaluating(network):
        return fmean(network.loss(network.classifier(z).cpu(), y).mean().item() for z, y in samples)


def predict(network: Network, feed: Feed, sources: Splits, targets: Splits) -> Predictions:
    def predicted(rows: np.ndarray) -> Predicted:
        outputs = network.classifier(embed(network, feed, rows))
        return Predicted(network.predictions(outputs.cpu().double()).numpy(), feed.y[rows])

    with evaluating(network):
        return Predictions(
            network.task,
            {name: predicted(rows) for name, (_, rows) in sources.items() if len(rows)},
            {name: predicted(np.concatenate(parts)) for name, parts in targets.items()},
            {name: len(rows) for name, (rows, _) in targets.items()},
        )


def discrepancies(
    network: Network, feed: Feed, sources: Splits, targets: Splits, seed: int
) -> dict[str, float]:
    """Mean held-out discrepancy among sources, from target to sources, and its floor."""
    rng = stream(seed, "measure")
    most = min(MEASURED_ROWS, *(len(rows) for _, rows in sources.values()))

    def some_of(rows: np.ndarray) -> discrepancy.Sample:
        return sample(network, feed, rng.permutation(rows)[:most])  # the measure grows with n

    seen = [some_of(rows) for _, rows in sources.values()]
    found = {
        "sources": [discrepancy.measure(a, b, rng) for a, b in combinations(seen, 2)],
        "floor": [discrepancy.floor(a, rng) for a in seen],
    }
    unseen = [some_of(np.concatenate(parts)) for parts in targets.values()]
    found["target"] = [discrepancy.measure(a, b, rng) for a in unseen for b in seen]
    return {key: fmean(values) for key, values in found.items() if values}
