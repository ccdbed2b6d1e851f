"""AND-mask: move a weight only where the sources' gradients agree in sign.

Parascandolo, Neitz, Orvieto, Gresele and Schölkopf, Learning explanations that are hard to vary,
ICLR 2021.
"""

import torch

from dglib.algorithms.base import Algorithm, Batch, Losses
from dglib.hparams import Hparams, hparam, uniform


class ANDMaskHparams(Hparams):
    agreement: float = hparam(1.0, search=uniform(0.5, 1), below=1.001)  # τ; 1 is all sources


class ANDMask(Algorithm):
    Hparams = ANDMaskHparams
    hp: ANDMaskHparams
    min_sources = 2

    def update(self, batch: Batch) -> Losses:
        weights = [weight for weight in self.network.parameters() if weight.requires_grad]
        risks, gradients = [], []
        for x, y in zip(batch.x, batch.y, strict=True):
            risks.append(self.task_loss(self.network.featurizer(x), y))
            gradients.append(torch.autograd.grad(risks[-1], weights, materialize_grads=True))
        for weight, by_source in zip(weights, zip(*gradients, strict=True), strict=True):
            stacked = torch.stack(by_source)
            mask = (stacked.sign().mean(0).abs() >= self.hp.agreement).to(weight.dtype)
            rescaled = mask * stacked.mean(0) / (mask.mean() + 1e-10)  # a layer keeps its pace
            weight.grad = torch.empty_like(weight).copy_(rescaled)
        self.optimizer.step()
        return {"task": torch.stack(risks).mean()}
