"""Marginal transfer learning: classify from the example and from its domain's mean feature.

The mean embeds the marginal distribution P(x). So a prediction depends on the unlabelled
examples that come with it, and each domain is evaluated as a whole.

Blanchard, Deshmukh, Dogan, Lee and Scott, Domain generalization by marginal transfer learning,
JMLR 2021.
"""

import torch
from torch import Tensor, nn

from dglib.algorithms.erm import ERM


class MarginalHead(nn.Linear):
    """A classifier that also sees the mean feature of the domain: give it one domain's rows."""

    reads_whole_batch = True  # an export's description says so
    linear_in_blocks = True  # so an ensemble can merge several into one

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__(2 * width, outputs)

    def forward(self, input: Tensor) -> Tensor:
        marginal = input.mean(dim=-2, keepdim=True).expand_as(input)
        return super().forward(torch.cat([input, marginal], dim=-1))


class MTL(ERM):
    @classmethod
    def make_head(cls, width: int, outputs: int) -> nn.Module:
        return MarginalHead(width, outputs)
