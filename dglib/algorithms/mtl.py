"""Marginal transfer learning: classify from the example and from its domain's mean feature.

The mean embeds the marginal distribution P(x). So a prediction depends on the unlabelled
examples that come with it, and each domain is evaluated as a whole.

Blanchard, Deshmukh, Dogan, Lee and Scott, Domain generalization by marginal transfer learning,
JMLR 2021.
"""

from dglib.algorithms.erm import ERM


class MTL(ERM):
    head = "marginal"
