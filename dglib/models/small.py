"""The backbones that are trained from scratch."""

import math

from torch import nn

from dglib.errors import DglibError
from dglib.models.featurizer import Featurizer

_BLOCKS = "0", "1", "2", "3"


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


def linear(shape: tuple[int, ...], width: int, dropout: float) -> Featurizer:
    """A linear model, as two factors, so that a method has features to work on."""
    body = nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), width))
    return Featurizer(body, width, "1", shape if len(shape) == 1 else (1,), dropout)


def inputs_as_features(shape: tuple[int, ...]) -> Featurizer:
    """For a yardstick, whose head is the whole model."""
    return Featurizer(nn.Flatten(), math.prod(shape), "", shape if len(shape) == 1 else (1,), 0.0)


def convnet(shape: tuple[int, ...], width: int, dropout: float) -> Featurizer:
    """Four convolutions with group norm, then a global average."""
    _check_images("convnet", shape)
    stages = [(shape[0], 32, 1), (32, 64, 2), (64, 64, 2), (64, width, 1)]
    blocks = [_block(*stage) for stage in stages]
    body = nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return Featurizer(body, width, "1", (shape[0], 1, 1), dropout, _BLOCKS)


def small_convnet(shape: tuple[int, ...], width: int, dropout: float) -> Featurizer:
    """For digits on a CPU: it halves the image at once, and ends in a dense layer."""
    _check_images("small-convnet", shape)
    blocks = _block(shape[0], 32, 2, 5), _block(32, 48, 2), _block(48, 48, 1), _block(48, 64, 2)
    positions = math.ceil(shape[1] / 8) * math.ceil(shape[2] / 8)
    body = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(64 * positions, width), nn.ReLU())
    return Featurizer(body, width, "1", (shape[0], 1, 1), dropout, _BLOCKS)


def _block(inputs: int, outputs: int, stride: int, kernel: int = 3) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2)
    return nn.Sequential(convolution, nn.GroupNorm(math.gcd(8, outputs), outputs), nn.ReLU())


def _check_images(backbone: str, shape: tuple[int, ...]) -> None:
    if len(shape) != 3 or shape[0] > min(shape[1:]):
        raise DglibError(
            f"{backbone} needs (channels, height, width) images, not the shape {shape}."
        )


BUILTIN_BACKBONES = {
    "mlp": mlp,
    "linear": linear,
    "convnet": convnet,
    "small-convnet": small_convnet,
}
