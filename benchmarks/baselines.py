"""The baselines beside DomainBed's, as black boxes: the same weights and batches on both sides.

python -m benchmarks.baselines CHECKOUT prints how far each method's change of weights is from
DomainBed's, as a share of that change. Random draws are held equal, since the streams differ.
"""

import argparse
import sys
from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from importlib import import_module
from itertools import cycle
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
IMAGE = 1, 8, 8
SHARED = {"lr": 1e-2, "weight_decay": 1e-3}
_THEIR_DANN = {"lr_g": 1e-2, "weight_decay_g": 1e-3, "lr_d": 1e-2, "weight_decay_d": 0.0}
_THEIR_DANN |= {"mlp_width": 128, "grad_penalty": 0.5, "d_steps_per_g_step": 2}
_OUR_DANN = {"gradient_penalty": 0.5, "critic_steps": 2}
_WARM_UP = {"warm_up": 2 / STEPS}  # so that both phases and the switch are compared
# DomainBed's name, then settings beyond the defaults: theirs, and ours.
METHODS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    **dict.fromkeys(("ERM", "MLDG", "GroupDRO", "Mixup", "CORAL", "MMD", "MTL"), ({}, {})),
    **dict.fromkeys(("DANN", "CDANN"), (_THEIR_DANN, _OUR_DANN)),
    **dict.fromkeys(("SagNet", "RSC", "SD", "ANDMask", "Fish", "SelfReg", "ARM"), ({}, {})),
    "IRM": ({"irm_penalty_anneal_iters": 2}, _WARM_UP),
    "VREx": ({"vrex_penalty_anneal_iters": 2}, _WARM_UP),
    "Fishr": ({"penalty_anneal_iters": 2}, _WARM_UP),
    "EQRM": ({"eqrm_burnin_iters": 2, "eqrm_lr": 5e-3}, _WARM_UP | {"late_lr_factor": 0.5}),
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


class SelfRegDraws(FixedDraws):
    """Each side shuffles within a class in its own way. Both reverse it, and leave it, by turns."""

    def __init__(self) -> None:
        self.theirs, self.ours = cycle([-1, 1]), cycle([-1, 1])

    def permutation(self, n: int) -> np.ndarray:
        return np.arange(n)[:: next(self.theirs)].copy()

    def rand(self, *shape: int, **_: Any) -> Tensor:
        return next(self.ours) * torch.arange(shape[0])


class TheirFeaturizer(nn.Module):
    def __init__(self, featurizer: nn.Module) -> None:
        super().__init__()
        self.featurizer, self.n_outputs = deepcopy(featurizer), WIDTH

    def forward(self, x: Tensor) -> Tensor:
        return self.featurizer(x)


def _as_one_wider_layer(featurizer: Any) -> None:
    """ARM's first layer as DomainBed feeds it, with the context as a further channel."""
    ours = featurizer.body[0][0]
    ours.first.weight = nn.Parameter(torch.cat([ours.first.weight, ours.side.weight], dim=1))
    featurizer.body[0][0] = ours.first


def _pair(name: str) -> tuple[Any, Any, nn.Module]:
    """Our algorithm, theirs with the same weights, and their featurizer."""
    # DomainBed's Fishr needs BackPACK 1.3, which imports this for layers that Fishr does not use.
    import_module("torch.nn.grad").__dict__.setdefault("_grad_input_padding", None)
    from domainbed import algorithms, hparams_registry

    (their_settings, our_settings), method = METHODS[name], find(name)
    shape = IMAGE if name == "ARM" else (INPUTS,)
    architecture = Architecture("convnet" if name == "ARM" else "mlp", shape, CLASSES, WIDTH)
    network = architecture.build(False, method.make_head, method.extend_featurizer)
    draws: Any = FixedDraws()
    ours = method(network, method.Hparams.parse(SHARED | our_settings), SOURCES, STEPS, draws)
    hparams = hparams_registry.default_hparams(name, "PACS") | SHARED | their_settings
    body = TheirFeaturizer(network.featurizer)
    if name == "ARM":
        hparams["batch_size"] = EXAMPLES
        _as_one_wider_layer(body.featurizer)
    with mock.patch("domainbed.networks.Featurizer", return_value=body):
        theirs = getattr(algorithms, name)(shape, CLASSES, SOURCES, hparams)
    named = ours.named_parameters()
    unmatched = [weight for key, weight in named if "featurizer" not in key or ".context." in key]
    for weight in theirs.parameters():
        places = [i for i, each in enumerate(unmatched) if each.shape == weight.shape]
        if places and not any(weight is own for own in body.parameters()):
            weight.data.copy_(unmatched.pop(places[0]))
    return ours, theirs, body


def _weights(featurizer: Any) -> Tensor:
    """All of an MLP's. Of ARM's ConvNet, those after the layer that each side holds differently."""
    return nn.utils.parameters_to_vector(featurizer.body[1:].parameters())


def gap(name: str, without_noise: bool = False) -> float:
    """DomainBed's MTL puts Gaussian noise in place of the marginal, unless `without_noise`."""
    torch.manual_seed(0)
    ours, theirs, body = _pair(name)
    shape, before = ours.network.input_shape, _weights(body.featurizer)
    xs = torch.randn(STEPS, SOURCES, EXAMPLES, *shape) + torch.randn(SOURCES, 1, *shape)
    ys = torch.randint(CLASSES, xs.shape[:3])
    draws = SelfRegDraws() if name == "SelfReg" else FixedDraws()
    with ExitStack() as stack:
        copies = mock.patch("domainbed.networks.Featurizer", lambda *_: deepcopy(body))
        stack.enter_context(copies)  # Fish makes a network in each step
        stack.enter_context(mock.patch("numpy.random.beta", draws.beta))
        stack.enter_context(mock.patch("torch.randperm", draws.randperm))
        stack.enter_context(mock.patch("torch.rand", draws.rand))
        stack.enter_context(mock.patch("torch.sort", partial(torch.sort, stable=True)))
        if without_noise:
            stack.enter_context(mock.patch("torch.Tensor.normal_", lambda tensor: tensor))
        for ours.step, (x, y) in enumerate(zip(xs, ys, strict=True)):
            ours.update(Batch(x, y))
            theirs.update(list(zip(x, y, strict=True)))
    our_change, their_change = (
        _weights(each) - before for each in (ours.network.featurizer, body.featurizer)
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
