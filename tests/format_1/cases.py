"""The calls that made the folders beside this file, and the generated data that they took.

Run as a script with dglib at commit 3b79848, it writes those folders. Later releases only read
them, so nothing here may change.
"""

import json
import shutil
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import pandas as pd
from PIL import Image

import dglib
from dglib.training.trainer import Trainer

HERE = Path(__file__).parent
SMALL = {"width": 4, "progress": False}
RUNS = {
    "run-arrays": ("arrays", {"algorithm": "mtl"}),  # its steps are the preset's
    "run-table": ("table", {"steps": 20}),
    "run-images": ("images", {"preset": "smoke", "backbone": "mlp", "image_size": 8}),
}
CHECKPOINTS = {
    "checkpoint-doml": ("arrays", {"algorithm": "doml", "estimator": "critic", "steps": 10}),
    "checkpoint-mldg": ("arrays", {"algorithm": "mldg", "second_order": False, "steps": 10}),
    "checkpoint-table": ("table", {"algorithm": "coral", "average": "ema", "steps": 10}),
}
SWEEP = {"algorithms": ["erm", "mtl", "coral"], "targets": ["d"], "seeds": 1, "trials": 2}
SWEEP |= {"ensemble": True, "steps": 10}


def generated(kind, folder):
    """No random generator and no compression, so that every library version gives these bytes."""
    number = np.arange(120)
    x = (number[:, None] * [7, 11, 13, 17] % [19, 23, 29, 31]) / 8
    y, domain = (x[:, 0] > 1) + (x[:, 1] > 1.5) * 1, np.resize(list("abcd"), 120)
    if kind == "arrays":
        return dglib.Domains.from_arrays(x, y, domain)
    if kind == "table":
        dose, ward = np.where(number % 9, x[:, 0], np.nan), np.resize(["East", "West", "Far"], 120)
        columns = {"dose": dose, "age": x[:, 1], "ward": ward, "label": y, "domain": domain}
        return dglib.load(pd.DataFrame(columns))
    for i in range(40):
        path = folder / "pictures" / domain[i] / ["cat", "dog"][i // 4 % 2] / f"{i}.bmp"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = np.arange(192).reshape(8, 8, 3) * (i + 3) % 256
        Image.fromarray(pixels.astype(np.uint8)).save(path)
    return dglib.load(folder / "pictures")


def stopped(call, after_steps):
    steps, advance = iter(range(after_steps)), Trainer.advance

    def counted(self):
        if next(steps, None) is None:
            raise KeyboardInterrupt
        advance(self)

    with mock.patch.object(Trainer, "advance", counted):
        try:
            call()
        except KeyboardInterrupt:
            return


def without_stack_traces(path):
    """torch.export notes where each operation's source was, which no loader needs."""

    def cleaned(node):
        return {key: value for key, value in node.items() if key != "stack_trace"}

    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in members.items():
            if name.endswith("models/model.json"):
                contents = json.dumps(json.loads(contents, object_hook=cleaned))
            archive.writestr(name, contents)


def write(scratch):
    data = {kind: generated(kind, scratch) for kind in ("arrays", "table", "images")}
    expected = {}

    def remember(name, run, kind):
        probabilities = run.predict_proba(data[kind].x[np.arange(6)]).astype(float).round(6)
        losses = run.history.get("loss/task", pd.Series([])).round(6)
        expected[name] = {"probabilities": probabilities.tolist(), "losses": losses.tolist()}

    for name, (kind, options) in (RUNS | CHECKPOINTS).items():

        def train(kind=kind, options=options, **more):
            return dglib.train(data[kind], "d", **SMALL, **options, **more)

        if name in RUNS:
            remember(name, train(out=HERE / name), kind)
        else:
            remember(name, train(), kind)
            stopped(lambda out=HERE / name: train(out=out, checkpoint_seconds=0), 5)
            (HERE / name / "checkpoint-previous.pt").unlink()
    dglib.Run.open(HERE / "run-table").export(HERE / "export" / "model.pt2")
    without_stack_traces(HERE / "export" / "model.pt2")

    def sweep(out, **more):
        return dglib.sweep(data["table"], out=out, **SMALL, **SWEEP | more)

    study = sweep(HERE / "sweep")
    for name in ("erm ensemble", "mtl ensemble"):
        remember(name, study.best_run(name, "d"), "table")
    expected["table"] = study.table().render("md")
    stopped(lambda: sweep(HERE / "sweep-stopped", checkpoint_seconds=0), 25)
    runs = sweep(scratch / "extended", trials=3, seeds=2).runs
    expected["extended"] = json.loads(runs[["algorithm", "drawn", "val", "test"]].to_json())
    (HERE / "expected.json").write_text(json.dumps(expected) + "\n")
    for litter in [*HERE.rglob(".lock"), *HERE.rglob("checkpoint-previous.pt")]:
        litter.unlink()
    shutil.rmtree(HERE / "__pycache__", ignore_errors=True)


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        write(Path(temporary))
