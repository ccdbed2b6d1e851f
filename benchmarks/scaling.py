"""Time and peak memory of the commands as their input grows, on generated data. Linux only."""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

import dglib


def _measure(arguments: list[str], cache: Path) -> tuple[float, float]:
    """Seconds, and megabytes without the mapped pages, which the system can drop at will."""
    command, started, peak = [sys.executable, "-m", "dglib", *arguments], time.perf_counter(), 0
    environment = os.environ | {"DGLIB_CACHE": str(cache)}
    child = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    while child.poll() is None:
        status = Path(f"/proc/{child.pid}/status").read_text().partition("RssAnon:")[2]
        peak = max(peak, int(status.split()[0]) if status else 0)
        time.sleep(0.005)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)
    return round(time.perf_counter() - started, 1), round(peak / 1024)


def _grow(write: Callable[[Path, int], None], sizes: list[int], options: str) -> dict[str, Any]:
    """The first size is so small that it measures start-up. No command finds a cache."""
    figures: dict[str, Any] = {"sizes": sizes}
    for size in sizes:
        with tempfile.TemporaryDirectory() as root:
            write(Path(root, "data"), size)
            commands = {
                "inspect": f"{root}/data",
                "train": f"{root}/data --target domain2 --out {root}/run {options}",
                "predict": f"{root}/run {root}/data --out {root}/labels.csv",
            }
            for name, rest in commands.items():
                seconds, megabytes = _measure([name, *rest.split()], Path(root, name))
                figures.setdefault(f"{name}_seconds", []).append(seconds)
                figures.setdefault(f"{name}_mb", []).append(megabytes)
    return figures


def _write_images(folder: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    for i in range(count):
        path = folder / f"domain{i % 3}/class{i % 2}/{i}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        blotches = rng.integers(256, size=(8, 8, 3), dtype=np.uint8)
        Image.fromarray(blotches).resize((240, 240)).save(path)


def _write_table(path: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    numbers = np.where(rng.random((count, 12)) < 0.05, np.nan, rng.normal(size=(count, 12)))
    frame = pd.DataFrame(numbers.round(4)).add_prefix("x")
    for name, kinds in {"ward": 20, "make": 5, "label": 2, "domain": 3}.items():
        frame[name] = np.char.add(name, rng.integers(kinds, size=count).astype(str))
    frame["seen"] = np.datetime64("2020-01-01") + rng.integers(2000, size=count)
    frame.to_csv(path, index=False)


def _write_wide_table(path: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, count)).round(4)).add_prefix("x")
    names = {"label": rng.integers(2, size=300), "domain": [f"domain{i % 3}" for i in range(300)]}
    pd.concat([frame, pd.DataFrame(names)], axis=1).to_csv(path, index=False)


def images() -> dict[str, Any]:
    # A narrow MLP, so that the network's own time and memory hide nothing.
    options = "--preset paper --steps 5 --set backbone=mlp --set width=8 --set device=cpu"
    return _grow(_write_images, [60, 2000, 20_000], options)


def rows() -> dict[str, Any]:
    return _grow(_write_table, [60, 50_000, 500_000], "--set device=cpu")


def columns() -> dict[str, Any]:
    """Of 300 rows. Loading is also timed within one process, without the start-up."""
    sizes, seconds = [300, 3000, 20_000], []
    with tempfile.TemporaryDirectory() as root:
        for size in sizes:
            _write_wide_table(path := Path(root, "wide.csv"), size)
            seconds.append(
                round(min(timeit.repeat(partial(dglib.load, path), number=1, repeat=2)), 3)
            )
    return _grow(_write_wide_table, sizes, "--set device=cpu") | {"load_seconds": seconds}


def _fit_seconds(rows: int, columns: int, sites: int, classes: int, **options: Any) -> float:
    """Of `fit` on a table, with its reading and its page, and without the start-up."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns)).round(4)
    scores = x[:, :10] @ rng.normal(size=(10, classes)) + rng.gumbel(size=(rows, classes))
    names = {"label": scores.argmax(1), "domain": np.arange(rows) % sites}
    with tempfile.TemporaryDirectory() as root:
        frame = pd.concat([pd.DataFrame(x).add_prefix("x"), pd.DataFrame(names)], axis=1)
        frame.to_csv(path := Path(root, "table.csv"), index=False)
        started = time.perf_counter()
        dglib.fit(path, out=Path(root, "run"), progress=False, **options)
        return round(time.perf_counter() - started, 1)


def fits() -> dict[str, Any]:
    """Every candidate runs, with 50 steps for a network. A site has 20 rows."""
    whole: dict[str, Any] = {"minutes": 100, "steps": 50, "eval_every": 25}
    _fit_seconds(100, 10, 4, 2, **whole)  # imports what the others need
    rows, columns, sites = [1000, 10_000, 100_000], [10, 100, 1000], [10, 100, 1000]
    return {
        "rows": rows,
        "rows_seconds": [_fit_seconds(count, 10, 4, 2, **whole) for count in rows],
        "columns": columns,
        "columns_seconds": [_fit_seconds(1000, count, 4, 2, **whole) for count in columns],
        "sites": sites,
        "sites_seconds": [_fit_seconds(20 * count, 10, count, 2, **whole) for count in sites],
        "budgets_seconds": (budgets := [15, 30, 60]),
        "with_budget_seconds": [_fit_seconds(3000, 200, 4, 30, minutes=s / 60) for s in budgets],
    }
