"""Measurements of whole processes: start-up, and a sweep's workers."""

import gzip
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import dglib
from dglib.data.benchmarks import digits

# Each prints the time at which it holds a model, an optimiser and the first batch.
OUR_START = """
import time, dglib
class Stop(dglib.Algorithm):
    def update(self, batch):
        print(time.time())
        raise SystemExit
dglib.train("rotated-mnist", "75", Stop, backbone="convnet", batch_size=64, progress=False)
"""
THEIR_START = """
import sys, time
from domainbed import algorithms, datasets, hparams_registry
from domainbed.lib.fast_data_loader import InfiniteDataLoader
hparams = hparams_registry.default_hparams("ERM", "RotatedMNIST")
data = datasets.RotatedMNIST(sys.argv[1], [5], hparams)
loaders = [InfiniteDataLoader(data[d], None, 64, data.N_WORKERS) for d in range(5)]
algorithms.ERM(data.input_shape, 10, 5, hparams)
next(zip(*loaders))
print(time.time())
"""
ONLY_TORCH = """
import time, torch
torch.optim.Adam([torch.zeros(1, requires_grad=True)])
print(time.time())
"""


def start_up(checkout: Path | None) -> dict[str, Any]:
    """From launching Python to the first step, on all 70,000 digits, with nothing cached."""

    def seconds(code: str, *args: str, cwd: Path | None = None) -> float:
        started = time.time()
        printed = subprocess.check_output(
            [sys.executable, "-W", "ignore", "-c", code, *args], cwd=cwd
        )
        return float(printed.split()[-1]) - started

    with tempfile.TemporaryDirectory() as root:
        raw = Path(root, "MNIST", "raw")
        raw.mkdir(parents=True)
        for file in digits.FILES.locate().rglob("*.gz"):
            (raw / file.stem).write_bytes(gzip.decompress(file.read_bytes()))
        figures: dict[str, Any] = {
            "seconds": median(seconds(OUR_START) for _ in range(3)),
            "torch_and_adam_seconds": median(seconds(ONLY_TORCH) for _ in range(3)),
        }
        if checkout:
            theirs = median(seconds(THEIR_START, root, cwd=checkout) for _ in range(3))
            figures |= {"peer": "DomainBed", "peer_seconds": theirs}
            figures["speed_up"] = theirs / figures["seconds"]
    return figures


def sweep() -> dict[str, Any]:
    """16 runs by one worker and by two, once the workers have started."""
    data = dglib.load("rotated-mnist-5k")

    def timed(workers: int, seeds: int, steps: int) -> tuple[float, float]:
        with tempfile.TemporaryDirectory() as out:
            options: dict[str, Any] = {"targets": ["75"], "steps": steps, "progress": False}
            started = time.perf_counter()
            study = dglib.sweep(data, ["erm"], out=out, seeds=seeds, workers=workers, **options)
            return time.perf_counter() - started, study.runs["seconds"].sum()

    timed(1, 1, 1)
    start, _ = timed(2, 2, 1)
    (one, training), (two, _) = timed(1, 16, 1000), timed(2, 16, 1000)
    return {
        "seconds_per_run": one / 16,
        "two_workers_speed_up": one / two,
        "overhead": 1 - training / one,
        "worker_start_seconds": start,
    }
