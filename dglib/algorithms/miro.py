"""MIRO: while fine-tuning, stay informative about what the pretrained network saw.

Each stage's feature map is the mean of a Gaussian over the pretrained network's, with a learnt
variance for each channel. The penalty is the negative log-likelihood.

Cha, Lee, Park and Chun, Domain generalization by mutual-information regularization with
pre-trained models, ECCV 2022.
"""

import math

import torch
from torch import nn

from dglib.algorithms.base import Algorithm, Batch, Losses
from dglib.errors import DglibError
from dglib.hparams import Hparams, hparam, one_of

FIRST_VARIANCE, LEAST_VARIANCE = 0.1, 1e-5


class MIROHparams(Hparams):
    weight: float = hparam(0.1, search=one_of(1.0, 0.1, 0.01, 0.001))
    variance_lr_factor: float = hparam(10.0)


class MIRO(Algorithm):
    Hparams = MIROHparams
    hp: MIROHparams
    needs_feature_maps = needs_pretraining = True

    def setup(self) -> None:
        self.pretrained = self.network.featurizer.reference()
        if not (maps := self.pretrained.maps(torch.zeros(1, *self.network.input_shape))):
            raise DglibError("miro needs a backbone whose parts give feature maps.")
        shapes = [(each.shape[1], 1, 1) if each.ndim == 4 else each.shape[-1:] for each in maps]
        start = math.log(math.expm1(FIRST_VARIANCE - LEAST_VARIANCE))
        self.raw_variances = nn.ParameterList(torch.full(shape, start) for shape in shapes)
        faster = self.hp.lr * self.hp.variance_lr_factor
        self.optimizer.add_param_group({"params": self.raw_variances.parameters(), "lr": faster})

    def update(self, batch: Batch) -> Losses:
        x = batch.x.flatten(0, 1)
        z, maps = self.network.featurizer.with_maps(x)
        task, penalty = self.task_loss(z, batch.y.flatten()), z.new_zeros(())
        for now, before, raw in zip(maps, self.pretrained.maps(x), self.raw_variances, strict=True):
            variance = nn.functional.softplus(raw) + LEAST_VARIANCE
            penalty = penalty + ((now - before).square() / variance + variance.log()).mean() / 2
        self.descend(task + self.hp.weight * penalty)
        return {"task": task, "penalty": penalty}

    @classmethod
    def cost(cls, hp: MIROHparams, n_sources: int) -> float:
        return 4 / 3  # the reference has no backward pass
