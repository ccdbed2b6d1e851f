"""Features of a frozen backbone, computed once and cached."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from dglib.data.cache import cache_path, cached_array
from dglib.data.examples import Rows
from dglib.models import Featurizer, resnets, to_device
from dglib.models.pretrained import timm_featurizer, weights_digest
from dglib.training.devices import threads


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

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        featurizer, images = torch.no_grad()(self._fastest.__call__), torch.tensor(pixels)
        if self.device.type != "cpu":
            return (
                torch.cat([featurizer(x.to(self.device)) for x in images.split(64)]).cpu().numpy()
            )
        # Cores that each take their own images are faster than cores that share every layer.
        cores = torch.get_num_threads()
        with threads(1), ThreadPoolExecutor(cores, initializer=torch.init_num_threads) as pool:
            return torch.cat(list(pool.map(featurizer, images.split(4)))).numpy()

    def features(self, pixels: Rows) -> np.ndarray:
        made_from = getattr(pixels, "cache_key", pixels)  # an array is its own key
        weights = weights_digest(self.weights) if self.weights else self.pretrained
        backbone = self.name, weights, self.layers, self.precision
        path = cache_path("features", made_from, self.shape, *backbone)
        label = f"Caching {self.name} features"
        return cached_array(path, len(pixels), lambda rows: self(pixels[rows]), label)
