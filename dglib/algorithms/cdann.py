"""C-DANN: make the features of each class alike across sources, not only the features overall.

In DomainBed's form, the discriminator sees the features plus a learnt vector for the class, and
the classes count equally. In the original form, one discriminator per class sees that class alone,
and one more sees every example, weighted so that the classes count equally in each source.

Li et al., Deep domain generalization via conditional invariant adversarial networks, ECCV 2018.
"""

from torch import Tensor, nn

from dglib.algorithms.base import cross_entropy
from dglib.algorithms.dann import DANN


class CDANN(DANN):
    needs_classes = True

    def setup(self) -> None:
        super().setup()
        if self.hp.form == "domainbed":
            self.class_vectors = nn.Embedding(self.network.outputs, self.network.featurizer.width)
            self.critic_optimizer.add_param_group({"params": self.class_vectors.parameters()})

    def critic_input(self, z: Tensor, y: Tensor) -> Tensor:
        return z + self.class_vectors(y)

    def pooled(self, losses: Tensor, y: Tensor) -> Tensor:
        of_its_class = (y[..., None] == y.flatten()).sum(-1)
        return (losses / of_its_class).sum() / self.network.outputs

    def outputs(self) -> int:
        heads = self.network.outputs + 1 if self.hp.form == "original" else 1
        return heads * self.n_sources

    def domain_loss(self, guesses: Tensor, source: Tensor, y: Tensor) -> Tensor:
        heads = guesses.unflatten(-1, (-1, self.n_sources))  # (sources, n, classes + 1, sources)
        of_class = heads.take_along_dim(y[..., None, None], dim=2).squeeze(2)
        conditional = cross_entropy(of_class, source).mean()
        weights = 1 / (y[:, :, None] == y[:, None, :]).sum(2).to(guesses.dtype)
        weights = weights / weights.sum(1, keepdim=True)
        prior_normalised = (weights * cross_entropy(heads[:, :, -1], source)).sum(1).mean()
        return conditional + prior_normalised
