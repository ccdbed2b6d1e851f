"""What CORAL and MMD share: the task loss, plus a distance between the sources' features."""

from torch import Tensor

from dglib.algorithms.base import Algorithm, Batch, Losses
from dglib.algorithms.forms import TwoForms
from dglib.hparams import around, hparam


class PenaltyHparams(TwoForms):
    weight: float = hparam(1.0, search=around())


class FeaturePenalty(Algorithm):
    Hparams = PenaltyHparams
    hp: PenaltyHparams
    min_sources = 2

    @staticmethod
    def distance(z: Tensor) -> Tensor:
        """The mean over pairs of sources, from features of shape (sources, n, width)."""
        raise NotImplementedError

    @staticmethod
    def original_distance(z: Tensor) -> Tensor:
        raise NotImplementedError

    def update(self, batch: Batch) -> Losses:
        z = self.features(batch)
        task = self.task_loss(z, batch.y)
        distance = self.distance(z) if self.hp.form == "domainbed" else self.original_distance(z)
        self.descend(task + self.hp.weight * distance)
        return {"task": task, "distance": distance}
