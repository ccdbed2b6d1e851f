"""The learning-rate schedule. It scales every optimiser's rates, so it suits every algorithm."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from torch.optim import Optimizer

WARM_UP = 0.15  # of the steps
LOWEST = 0.01  # of the peak, at both ends


def one_cycle(step: int, steps: int) -> float:
    """The share of the peak rate: a straight rise, then half a cosine down."""
    done = min(1.0, (step + 0.5) / steps)
    if done < WARM_UP:
        height = done / WARM_UP
    else:
        height = (1 + math.cos(math.pi * (done - WARM_UP) / (1 - WARM_UP))) / 2
    return LOWEST + (1 - LOWEST) * height


@contextmanager
def scaled_rates(optimizers: Iterable[Optimizer], share: float) -> Iterator[None]:
    """The rates come back afterwards, so a checkpoint holds no trace of the schedule."""
    groups = {id(group): group for each in optimizers for group in each.param_groups}.values()
    peaks = [group["lr"] for group in groups]
    for group, peak in zip(groups, peaks, strict=True):
        group["lr"] = peak * share
    try:
        yield
    finally:
        for group, peak in zip(groups, peaks, strict=True):
            # An algorithm's own scheduler may have changed it meanwhile.
            group["lr"] = peak if group["lr"] == peak * share else group["lr"] / share
