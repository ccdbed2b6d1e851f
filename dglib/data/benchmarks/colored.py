"""Colored MNIST, where colour predicts the label better than shape does, until it reverses.

Arjovsky, Bottou, Gulrajani and Lopez-Paz, Invariant risk minimization, 2019.
"""

from pathlib import Path
from typing import Any

import numpy as np

from dglib.data.benchmarks.digits import FILES, deal, mnist_digits
from dglib.data.benchmarks.entry import Benchmark
from dglib.data.domains import Domains
from dglib.seeding import stream

AGREEMENT = {"+90%": 0.9, "+80%": 0.8, "-90%": 0.1}  # how often the colour is the label's
LABEL_NOISE = 0.25


def colored(images: np.ndarray, digits: np.ndarray) -> Domains:
    """The label is whether the digit is below 5. The colour is which of two channels has it."""
    rng, hands = stream("colored-mnist"), deal(digits, len(AGREEMENT))
    rows, domain = np.concatenate(hands), np.repeat(range(len(hands)), list(map(len, hands)))
    y = (digits[rows] < 5) ^ (rng.random(len(rows)) < LABEL_NOISE)
    colour = y ^ (rng.random(len(rows)) >= np.array([*AGREEMENT.values()])[domain])
    x = np.zeros((len(rows), 2, *images.shape[1:]), np.uint8)
    x[np.arange(len(rows)), colour.astype(int)] = images[rows]
    return Domains("colored-mnist", x, y.astype(np.int64), domain, [0, 1], list(AGREEMENT))


def _read(folder: Path) -> Domains:
    return colored(*mnist_digits(folder))


# IRM's and V-REx's penalties are noisy in small batches. Their papers use all examples at once.
_PRESET_VALUES: dict[str, dict[str, Any]] = {
    "laptop": {"steps": 600, "batch_size": 256},
    "desktop": {"backbone": "small-convnet", "batch_size": 128},
}
COLORED_MNIST = Benchmark("colored-mnist", _read, FILES, preset_values=_PRESET_VALUES)
