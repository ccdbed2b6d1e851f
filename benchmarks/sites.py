"""python -m benchmarks.sites scores `fit` at sites that it never saw, beside scikit-learn.

It needs the tables of docs/data.md in DGLIB_DATA. With --simulated, it asks whether the estimate
for a new site is optimistic.
"""

import argparse
import os
import time
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np
import pandas as pd
from sklearn import compose, linear_model, metrics
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import dglib
from benchmarks.harness import record
from benchmarks.steps import CPU

MOST_ROUNDS, WORLDS = 6, 40
HEART_CODES = ["cp", "restecg", "slope", "thal"]
# The file, and the options of `dglib.load`.
TABLES: dict[str, tuple[str, dict[str, Any]]] = {
    "heart": ("heart.csv", {}),
    "heart-with-codes": ("heart.csv", {"categorical": HEART_CODES}),
    "sentences": ("sentences.csv", {}),
    "parkinsons": (
        "parkinsons.csv",
        {"label": "total_UPDRS", "domain": "subject#", "ignore": "motor_UPDRS"}
        | {"task": "regression"},
    ),
}


def plain_model(x: pd.DataFrame, options: dict[str, Any]) -> Any:
    """What a practitioner would write, with scikit-learn's defaults."""
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    parts = [(CountVectorizer(), name) for name in x.select_dtypes(exclude="number")]
    parts.append((OneHotEncoder(handle_unknown="ignore"), options.get("categorical", [])))
    last = linear_model.Ridge() if "task" in options else linear_model.LogisticRegression()
    return make_pipeline(compose.make_column_transformer(*parts, remainder=numbers), last)


def scores(model: Any, x: pd.DataFrame, y: pd.Series) -> dict[str, float]:
    if y.dtype.kind == "f":
        return {"rmse": metrics.root_mean_squared_error(y, model.predict(x))}
    return {
        "auroc": metrics.roc_auc_score(y, model.predict_proba(x)[:, 1]),
        "accuracy": metrics.accuracy_score(y, model.predict(x)),
    }


def on_table(path: Path, options: dict[str, Any]) -> dict[str, Any]:
    """Each site is scored once. Of more than six, several are hidden together."""
    frame = pd.read_csv(path, na_values="?")
    site, y = frame[options.get("domain", "domain")], frame[options.get("label", "label")]
    x = frame.drop(columns=[site.name, y.name, options.get("ignore")], errors="ignore")
    names, rows, fits = sorted(set(site)), [], []
    for hidden in (names[i::MOST_ROUNDS] for i in range(min(MOST_ROUNDS, len(names)))):
        seen, started = ~site.isin(hidden), time.perf_counter()
        run = dglib.fit(dglib.load(frame[seen], **options), progress=False)
        fits.append(run.result["fit"] | {"seconds": round(time.perf_counter() - started)})
        models = {"fit": run, "plain": plain_model(x, options).fit(x[seen], y[seen])}
        for name in hidden:
            found = {key: scores(m, x[site == name], y[site == name]) for key, m in models.items()}
            rows.append({f"{key}_{k}": v for key in found for k, v in found[key].items()})
    figures = {key: fmean(row[key] for row in rows) for key in rows[0]}
    figures["expected"] = fmean(each["expected"] for each in fits)
    return figures | {key: [each[key] for each in fits] for key in ("chosen", "seconds")}


def simulated() -> dict[str, Any]:
    """Worlds of four sites to fit on, and fifty more that give the truth."""
    gaps = []
    for seed in range(WORLDS):
        rng = np.random.default_rng(seed)
        site = np.repeat(range(54), 150)
        x = rng.normal(size=(len(site), 8)) + rng.normal(size=(54, 8))[site] / 2
        slopes = rng.normal(size=8) / 3 + rng.normal(size=(54, 8))[site] / 4
        curved = rng.random() * x[:, 0] * x[:, 1]
        y = (x * slopes).sum(1) + curved + rng.logistic(size=len(x)) > 0
        data = dglib.Domains.from_arrays(x[site < 4], y[site < 4], site[site < 4])
        run = dglib.fit(data, metric="auroc", steps=60, eval_every=20, progress=False)
        p = run.predict_proba(x)[:, 1]
        truth = fmean(metrics.roc_auc_score(y[site == s], p[site == s]) for s in range(4, 54))
        gaps.append(run.result["fit"]["expected"] - truth)
    error = stdev(gaps) / WORLDS**0.5
    return {"worlds": WORLDS, "expected_minus_true": fmean(gaps), "standard_error": error}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(TABLES))
    parser.add_argument("--simulated", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("results/fit.json"))
    args = parser.parse_args()
    if args.simulated:
        record(args.out, "simulated", simulated(), CPU)
    for name in args.names or ([] if args.simulated else TABLES):
        file, options = TABLES[name]
        figures = on_table(Path(os.environ["DGLIB_DATA"], "tables", file), options)
        record(args.out, name, figures, CPU)
