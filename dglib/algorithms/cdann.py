"""C-DANN: make the features of each class alike across sources, not only the features overall.

One discriminator per class sees that class alone. One more sees every example, weighted so
that the classes count equally in each source. They share a hidden layer.

Li et al., Deep domain generalization via conditional invariant adversarial networks, ECCV 2018.
"""

from torch import Tensor

from dglib.algorithms.base import cross_entropy
from dglib.algorithms.dann import DANN


class CDANN(DANN):
    def outputs(self) -> int:
        return (self.network.outputs + 1) * self.n_sources

    def domain_loss(self, guesses: Tensor, source: Tensor, y: Tensor) -> Tensor:
        heads = guesses.unflatten(-1, (-1, self.n_sources))  # (sources, n, classes + 1, sources)
        of_class = heads.take_along_dim(y[..., None, None], dim=2).squeeze(2)
        conditional = cross_entropy(of_class, source).mean()
        weights = 1 / (y[:, :, None] == y[:, None, :]).sum(2).to(guesses.dtype)
        weights = weights / weights.sum(1, keepdim=True)
        prior_normalised = (weights * cross_entropy(heads[:, :, -1], source)).sum(1).mean()
        return conditional + prior_normalised
