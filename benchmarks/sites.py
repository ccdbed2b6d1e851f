"""python -m benchmarks.sites scores `fit` at sites that it never saw, beside scikit-learn.

It needs the tables of docs/data.md in DGLIB_DATA. The simulations ask whether the estimate for a
new site is optimistic, and how often its interval holds.
"""

import argparse
import os
import time
from collections.abc import Callable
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

MOST_ROUNDS, WORLDS, NEW_SITES = 6, 40, 50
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


def world(
    seed: int, sizes: list[int], differing: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sites whose inputs are shifted, and whose slopes differ by that standard deviation."""
    rng, count = np.random.default_rng(seed), len(sizes)
    site = np.repeat(range(count), sizes)
    x = rng.normal(size=(len(site), 8)) + rng.normal(size=(count, 8))[site] / 2
    slopes = rng.normal(size=8) / 3 + differing * rng.normal(size=(count, 8))[site]
    curved = rng.random() * x[:, 0] * x[:, 1]
    return x, (x * slopes).sum(1) + curved + rng.logistic(size=len(x)) > 0, site


def fit_and_truth(
    seed: int, sizes: list[int], new_size: int, differing: float
) -> tuple[dict[str, Any], np.ndarray]:
    """What `fit` says after sites of those sizes, and its AUROC at fifty more."""
    x, y, site = world(seed, sizes + [new_size] * NEW_SITES, differing)
    seen = site < len(sizes)
    data = dglib.Domains.from_arrays(x[seen], y[seen], site[seen])
    run = dglib.fit(data, metric="auroc", steps=60, eval_every=20, progress=False)
    p, new = run.predict_proba(x)[:, 1], np.unique(site[~seen])
    return run.result["fit"], np.array(
        [metrics.roc_auc_score(y[site == s], p[site == s]) for s in new]
    )


def _summary(name: str, values: list[float]) -> dict[str, Any]:
    error = stdev(values) / len(values) ** 0.5
    return {"worlds": len(values), name: fmean(values), "standard_error": error}


def simulated() -> dict[str, Any]:
    """Whether the estimate is optimistic, in worlds of four sites."""
    worlds = (fit_and_truth(seed, [150] * 4, 150, 1 / 4) for seed in range(WORLDS))
    return _summary("expected_minus_true", [fit["expected"] - true.mean() for fit, true in worlds])


def coverage(sites: int, worlds: int) -> dict[str, Any]:
    """How often the 90% interval holds a new site's true score. Sites have 30 to 600 rows."""
    shares = []
    for seed in range(worlds):
        rng = np.random.default_rng([sites, seed])
        sizes = np.exp(rng.uniform(np.log(30), np.log(600), sites)).astype(int).tolist()
        fit, true = fit_and_truth(seed, sizes, 4000, rng.uniform(0.05, 0.5))
        shares.append(float(np.mean((fit["interval"][0] <= true) & (true <= fit["interval"][1]))))
    return _summary("covered", shares)


SIMULATIONS: dict[str, Callable[[], dict[str, Any]]] = {
    "simulated": simulated,
    "coverage-4": lambda: coverage(4, 120),
    "coverage-30": lambda: coverage(30, 30),
}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(TABLES | SIMULATIONS))
    parser.add_argument("--out", type=Path, default=Path("results/fit.json"))
    args = parser.parse_args()
    for name in args.names or [*TABLES, *SIMULATIONS]:
        if name in SIMULATIONS:
            figures = SIMULATIONS[name]()
        else:
            file, options = TABLES[name]
            figures = on_table(Path(os.environ["DGLIB_DATA"], "tables", file), options)
        record(args.out, name, figures, CPU)
