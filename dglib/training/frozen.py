"""Features of a frozen backbone, computed once and cached."""

from functools import cache

import numpy as np
import torch

from dglib.data.cache import cache_path, cached_array
from dglib.data.examples import Rows
from dglib.models import Featurizer, to_device
from dglib.models.pretrained import timm_featurizer


class FrozenBackbone:
    """Pixels to features, in fp32. The backbone is not loaded until it is needed."""

    def __init__(
        self, name: str, pretrained: bool, shape: tuple[int, ...], device: torch.device
    ) -> None:
        self.name, self.pretrained, self.shape, self.device = name, pretrained, shape, device
        self.featurizer = cache(self._load)

    def _load(self) -> Featurizer:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # without weights, the same in every process
            featurizer = timm_featurizer(self.name, self.shape, self.pretrained)
        return to_device(featurizer.eval(), self.device)

    @torch.no_grad()
    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        parts = torch.tensor(pixels).split(4 if self.device.type == "cpu" else 64)
        return torch.cat([self.featurizer()(x.to(self.device)) for x in parts]).cpu().numpy()

    def features(self, pixels: Rows) -> np.ndarray:
        made_from = getattr(pixels, "cache_key", pixels)  # an array is its own key
        path = cache_path("features", made_from, self.shape, self.name, self.pretrained)
        label = f"Caching {self.name} features"
        return cached_array(path, len(pixels), lambda rows: self(pixels[rows]), label)
