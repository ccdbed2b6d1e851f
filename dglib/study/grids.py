"""What a sweep was asked for: a grid for each call, and `sweep.json` for all of them."""

from collections.abc import Container, Iterable, Iterator
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np

from dglib.errors import DglibError
from dglib.storage.files import damaged
from dglib.storage.formats import Optional, read_stored
from dglib.storage.upgrades import upgrade_sweep
from dglib.study import records
from dglib.study.records import Key, Target
from dglib.tasks import SCALE_SHAPE

Grid = dict[str, Any]
MOST_TRIALS, MOST_SEEDS, MOST_RUNS = 10_000, 10_000, 1_000_000
SHAPE = {
    "algorithms": [str],
    "targets": [[str]],
    "trials": int,
    "seeds": int | list,
    "leave_one_out": bool,
    "ensemble": Optional(bool),
}
_DESCRIPTION_SHAPE = {
    **dict.fromkeys(("dataset", "preset", "split", "fingerprint"), str),
    "domains": [str],
    "preset_values": Optional(dict),
    "metric": Optional(SCALE_SHAPE),
    "grids": [SHAPE],
    "algorithms": {str: {"backbone": str, "freeze": bool, "pretrained": bool}},
    "constant": Optional({str: float | None}),
    "code": Optional({str: {str: str}}),
    "overrides": Optional({str: dict}),
}


def check_count(name: str, count: object, most: int) -> None:
    if not isinstance(count, int) or not 1 <= count <= most:
        raise DglibError(f"{name} must be a whole number from 1 to {most:,}, not {count!r}.")


def listed_seeds(seeds: int | Iterable[int]) -> int | list[int]:
    """A count stays one. A list is read no further than just past the limit."""
    if not isinstance(seeds, Iterable):
        return seeds
    return sorted({np.asarray(seed).item() for seed in islice(seeds, MOST_SEEDS + 1)})


def check_size(grid: Grid, domains: list[str]) -> None:
    seeds = len(grid["seeds"]) if isinstance(grid["seeds"], list) else grid["seeds"]
    check_count("trials", grid["trials"], MOST_TRIALS)
    check_count("seeds", seeds, MOST_SEEDS)
    runs = grid["trials"] * seeds * len(_held_out(grid, domains)) * len(grid["algorithms"])
    if runs > MOST_RUNS:
        raise DglibError(f"That sweep has {runs:,} runs, and the limit is {MOST_RUNS:,}.")


def with_one_more(target: Target, domains: list[str]) -> dict[str, Target]:
    """For each source, what a run holds out when that source is left out as well."""
    sources = [d for d in domains if d not in target]
    return {s: tuple(d for d in domains if d in target or d == s) for s in sources}


def seeds_of(grid: Grid) -> list[int]:
    """`seeds` is a count from 0, or the seeds themselves."""
    return list(range(grid["seeds"])) if isinstance(grid["seeds"], int) else grid["seeds"]


def _held_out(grid: Grid, domains: list[str]) -> list[Target]:
    held_out = [tuple(target) for target in grid["targets"]]
    if grid["leave_one_out"]:
        held_out += [more for t in held_out for more in with_one_more(t, domains).values()]
    return list(dict.fromkeys(held_out))


def planned(grid: Grid, domains: list[str]) -> Iterator[Key]:
    """A grid's runs, trial by trial, so that a sweep cut short has even search budgets."""
    axes = range(grid["trials"]), seeds_of(grid), _held_out(grid, domains), grid["algorithms"]
    for trial, seed, held_out, algorithm in product(*axes):
        yield Key(algorithm, held_out, seed, trial)


def with_grid(
    grids: list[Grid], asked: Grid, done: Container[Key], domains: list[str]
) -> list[Grid]:
    """A folder's grids after one more call. One that was left unfinished gives way to less."""
    updated: list[Grid] = []
    for grid in [*grids, asked]:
        if not all(key in done for key in planned(grid, domains)):
            grid = _shrunk(grid, asked)
        if grid not in updated:
            updated.append(grid)
    return updated


def _shrunk(grid: Grid, asked: Grid) -> Grid:
    shrunk = grid | {"trials": min(grid["trials"], asked["trials"])}
    shrunk["leave_one_out"] = grid["leave_one_out"] and asked["leave_one_out"]
    if not asked.get("ensemble"):
        shrunk.pop("ensemble", None)
    if set(seeds_of(asked)) < set(seeds_of(grid)):
        shrunk["seeds"] = asked["seeds"]
    for axis in ("algorithms", "targets"):
        if all(item in grid[axis] for item in asked[axis]):
            shrunk[axis] = asked[axis]
    return shrunk


def read_description(folder: Path) -> dict[str, Any] | None:
    path = folder / records.SWEEP
    if not path.is_file():
        return None
    about = upgrade_sweep(read_stored(path, records.FORMAT, _DESCRIPTION_SHAPE))
    if not about["grids"]:
        raise damaged(path, "it asks for no runs.")
    for grid in about["grids"]:
        if not all(target and {*target} <= {*about["domains"]} for target in grid["targets"]):
            raise damaged(path, "a target is none of its domains.")
        try:
            check_size(grid, about["domains"])
        except DglibError as error:
            raise damaged(path, error) from None
    return about
