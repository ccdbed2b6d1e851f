"""DOML beside its authors' class, as a black box: the same weights and batches on both sides.

python -m benchmarks.doml_authors FOLDER prints how far our change of weights is from theirs, as a
share of that change. FOLDER holds their repository under the name `domainbed`.
"""

import argparse
import sys
from itertools import repeat
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.baselines import CLASSES, EXAMPLES, INPUTS, STEPS, WIDTH, TheirFeaturizer
from benchmarks.harness import record
from dglib.algorithms import DOML
from dglib.data.batches import Batch
from dglib.models import Architecture

SOURCES = 3  # as on PACS. Each meta-target then has one set of meta-sources, so nothing is drawn.
FEATURIZER_LR, CLASSIFIER_LR, CRITIC_LR, BETA = 1e-2, 3e-3, 2e-2, 0.7


class RenumberedHeads(nn.ModuleList):
    """Their heads, but with each pair's own head handed to their outer step.

    For three sources, that step asks for heads 1, 2 and 2 where the inner loop has 0, 1 and 2.
    """

    pending: list[int]  # the right numbers, in the order that the step will ask

    def __getitem__(self, asked: Any) -> Any:
        return super().__getitem__(self.pending.pop(0) if self.pending else asked)


def _give_each_pair_its_head(theirs: Any) -> None:
    heads = theirs.advclassifiers = RenumberedHeads(theirs.advclassifiers)
    heads.pending, outer_step = [], theirs.outer_obj

    def renumbered(*arguments: Any, **options: Any) -> Tensor:
        _, _, sources, _, target, *_ = arguments
        heads.pending = [source + target - 1 for source in sources]
        return outer_step(*arguments, **options)

    theirs.outer_obj = renumbered


def _pair(decay: float) -> tuple[DOML, Any]:
    from domainbed import algorithms

    network = Architecture("mlp", (INPUTS,), CLASSES, WIDTH).build()
    settings = {"lr": FEATURIZER_LR, "classifier_lr": CLASSIFIER_LR, "critic_lr": CRITIC_LR}
    settings |= {"beta": BETA, "weight_decay": decay, "critic_decay": decay}
    hp = DOML.Hparams.parse(settings | {"episodes": "all", "inner_steps": 1}, paper=True)
    ours = DOML(network, hp, SOURCES, STEPS, np.random.default_rng(0))
    hparams = {"lr_g": FEATURIZER_LR, "lr": CLASSIFIER_LR, "lr_d": CRITIC_LR, "beta1": 0.5}
    hparams |= {"doml_beta": BETA, "lambda": 1, "lambda_test": BETA, "nonlinear_classifier": False}
    hparams |= dict.fromkeys(("weight_decay", "weight_decay_g", "weight_decay_d"), decay)
    hparams |= {"advfactor_alpha": 1, "advfactor_gamma": 1}
    body = TheirFeaturizer(network.featurizer)
    with mock.patch("domainbed.networks.Featurizer", return_value=body):
        theirs = algorithms.DOML((INPUTS,), CLASSES, SOURCES, hparams)
    theirs.classifier.load_state_dict(network.classifier.state_dict())
    for our_head, their_head in zip(
        ours.disc.get_submodule("heads").children(), theirs.advclassifiers, strict=True
    ):
        their_head.load_state_dict(our_head.state_dict())
    return ours, theirs


def _weights(network: Any) -> Tensor:
    parts = [*network.featurizer.parameters(), *network.classifier.parameters()]
    return nn.utils.parameters_to_vector(parts)


def _divide_by_episodes(ours: DOML) -> None:
    """Their inner loop and their heads descend a loss that is divided by the step's episodes."""
    for optimizer in ours.inner_optimizer, vars(ours.disc)["optimizer"]:

        def divide(optimizer: torch.optim.Optimizer, *_: Any) -> None:
            for weight in optimizer.param_groups[0]["params"]:
                if weight.grad is not None:
                    weight.grad /= SOURCES

        optimizer.register_step_pre_hook(divide)  # a copy, as the meta-test makes, has no hooks


def gap(
    own_heads: bool = True, divided: bool = False, decay: float = 0.0, test_steps: int = 0
) -> float:
    """After six steps, and then `test_steps` of the meta-test."""
    torch.manual_seed(0)
    ours, theirs = _pair(decay)
    if own_heads:
        _give_each_pair_its_head(theirs)
    if divided:
        _divide_by_episodes(ours)
    before = _weights(theirs)
    xs = torch.randn(STEPS, SOURCES, EXAMPLES, INPUTS) + torch.randn(SOURCES, 1, INPUTS)
    ys = torch.randint(CLASSES, xs.shape[:3])
    for x, y in zip(xs, ys, strict=True):
        ours.update(Batch(x, y))
        with mock.patch("random.shuffle"):
            theirs.update(list(zip(x, y, strict=True)))
    network = ours.predictor(repeat(Batch(x, y), test_steps))
    for _ in range(test_steps):
        theirs.update_test(list(zip(x, y, strict=True)))
    our_change, their_change = _weights(network) - before, _weights(theirs) - before
    return ((our_change - their_change).norm() / their_change.norm()).item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="above the authors' repository")
    parser.add_argument("--out", type=Path, default=Path("results/baselines.json"))
    args = parser.parse_args()
    sys.path.insert(0, str(args.folder))
    torch.set_default_dtype(torch.float64)
    gaps = {
        "as published": gap(own_heads=False),
        "own heads": gap(),
        "own heads, with decay and meta-test": gap(decay=1e-3, test_steps=15),
        "own heads, divided, with decay and meta-test": gap(True, True, 1e-3, 15),
    }
    record(args.out, "doml", gaps, torch.device("cpu"))


if __name__ == "__main__":
    main()
