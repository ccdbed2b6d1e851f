"""What `fit` tries, from the simplest on."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dglib.algorithms import ALGORITHMS
from dglib.data.domains import Domains
from dglib.fitting import sites
from dglib.tasks import find_metric

MOST_TREE_INPUTS, MOST_TREE_CLASSES = 1000, 30  # beyond these, trees would take the whole budget
CONSTANT, LINEAR, NETWORK = "constant", "linear", "network"
WITHOUT_REVERSING = ", without reversing columns"


@dataclass(frozen=True)
class Candidate:
    name: str
    algorithm: str
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def is_dg(self) -> bool:
        """Whether it makes use of the domains in training."""
        return self.algorithm in ALGORITHMS and self.algorithm != "erm"


def default_metric(data: Domains) -> str:
    """A metric that is robust to class imbalance. AUROC needs two sites that have both classes."""
    if not data.classes:
        return "rmse"
    with_both = sum(len(classes) == 2 for classes in sites.classes_by_site(data))
    return "auroc" if len(data.classes) == 2 and with_both >= 2 else "balanced-accuracy"


def shared_settings(data: Domains, preset: str, metric: str) -> dict[str, Any]:
    """A network stops at its best log loss, so that its probabilities are risks."""
    stops_by = "log-loss" if data.classes else find_metric(metric, data.task).scale.name
    settings = {"metric": stops_by, "stratify": True, "label_smoothing": 0.0, "max_per_domain": 0}
    if preset == "laptop":
        batch_size = int(np.clip(128 // len(data.domains), 4, 32))
        ten_epochs = 10 * len(data) // (batch_size * len(data.domains))
        settings |= {"batch_size": batch_size, "steps": int(np.clip(ten_epochs, 300, 5000))}
        settings |= {"backbone": "dinov2-small"} if data.examples.kind == "images" else {}
    return settings


def shortlist(
    data: Domains, inputs: int, vectors: bool, reversing: tuple[int, ...], sources: int
) -> list[Candidate]:
    """`vectors` is whether the examples are rows of a table or of an array.

    `reversing` are the columns that each plain model is also tried without. `sources` is the
    fewest sites that a method could train on.
    """
    network = {"average": "ema", "weight_decay": 1e-3}
    plain = [Candidate(LINEAR, "linear")]
    if vectors and inputs <= MOST_TREE_INPUTS and len(data.classes) <= MOST_TREE_CLASSES:
        plain.append(Candidate("boosted trees", "trees"))
    plain.append(Candidate(NETWORK, "erm", network))
    found = [Candidate(CONSTANT, "constant")]
    for candidate in plain:
        found.append(candidate)
        if reversing:
            settings = candidate.settings | {"hidden_columns": reversing}
            found.append(
                replace(candidate, name=candidate.name + WITHOUT_REVERSING, settings=settings)
            )

    linear = network | {"backbone": "linear", "width": 32}
    # The meta-test would undo the averaging, and larger sets need a head for every pair of sites.
    doml = {"inner_steps": 1, "test_steps": 0, "meta_sources": (2,)}
    methods = [  # with the sources that each needs: DOML's inner loop takes three
        (Candidate("linear by GroupDRO", "groupdro", linear), 2),
        (Candidate("linear by DOML", "doml", linear | doml), 3),
        (Candidate("network by CORAL", "coral", network), 2),
        (Candidate("network by DOML", "doml", network | doml), 3),
    ]
    return found + [
        method
        for method, needed in methods
        if sources >= needed and (vectors or "backbone" not in method.settings)
    ]
