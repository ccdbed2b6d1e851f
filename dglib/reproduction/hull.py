"""Corollary 1 in numbers: the target's distance to the sources' convex hull, and its bound."""

import shutil
from itertools import combinations, product
from pathlib import Path
from typing import Any

import numpy as np
import torch.nn.functional as F
from scipy.optimize import nnls

from dglib.data.domains import Domains
from dglib.discrepancy import class_means
from dglib.reproduction.views import trained
from dglib.storage.files import write_json
from dglib.storage.formats import read_stored
from dglib.training import evaluation

FORMAT, FILE = 1, "hull.json"
SEEDS, RUNS = 3, 12  # on the four targets of PACS
_SHAPE = {"runs": [{"seed": int, "backbone": str, "hull": float, "outer": float, "inner": float}]}


def nearest(target: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """The mixture of the rows of `sources` that is closest to `target`."""
    # Least squares over weights ≥ 0, with one more row for their sum. Any row weight gives
    # the right direction, so dividing by the sum afterwards is exact.
    gaps = (sources - target).T
    weights, _ = nnls(np.vstack([gaps, np.ones(len(sources))]), np.r_[np.zeros(len(gaps)), 1])
    return weights @ sources / weights.sum()


def terms(target: np.ndarray, sources: np.ndarray) -> dict[str, float]:
    """From each domain's class means. A mixture of domains has the same mixture of means."""
    among = sum(np.linalg.norm(a - b) for a, b in combinations(sources, 2))
    return {
        "hull": float(np.linalg.norm(nearest(target, sources) - target)),
        "outer": float(np.linalg.norm(sources - target, axis=1).mean()),
        "inner": float(2 * among / len(sources)),
    }


def recorded(folder: Path) -> list[dict[str, Any]]:
    path = folder / FILE
    return read_stored(path, FORMAT, _SHAPE)["runs"] if path.exists() else []


def whole(out: Path, preset: str) -> list[dict[str, Any]]:
    """The check's runs at this preset, or else at `laptop`. Empty until all are there."""
    found = (recorded(out / scale / "hull") for scale in (preset, "laptop"))
    return next((runs for runs in found if len(runs) == RUNS), [])


def holds(runs: list[dict[str, Any]]) -> bool:
    return all(run["hull"] <= run["outer"] + run["inner"] for run in runs)


def run(data: Domains, folder: Path, preset: str, **config: Any) -> None:
    runs = recorded(folder)
    for seed, target in list(product(range(SEEDS), data.domains))[len(runs) :]:
        plan, network, feed = trained(data, folder, preset, config, "doml", target, seed)
        means = {}
        for name in data.domains:
            rows = plan.data.rows(name) if name == target else plan.data.split(name, seed)[1]
            z, y = evaluation.sample(network, feed, rows)
            means[name] = class_means(F.normalize(z.cpu().double()), y, len(data.classes)).numpy()
        found = terms(means.pop(target), np.stack(list(means.values())))
        about = {"target": target, "seed": seed, "backbone": plan.config.backbone}
        runs.append(about | {key: round(value, 5) for key, value in found.items()})
        write_json(folder / FILE, {"format": FORMAT, "runs": runs})
        shutil.rmtree(folder / "runs")
