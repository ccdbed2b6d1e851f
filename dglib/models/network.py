"""A network, and several of them as one."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dglib.models.featurizer import Featurizer
from dglib.tasks import Task


class Network(nn.Module):
    class_weights: Tensor | None

    def __init__(
        self,
        featurizer: Featurizer,
        classifier: nn.Module,
        input_shape: tuple[int, ...],
        outputs: int,
        task: Task,
        label_scaling: tuple[float, float] = (0.0, 1.0),
    ) -> None:
        super().__init__()
        self.input_shape, self.outputs, self.task = input_shape, outputs, task
        self.featurizer = featurizer
        self.classifier = classifier
        self.label_scaling, self.label_smoothing = label_scaling, 0.0
        self.register_buffer("class_weights", None, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.featurizer(x))

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Each example's loss, in the shape of y. Training may smooth and weight it."""
        losses = self.task.loss(outputs, y)
        if self.training and self.label_smoothing:
            losses = losses.lerp(-outputs.log_softmax(-1).mean(-1), self.label_smoothing)
        if self.training and self.class_weights is not None:
            losses = losses * self.class_weights[y]
        return losses

    def predictions(self, outputs: Tensor) -> Tensor:
        """Probabilities, or values in the labels' own unit."""
        mean, spread = self.label_scaling
        predicted = self.task.predict(outputs)
        return predicted if (mean, spread) == (0, 1) else predicted * spread + mean


def reads_whole_batch(module: nn.Module) -> bool:
    """Whether an example's result depends on the others that come with it."""
    return any(getattr(each, "reads_whole_batch", False) for each in module.modules())


class _Concatenated(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([featurizer(x) for featurizer in self], dim=-1)


class _MeanOfHeads(nn.ModuleList):
    def forward(self, z: Tensor) -> Tensor:
        parts = zip(self, z.chunk(len(self), dim=-1), strict=True)
        return torch.stack([head(part) for head, part in parts]).mean(0)


def side_by_side(networks: Sequence[Network]) -> Network:
    """One network whose outputs are the mean of theirs."""
    first = networks[0]
    if len(networks) == 1:
        return first
    width, heads = first.featurizer.width, [network.classifier for network in networks]
    body = _Concatenated(network.featurizer for network in networks)
    featurizer = Featurizer(body, width * len(networks), "", (1,), 0.0)
    linear = type(heads[0]) is nn.Linear or getattr(heads[0], "linear_in_blocks", False)
    head = _merged(heads, width) if linear else _MeanOfHeads(heads)
    return Network(
        featurizer, head, first.input_shape, first.outputs, first.task, first.label_scaling
    )


@torch.no_grad()
def _merged(heads: list, width: int) -> nn.Module:
    """Linear heads as one. Each has one or more blocks of columns, as wide as the features."""
    with torch.random.fork_rng(devices=[]):
        merged = type(heads[0])(width * len(heads), heads[0].out_features)
    blocks = [head.weight.unflatten(1, (-1, width)) for head in heads]
    merged.weight.copy_(torch.cat(blocks, dim=2).flatten(1) / len(heads))
    merged.bias.copy_(torch.stack([head.bias for head in heads]).mean(0))
    return merged
