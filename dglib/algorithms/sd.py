"""Spectral decoupling: penalise large outputs, so that an easy feature cannot starve the others.

Pezeshki et al., Gradient starvation: a learning proclivity in neural networks, NeurIPS 2021.
"""

from dglib.algorithms.base import Algorithm, Batch, Losses
from dglib.hparams import Hparams, hparam, log_uniform


class SDHparams(Hparams):
    weight: float = hparam(0.1, search=log_uniform(-5, -1))


class SD(Algorithm):
    Hparams = SDHparams
    hp: SDHparams
    needs_classes = True  # it would only shrink a regression's predictions

    def update(self, batch: Batch) -> Losses:
        logits = self.network.classifier(self.features(batch))
        task, penalty = self.network.loss(logits, batch.y).mean(), logits.square().mean()
        self.descend(task + self.hp.weight * penalty)
        return {"task": task, "penalty": penalty}
