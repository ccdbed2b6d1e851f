"""Domain mixup: train on blends of two examples from different sources, and of their labels.

Wang, Li and Kot, Heterogeneous domain generalization via domain mixup, ICASSP 2020.
"""

from dglib.algorithms.base import Algorithm, Batch, Losses
from dglib.hparams import Hparams, around, hparam


class MixupHparams(Hparams):
    alpha: float = hparam(0.2, search=around(), least=1e-6)


class Mixup(Algorithm):
    Hparams = MixupHparams
    hp: MixupHparams
    min_sources = 2

    def update(self, batch: Batch) -> Losses:
        share = float(self.rng.beta(self.hp.alpha, self.hp.alpha))
        offset = int(self.rng.integers(1, self.n_sources))  # so no source meets itself
        other = Batch(batch.x.roll(offset, 0), batch.y.roll(offset, 0))
        z = self.features(Batch(share * batch.x + (1 - share) * other.x, batch.y))
        task = share * self.task_loss(z, batch.y) + (1 - share) * self.task_loss(z, other.y)
        self.descend(task)
        return {"task": task}
