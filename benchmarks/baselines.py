"""The baselines beside DomainBed's, as black boxes: the same weights and batches on both sides.

python -m benchmarks.baselines CHECKOUT prints how far each method's change of weights is from
DomainBed's, as a share of that change. Random draws are held equal, since the streams differ.
"""

import argparse
import sys
from contextlib import ExitStack
from copy import deepcopy
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.harness import record
from dglib.algorithms import find
from dglib.data.batches import Batch
from dglib.models import Architecture

SOURCES, EXAMPLES, INPUTS, WIDTH, CLASSES, STEPS = 4, 12, 6, 24, 3, 6
SHARED = {"lr": 1e-2, "weight_decay": 1e-3}
_THEIR_DANN = {"lr_g": 1e-2, "weight_decay_g": 1e-3, "lr_d": 1e-2, "weight_decay_d": 0.0}
_THEIR_DANN |= {"mlp_width": 128, "grad_penalty": 0.5, "d_steps_per_g_step": 2}
_OUR_DANN = {"gradient_penalty": 0.5, "critic_steps": 2}
# DomainBed's name, then settings beyond the defaults: theirs, and ours.
METHODS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    **dict.fromkeys(("ERM", "MLDG", "GroupDRO", "Mixup", "CORAL", "MMD", "MTL"), ({}, {})),
    **dict.fromkeys(("DANN", "CDANN"), (_THEIR_DANN, _OUR_DANN)),
    **dict.fromkeys(("SagNet", "RSC"), ({}, {})),
}


class FixedDraws:
    """Stands in for the random generators of both sides."""

    def permutation(self, n: int) -> np.ndarray:
        return np.roll(np.arange(n), 1)

    def beta(self, a: float, b: float, size: int | None = None) -> Any:
        return 0.3 if size is None else np.full(size, 0.3)

    def randperm(self, n: int, **_: Any) -> Tensor:
        return torch.from_numpy(self.permutation(n))

    def rand(self, *shape: int, **_: Any) -> Tensor:
        return torch.full(shape, 0.3)


class _Body(nn.Module):
    def __init__(self, featurizer: nn.Module) -> None:
        super().__init__()
        self.featurizer, self.n_outputs = deepcopy(featurizer), WIDTH

    def forward(self, x: Tensor) -> Tensor:
        return self.featurizer(x)


def _pair(name: str) -> tuple[Any, Any, nn.Module]:
    """Our algorithm, theirs with the same weights, and their featurizer."""
    from domainbed import algorithms, hparams_registry

    (their_settings, our_settings), method = METHODS[name], find(name)
    network = Architecture("mlp", (INPUTS,), CLASSES, WIDTH).build(make_head=method.make_head)
    draws: Any = FixedDraws()
    ours = method(network, method.Hparams.parse(SHARED | our_settings), SOURCES, STEPS, draws)
    hparams = hparams_registry.default_hparams(name, "PACS") | SHARED | their_settings
    body = _Body(network.featurizer)
    with mock.patch("domainbed.networks.Featurizer", return_value=body):
        theirs = getattr(algorithms, name)((INPUTS,), CLASSES, SOURCES, hparams)
    unmatched = [weight for key, weight in ours.named_parameters() if "featurizer" not in key]
    for weight in theirs.parameters():
        places = [i for i, each in enumerate(unmatched) if each.shape == weight.shape]
        if places and not any(weight is own for own in body.parameters()):
            weight.data.copy_(unmatched.pop(places[0]))
    return ours, theirs, body


def gap(name: str, without_noise: bool = False) -> float:
    """DomainBed's MTL puts Gaussian noise in place of the marginal, unless `without_noise`."""
    torch.manual_seed(0)
    ours, theirs, body = _pair(name)
    before = nn.utils.parameters_to_vector(body.parameters())
    shift = torch.randn(SOURCES, 1, INPUTS)
    xs = torch.randn(STEPS, SOURCES, EXAMPLES, INPUTS) + shift
    ys = torch.randint(CLASSES, xs.shape[:3])
    draws = FixedDraws()
    with ExitStack() as stack:
        stack.enter_context(mock.patch("numpy.random.beta", draws.beta))
        stack.enter_context(mock.patch("torch.randperm", draws.randperm))
        stack.enter_context(mock.patch("torch.rand", draws.rand))
        if without_noise:
            stack.enter_context(mock.patch("torch.Tensor.normal_", lambda tensor: tensor))
        for ours.step, (x, y) in enumerate(zip(xs, ys, strict=True)):
            ours.update(Batch(x, y))
            theirs.update(list(zip(x, y, strict=True)))
    our_change, their_change = (
        nn.utils.parameters_to_vector(each.parameters()) - before
        for each in (ours.network.featurizer, body)
    )
    return ((our_change - their_change).norm() / their_change.norm()).item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="of DomainBed")
    parser.add_argument("--out", type=Path, default=Path("results/baselines.json"))
    args = parser.parse_args()
    sys.path.insert(0, str(args.checkout))
    torch.set_default_dtype(torch.float64)
    gaps = {name.lower(): gap(name) for name in METHODS}
    gaps["mtl without noise"] = gap("MTL", without_noise=True)
    record(args.out, "gaps", gaps, torch.device("cpu"))


if __name__ == "__main__":
    main()
