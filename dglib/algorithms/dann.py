"""DANN: a discriminator guesses the source from the features, and the featurizer defeats it.

The discriminator's gradient reaches the featurizer reversed, with a weight that rises from 0.

Ganin et al., Domain-adversarial training of neural networks, JMLR 2016.
"""

import math

import torch
from torch import Tensor, nn

from dglib.algorithms.base import Algorithm, Batch, Losses, cross_entropy
from dglib.hparams import LEARNING_RATES, Hparams, around, hparam, one_of


class DANNHparams(Hparams):
    weight: float = hparam(1.0, search=around())
    critic_lr: float | None = hparam(None, search=LEARNING_RATES)  # None is `lr`
    critic_width: int = hparam(128, paper=256, least=1)
    adam_beta1: float = hparam(0.5, search=one_of(0.0, 0.5), below=1)


def reversed_gradient(z: Tensor, weight: float) -> Tensor:
    """The value of z, with -weight times its gradient."""
    return z.detach() - weight * (z - z.detach())


class DANN(Algorithm):
    Hparams = DANNHparams
    hp: DANNHparams
    min_sources = 2

    def setup(self) -> None:
        hidden = self.hp.critic_width
        self.discriminator = nn.Sequential(
            nn.Linear(self.network.featurizer.width, hidden),
            nn.ReLU(),
            nn.Linear(hidden, self.outputs()),
        )
        lr = self.hp.rate(self.hp.critic_lr)
        self.critic_optimizer = self.adam(self.discriminator.parameters(), lr=lr)

    def update(self, batch: Batch) -> Losses:
        z = self.features(batch)
        rise = 2 / (1 + math.exp(-10 * self.step / self.steps)) - 1
        guesses = self.discriminator(reversed_gradient(z, self.hp.weight * rise))
        source = torch.arange(self.n_sources, device=z.device)[:, None].expand_as(batch.y)
        task, domain = self.task_loss(z, batch.y), self.domain_loss(guesses, source, batch.y)
        self.descend(task + domain, self.optimizer, self.critic_optimizer)
        return {"task": task, "domain": domain}

    def outputs(self) -> int:
        return self.n_sources

    def domain_loss(self, guesses: Tensor, source: Tensor, y: Tensor) -> Tensor:
        return cross_entropy(guesses, source).mean()
