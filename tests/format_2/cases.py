"""The calls that made the folders beside this file, and the generated data that they took.

Run as a script with dglib at commit bc0f08c, and with tests/ on the path, it writes those folders.
Later releases only read them, so nothing here may change.
"""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from format_1.cases import generated, stopped, without_stack_traces

import dglib

HERE = Path(__file__).parent
SMALL = {"width": 4, "steps": 10, "progress": False}
CHECKPOINTS = {
    "checkpoint-doml": {"algorithm": "doml"},
    "checkpoint-ce-gap": {"algorithm": "doml", "estimator": "ce-gap", "weight_decay": 0.01},
}
SWEEP = {"algorithms": ["erm", "doml"], "targets": ["d"], "seeds": 1, "trials": 2}
FITS = {"fit": {"minutes": 1e-9}, "fit-weighted": {"minutes": 1e-9, "metric": "macro-f1"}}


def misread():
    """Each column but the first is one that later releases read in another way."""
    n = np.arange(120)
    x = n[:, None] * [7, 11, 13, 17] % [19, 23, 29, 31]
    columns = {
        "dose": x[:, 0] / 8,
        "share": [f"{v}%" if i % 3 else str(v) for i, v in enumerate(x[:, 1])],
        "weight": [f"{60 + v % 12} kg" for v in x[:, 2]],
        "level": np.where(n % 10, x[:, 3], -9999),
        "grade": np.resize(["None", "Severe", "", "-", "+"], 120),
        "smokes": np.resize(["Yes", "no", "1", "TRUE", "false", "No", "true"], 120),
        "born": [f"04/{13 + v % 15}/{62 + v % 12}" for v in x[:, 1]],
        "seen": [f"{13 + v % 5}Jan2020" for v in x[:, 2]],
        "note": [f"很{'好差'[v % 2]}这个 was seen {v} times" for v in x[:, 3]],
        "record": n,
    }
    label = (x[:, 0] > 11).astype(int)
    return pd.DataFrame(columns).assign(label=label, domain=np.resize(list("abcd"), 120))


def write(scratch):
    table, arrays, expected = misread(), generated("arrays", scratch), {}

    def remember(name, run, X):
        expected[name] = {
            "probabilities": run.predict_proba(X).astype(float).round(6).tolist(),
            "labels": run.predict(X).tolist(),
        }

    remember("run", dglib.train(table, "d", out=HERE / "run", **SMALL), table[:30])
    dglib.Run.open(HERE / "run").export(HERE / "export" / "model.pt2")
    without_stack_traces(HERE / "export" / "model.pt2")
    for name, options in CHECKPOINTS.items():
        remember(name, dglib.train(arrays, "d", **SMALL, **options), arrays.x[:6])
        saved = options | {"out": HERE / name, "checkpoint_seconds": 0}
        stopped(lambda saved=saved: dglib.train(arrays, "d", **SMALL, **saved), 5)
    dglib.sweep(arrays, out=HERE / "sweep", keep_weights=False, **SMALL, **SWEEP)
    runs = dglib.sweep(arrays, out=scratch / "more", **SMALL, **SWEEP | {"trials": 3}).runs
    expected["extended"] = json.loads(runs[["algorithm", "drawn", "val", "test"]].to_json())
    remember("fit", dglib.fit(table, out=HERE / "fit", **SMALL, **FITS["fit"]), table[:30])
    weighted = dglib.fit(arrays, out=HERE / "fit-weighted", **SMALL, **FITS["fit-weighted"])
    remember("fit-weighted", weighted, arrays.x[:30])
    (HERE / "expected.json").write_text(json.dumps(expected) + "\n")
    for page in HERE.rglob("report.html"):  # its scripts take megabytes
        page.write_text("<p>The page.</p>\n")
    for litter in [*HERE.rglob(".lock"), *HERE.rglob("checkpoint-previous.pt")]:
        litter.unlink()
    shutil.rmtree(HERE / "sweep/runs", ignore_errors=True)


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        write(Path(temporary))
