"""MMD: match the sources' feature distributions, by the squared maximum mean discrepancy.

The kernel is a mixture of Gaussians, whose widths follow the spread of the batch.

Li, Pan, Wang and Kot, Domain generalization with adversarial feature learning, CVPR 2018.
"""

import torch
from torch import Tensor

from dglib.algorithms.penalty import FeaturePenalty

BANDWIDTHS = (0.25, 1.0, 4.0)  # times the mean squared distance in the batch


class MMD(FeaturePenalty):
    @staticmethod
    def distance(z: Tensor) -> Tensor:
        sources, n, _ = z.shape
        flat = z.flatten(0, 1)
        norms = flat.square().sum(1)
        squared = norms[:, None] + norms - 2 * flat @ flat.T
        squared = squared / squared.mean().clamp(min=1e-12)
        kernel = torch.stack([torch.exp(squared / -width) for width in BANDWIDTHS]).mean(0)
        sums = kernel.view(sources, n, sources, n).sum((1, 3))
        own = sums.diagonal().sum()
        within = (own - sources * n) / (sources * n * (n - 1))  # unbiased: without k(z, z) = 1
        between = (sums.sum() - own) / (sources * (sources - 1) * n * n)
        return 2 * (within - between)
