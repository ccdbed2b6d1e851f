"""Batch norm that trains: a training pass uses its batch's statistics, and stores none.

The stored statistics, which predictions use, are measured from the sources whenever a network is
scored. So they fit the weights that are scored, whether averaged or adapted, and no inner loop
leaves a trace in them.
"""

from collections.abc import Iterable

from dglib.data.batches import Batch
from dglib.models import Network
from dglib.models.featurizer import batch_norms
from dglib.training.evaluation import evaluating

EXAMPLES = 480  # that the statistics are measured on


def measure_statistics(network: Network, batches: Iterable[Batch]) -> None:
    featurizer = network.featurizer
    layers = [layer for layer in batch_norms(featurizer) if layer not in featurizer.frozen_norms]
    for layer in layers:
        layer.reset_running_stats()
    with evaluating(network):
        for count, batch in enumerate(batches, 1):
            for layer in layers:
                layer.train()
                layer.momentum = 1 / count
            featurizer(batch.x.flatten(0, 1))
