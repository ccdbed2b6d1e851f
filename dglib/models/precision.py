"""Mixed precision, kept inside the featurizer so that no algorithm has to know of it.

fp16 gradients underflow unless the loss is scaled. `torch.amp.GradScaler` needs every backward
pass and optimiser step routed through it. Here the gradient is instead multiplied as it enters
the half-precision network and divided as it reaches the weights, so that `backward()`,
`autograd.grad` and any optimiser see true gradients.
"""

from typing import Any

import torch
from torch import Tensor, nn

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class LossScale(nn.Module):
    """A scale that halves on overflow and otherwise doubles slowly, with no host sync."""

    GROWTH_PASSES = 2000
    scale: Tensor
    clean_passes: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("scale", torch.tensor(2.0**12))
        self.register_buffer("clean_passes", torch.tensor(0))

    def observe(self, finite: Tensor) -> None:
        self.clean_passes.add_(1).mul_(finite)
        grow = self.clean_passes % self.GROWTH_PASSES == 0
        self.scale.mul_(torch.where(finite, 1.0 + grow, 0.5)).clamp_(1.0, 2.0**24)


class ScaleGradient(torch.autograd.Function):
    """The identity, whose gradient is multiplied by `factor`."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, factor: Tensor | float) -> Tensor:
        ctx.factor = factor
        return value.view_as(value)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * ctx.factor, None


class UnscaleWeights(torch.autograd.Function):
    """The identity on weights. Their gradients are unscaled, or all zero after an overflow."""

    @staticmethod
    def forward(ctx: Any, owner: LossScale, scale: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
        ctx.owner, ctx.scale = owner, scale
        return tuple(weight.view_as(weight) for weight in weights)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        finite = nn.utils.get_total_norm(gradients, float("inf")).isfinite()
        ctx.owner.observe(finite)
        return None, None, *(torch.where(finite, g / ctx.scale, 0.0) for g in gradients)
