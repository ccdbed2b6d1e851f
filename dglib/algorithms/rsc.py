"""Representation self-challenging: mute the features that the true class leans on the most.

The network then has to find other evidence. Only those examples whose confidence falls the
furthest are muted.

Huang, Wang, Xing and Huang, Self-challenging improves cross-domain generalization, ECCV 2020.
"""

import torch
from torch import Tensor

from dglib.algorithms.base import Algorithm, Batch, Losses
from dglib.hparams import Hparams, hparam, uniform


class RSCHparams(Hparams):
    drop_features: float = hparam(1 / 3, search=uniform(0, 0.5), below=1)
    drop_examples: float = hparam(1 / 3, search=uniform(0, 0.5), below=1)


class RSC(Algorithm):
    Hparams = RSCHparams
    hp: RSCHparams
    needs_classes = True

    def update(self, batch: Batch) -> Losses:
        z, y = self.features(batch).flatten(0, 1), batch.y.flatten()
        task = self.task_loss(z * self.mask(z.detach(), y[:, None]), y)
        self.descend(task)
        return {"task": task}

    def mask(self, z: Tensor, y: Tensor) -> Tensor:
        logits = self.network.classifier(z.requires_grad_())
        (gradient,) = torch.autograd.grad(logits.gather(1, y).sum(), z)
        with torch.no_grad():
            muted = gradient.topk(round(self.hp.drop_features * z.shape[1]), sorted=False).indices
            mask = torch.ones_like(z).scatter_(1, muted, 0)
            challenged = self.network.classifier(z * mask)
            fall = (logits.softmax(1) - challenged.softmax(1)).gather(1, y)[:, 0]
            spared = fall.argsort(descending=True)[round(self.hp.drop_examples * len(z)) :]
            return mask.index_fill_(0, spared, 1)
