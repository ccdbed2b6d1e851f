"""Features of a frozen backbone, computed once and cached."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from dglib.data.cache import cache_path, cached_array
from dglib.data.examples import Rows
from dglib.models import Featurizer, resnets, to_device
from dglib.models.pretrained import timm_featurizer
from dglib.models.weights import weights_digest


@dataclass
class FrozenBackbone:
    """Pixels to features. The backbone is not loaded until it is needed."""

    name: str
    pretrained: bool
    shape: tuple[int, ...]
    device: torch.device
    layers: str = "last"
    precision: str = "fp32"
    weights: str = ""

    def featurizer(self, fused: bool = False) -> Featurizer:
        """A fused one is faster on a CPU, and cannot be exported."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # without weights, the same in every process
            featurizer = timm_featurizer(self.name, self.shape, self.pretrained, file=self.weights)
        featurizer.eval()
        if fused:
            resnets.fuse(featurizer.body, self.precision)
        if self.layers == "middle":
            resnets.read_middle_layers(featurizer)
        featurizer.set_precision(self.precision, compiled=False)
        return to_device(featurizer.eval(), self.device)

    @cached_property
    def _fastest(self) -> Featurizer:
        return self.featurizer(fused=self.device.type == "cpu")

    @torch.no_grad()
    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        parts = torch.tensor(pixels).split(4 if self.device.type == "cpu" else 64)
        return torch.cat([self._fastest(x.to(self.device)) for x in parts]).cpu().numpy()

    def features(self, pixels: Rows) -> np.ndarray:
        made_from = getattr(pixels, "cache_key", pixels)  # an array is its own key
        weights = weights_digest(self.weights) if self.weights else self.pretrained
        backbone = self.name, weights, self.layers, self.precision
        path = cache_path("features", made_from, self.shape, *backbone)
        label = f"Caching {self.name} features"
        return cached_array(path, len(pixels), lambda rows: self(pixels[rows]), label)
