"""Group DRO: minimise the worst source's loss, through weights q that rise with each loss.

Sagawa, Koh, Hashimoto and Liang, Distributionally robust neural networks for group shifts,
ICLR 2020.
"""

import torch
from torch import Tensor

from dglib.algorithms.base import Algorithm, Batch, Losses
from dglib.hparams import Hparams, around, hparam


class GroupDROHparams(Hparams):
    eta: float = hparam(0.01, search=around())


class GroupDRO(Algorithm):
    Hparams = GroupDROHparams
    hp: GroupDROHparams
    log_q: Tensor

    def setup(self) -> None:
        self.register_buffer("log_q", torch.zeros(self.n_sources))

    def update(self, batch: Batch) -> Losses:
        losses = self.network.loss(self.network.classifier(self.features(batch)), batch.y).mean(1)
        self.log_q += self.hp.eta * losses.detach()  # q ← q·exp(η·loss)
        robust = self.log_q.softmax(0) @ losses
        self.descend(robust)
        return {"task": losses.mean(), "robust": robust}
