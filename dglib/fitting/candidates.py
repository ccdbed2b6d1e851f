"""What `fit` tries, from the simplest on, and which domains it hides together."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dglib.algorithms import ALGORITHMS
from dglib.data.domains import Domains

MOST_FOLDS = 5
MOST_TREE_INPUTS, MOST_TREE_CLASSES = 1000, 30  # beyond these, trees would take the whole budget
CONSTANT, LINEAR, WITH_ALL_COLUMNS = "constant", "linear", "linear, with every column"


@dataclass(frozen=True)
class Candidate:
    name: str
    algorithm: str
    settings: dict[str, Any] = field(default_factory=dict)
    may_be_chosen: bool = True

    @property
    def is_dg(self) -> bool:
        """Whether it makes use of the domains in training."""
        return self.algorithm in ALGORITHMS and self.algorithm != "erm"


def folds(data: Domains) -> list[list[str]]:
    """Each domain is hidden once: alone if there are few, and else with others."""
    count = min(MOST_FOLDS, len(data.domains))
    return [data.domains[i::count] for i in range(count)]


def default_metric(data: Domains) -> str:
    """One that a rare class cannot hide in."""
    if not data.classes:
        return "rmse"
    both_everywhere = all(len(np.unique(data.y[data.rows(name)])) == 2 for name in data.domains)
    return "auroc" if len(data.classes) == 2 and both_everywhere else "balanced-accuracy"


def shared_settings(data: Domains, preset: str, metric: str) -> dict[str, Any]:
    images = data.examples.kind == "images"
    settings = {"metric": metric, "stratify": True, "drop_reversing": not images}
    if metric in ("balanced-accuracy", "macro-f1"):
        settings["class_weights"] = "balanced"
    if preset == "laptop":
        batch_size = int(np.clip(128 // len(data.domains), 4, 32))
        ten_epochs = 10 * len(data) // (batch_size * len(data.domains))
        settings |= {"batch_size": batch_size, "steps": int(np.clip(ten_epochs, 300, 5000))}
        settings |= {"backbone": "dinov2-small"} if images else {}
    return settings


def shortlist(data: Domains, inputs: int, vectors: bool, reversing: bool) -> list[Candidate]:
    """`vectors` is whether the examples are rows of a table or of an array."""
    network = {"average": "ema", "weight_decay": 1e-3}
    doml = {"inner_steps": 1, "test_steps": 0}  # the meta-test would undo the averaging
    found = [Candidate(CONSTANT, "constant"), Candidate(LINEAR, "linear")]
    if reversing:
        found.append(Candidate(WITH_ALL_COLUMNS, "linear", {"drop_reversing": False}, False))
    if vectors and inputs <= MOST_TREE_INPUTS and len(data.classes) <= MOST_TREE_CLASSES:
        found.append(Candidate("boosted trees", "trees"))
    found.append(Candidate("network", "erm", network))
    if len(data.domains) < 3:
        return found
    if vectors:
        linear = network | {"backbone": "linear", "width": 32}
        found.append(Candidate("linear by GroupDRO", "groupdro", linear))
        found.append(Candidate("linear by DOML", "doml", linear | doml))
    found.append(Candidate("network by CORAL", "coral", network))
    found.append(Candidate("network by DOML", "doml", network | doml))
    return found
