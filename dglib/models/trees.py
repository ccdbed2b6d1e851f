"""Boosted trees as a head, so that they are stored, opened and exported like any network."""

from typing import Any

import torch
from torch import Tensor, nn

DEPTH = 6


class Forest(nn.Module):
    """All trees' nodes in one list. A leaf is its own child, so every walk takes DEPTH steps."""

    roots: Tensor  # (rounds, outputs)
    feature: Tensor  # this and the rest have an entry for each node
    threshold: Tensor
    left: Tensor
    right: Tensor
    value: Tensor

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(outputs), requires_grad=False)
        self.register_buffer("roots", torch.zeros(1, outputs, dtype=torch.int64))
        for name in "feature", "left", "right":
            self.register_buffer(name, torch.zeros(1, dtype=torch.int64))
        for name in "threshold", "value":
            self.register_buffer(name, torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        node = self.roots.flatten().expand(x.shape[0], -1)
        for _ in range(DEPTH):
            goes_left = x.gather(1, self.feature[node]) <= self.threshold[node]
            node = torch.where(goes_left, self.left[node], self.right[node])
        return self.value[node].unflatten(1, self.roots.shape).sum(1) + self.bias

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        for name, buffer in self.named_buffers():
            buffer.resize_(state.get(prefix + name, buffer).shape)
        super()._load_from_state_dict(state, prefix, *rest)
