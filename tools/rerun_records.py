"""Repeat some runs of stored sweeps, and say how far each is from its record.

From each folder it takes one run of each algorithm. With the same kind of processor and the same
torch, every gap should be 0.
"""

import argparse
import json
import random
import shutil
import tempfile
from pathlib import Path
from typing import Any

import dglib

Record = dict[str, Any]


def records(folder: Path) -> list[Record]:
    return [json.loads(line) for line in (folder / "records.jsonl").read_bytes().splitlines()]


def key(record: Record) -> list[Any]:
    return [record[name] for name in ("algorithm", "held_out", "seed", "trial")]


def rerun(folder: Path, record: Record) -> Record:
    """Resume a copy of the sweep that lacks this record."""
    about = json.loads((folder / "sweep.json").read_bytes())
    label, held_out, seed, trial = key(record)
    angles = [*map(float, about["domains"])] if about["dataset"].startswith("rotated") else None
    data = dglib.load(about["dataset"], angles=angles)
    options = about.get("overrides", {}).get(label, {}) | {"preset": about["preset"]}
    options |= {"targets": [held_out], "seeds": [seed], "trials": trial + 1, "progress": False}
    with tempfile.TemporaryDirectory() as copy:
        shutil.copy(folder / "sweep.json", copy)
        others = (json.dumps(each) + "\n" for each in records(folder) if each != record)
        Path(copy, "records.jsonl").write_text("".join(others), encoding="utf-8")
        dglib.sweep(data, [label], out=copy, **options)
        return next(each for each in records(Path(copy)) if key(each) == key(record))


def largest_gap(a: Record, b: Record) -> float:
    """Over the curves of source validation and of the targets."""
    curves = [(a["val"], b["val"]), *((a["test"][name], b["test"][name]) for name in a["test"])]
    return max(abs(x - y) for pair in curves for x, y in zip(*pair, strict=True))


def sample(folder: Path) -> list[Record]:
    runs = [run for run in records(folder) if run["status"] == "ok"]
    random.Random(0).shuffle(runs)
    one_each = {run["algorithm"]: run for run in runs}
    return [run for label, run in sorted(one_each.items()) if not label.endswith(" ensemble")]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    for folder in parser.parse_args().folders:
        for record in sample(folder):
            gap = largest_gap(record, rerun(folder, record))
            print(folder, *key(record), f"gap {gap:.6f}", flush=True)
