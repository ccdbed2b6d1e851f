"""Does a lower discrepancy go with a higher target accuracy, among the runs that measure both?"""

from collections.abc import Container
from pathlib import Path
from statistics import fmean

import numpy as np
import pandas as pd

from dglib.study import records
from dglib.sweeps import Study

KINDS = "sources", "target"
FEWEST_RUNS = 12


def measured_runs(root: Path, unread: Container[Path] = ()) -> pd.DataFrame:
    """Of every sweep in `root`, but for the folders `unread`, whose plans are not complete."""
    rows = []
    for path in sorted(root.glob(f"*/{records.SWEEP}")):
        if path.parent in unread:
            continue
        study = Study.open(path.parent)
        for key, choice in study._scored("training-domain").items():
            if choice.record.discrepancy:
                accuracy = fmean(value or 0 for value in choice.values.values())
                about = {"dataset": study.about["dataset"], "group": str((path, key.held_out))}
                scores = {"validation": choice.merit, "accuracy": accuracy}
                rows.append(about | scores | choice.record.discrepancy)
    return pd.DataFrame(rows, columns=["dataset", "group", "validation", "accuracy", *KINDS])


def correlations(runs: pd.DataFrame, kind: str) -> tuple[float, float]:
    """Of ranks within each sweep and target: as they are, and with source validation held equal.

    A run that learns little has little discrepancy, which the second takes out.
    """
    groups = runs["group"]
    ranks = runs[[kind, "accuracy", "validation"]].groupby(groups).rank(pct=True)
    r = np.corrcoef((ranks - ranks.groupby(groups).transform("mean")).to_numpy().T)
    partial = (r[0, 1] - r[0, 2] * r[1, 2]) / np.sqrt((1 - r[0, 2] ** 2) * (1 - r[1, 2] ** 2))
    return float(r[0, 1]), float(partial)
