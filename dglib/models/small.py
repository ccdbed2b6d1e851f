"""The backbones that are trained from scratch."""

import math

from torch import nn

from dglib.errors import DglibError
from dglib.models.featurizer import Featurizer


def mlp(shape: tuple[int, ...], width: int, dropout: float) -> Featurizer:
    """Two hidden layers. On digits at width 128 it is MetaReg's 784-128-128-10."""
    body = nn.Sequential(
        nn.Flatten(),
        nn.Linear(math.prod(shape), width),
        nn.ReLU(),
        nn.Linear(width, width),
        nn.ReLU(),
    )
    return Featurizer(body, width, "2", shape if len(shape) == 1 else (1,), dropout)


def convnet(shape: tuple[int, ...], width: int, dropout: float) -> Featurizer:
    """Four convolutions with group norm, then a global average."""
    if len(shape) != 3 or shape[0] > min(shape[1:]):
        raise DglibError(f"convnet needs (channels, height, width) images, not the shape {shape}.")
    stages = [(shape[0], 32, 1), (32, 64, 2), (64, 64, 2), (64, width, 1)]
    blocks = [
        nn.Sequential(nn.Conv2d(i, o, 3, stride, 1), nn.GroupNorm(math.gcd(8, o), o), nn.ReLU())
        for i, o, stride in stages
    ]
    body = nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return Featurizer(body, width, "1", (shape[0], 1, 1), dropout)


OWN_BACKBONES = {"mlp": mlp, "convnet": convnet}
