"""MLDG: a step that helps the meta-sources should also help the meta-target.

It minimises F(θ) + β·G(θ - α∇F(θ)), where F is the task loss on the meta-sources and G on the
meta-target. The first-order form treats ∇F as a constant inside G.

Li, Yang, Song and Hospedales, Learning to generalize: meta-learning for domain generalization,
AAAI 2018.
"""

import torch
from torch.func import functional_call

from dglib.algorithms.base import Algorithm, Batch, Losses
from dglib.episodes import Episodes
from dglib.hparams import LEARNING_RATES, Hparams, around, hparam


class MLDGHparams(Hparams):
    beta: float = hparam(1.0, search=around())
    inner_lr: float | None = hparam(0.05, paper=None, search=LEARNING_RATES)  # α; None is `lr`
    second_order: bool = hparam(True, paper=False)


class MLDG(Algorithm):
    Hparams = MLDGHparams
    hp: MLDGHparams
    min_sources = 2

    def setup(self) -> None:
        self.episodes = Episodes(self.n_sources, [self.n_sources - 1])
        self.second_order = self.hp.second_order

    def update(self, batch: Batch) -> Losses:
        target, sources = self.episodes.draw(self.rng)
        alpha = self.hp.rate(self.hp.inner_lr)
        theta = dict(self.network.named_parameters())

        train = batch.pick(sources)
        f = self.task_loss(self.features(train), train.y)
        grad_f = torch.autograd.grad(
            f, list(theta.values()), create_graph=self.second_order, materialize_grads=True
        )
        adapted = {k: w - alpha * g for (k, w), g in zip(theta.items(), grad_f, strict=True)}
        logits = functional_call(self.network, adapted, batch.x[target])
        g = self.network.loss(logits, batch.y[target]).mean()

        for weight, gradient in zip(theta.values(), grad_f, strict=True):
            weight.grad = torch.empty_like(weight).copy_(gradient.detach())  # ∇F
        (self.hp.beta * g).backward()  # + β∇G
        self.optimizer.step()
        return {"task": f, "meta": g}
