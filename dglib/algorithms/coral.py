"""Deep CORAL: match the sources' feature covariances, by |C_i - C_j|² / 4d².

Sun and Saenko, Deep CORAL: correlation alignment for deep domain adaptation, ECCV 2016.
"""

from torch import Tensor

from dglib.algorithms.penalty import FeaturePenalty


class CORAL(FeaturePenalty):
    @staticmethod
    def distance(z: Tensor) -> Tensor:
        sources, n, width = z.shape
        centred = z - z.mean(1, keepdim=True)
        covariance = centred.mT @ centred / (n - 1)
        # The mean squared gap over pairs is twice the sample variance over the sources.
        spread = (covariance - covariance.mean(0)).square().sum() / (sources - 1)
        return 2 * spread / (4 * width**2)
