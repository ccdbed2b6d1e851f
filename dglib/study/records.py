"""A sweep's folder: `sweep.json` has a grid for each call, and `records.jsonl` a line per run."""

import json
import os
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dglib.data.cache import digest
from dglib.errors import DglibError
from dglib.storage.files import atomic, damaged
from dglib.storage.formats import Optional, check_shape, read_stored
from dglib.storage.upgrades import upgrade_sweep
from dglib.tasks import SCALE_SHAPE

FORMAT = 2
SWEEP, RECORDS = "sweep.json", "records.jsonl"
Target = tuple[str, ...]  # domains held out together, in the data set's order
Columns = dict[str, tuple[Target, str]]  # by header: the runs' target, and the scored domain
Curve = list[float | None]
_NUMBER = int | float | None
_SHAPE = {"algorithm": str, "held_out": [str], "seed": int, "trial": int} | {
    key: Optional(shape)
    for key, shape in {
        "status": str,
        "error": str,
        "steps": [int],
        "val": [_NUMBER],
        "test": {str: [_NUMBER]},
        "oracle": {str: [_NUMBER]},
        "discrepancy": {str: _NUMBER},
        "gradient": {str: _NUMBER},
        "seconds": _NUMBER,
        "passes": _NUMBER,
        "hardware": str,
    }.items()
}
Grid = dict[str, Any]
MOST_TRIALS, MOST_SEEDS, MOST_RUNS = 10_000, 10_000, 1_000_000
_GRID_SHAPE = {
    "algorithms": [str],
    "targets": [[str]],
    "trials": int,
    "seeds": int | list,
    "leave_one_out": bool,
    "ensemble": Optional(bool),
    "single_sources": Optional(bool),
}
_DESCRIPTION_SHAPE = {
    **dict.fromkeys(("dataset", "preset", "split", "fingerprint"), str),
    "domains": [str],
    "preset_values": Optional(dict),
    "metric": Optional(SCALE_SHAPE),
    "grids": [_GRID_SHAPE],
    "algorithms": {
        str: {"backbone": str, "freeze": bool, "pretrained": bool, "refit": Optional(bool)}
    },
    "constant": Optional({str: float | None}),
    "code": Optional({str: {str: str}}),
    "overrides": Optional({str: dict}),
}


class Key(NamedTuple):
    algorithm: str
    held_out: Target
    seed: int
    trial: int

    @property
    def name(self) -> str:
        target = ", ".join(self.held_out)
        return f"{self.algorithm}, target {target}, seed {self.seed}, trial {self.trial}"


@dataclass
class Record:
    """One run. `val` and each curve of `test` have a value of `metric` for each of `steps`.

    `metrics` has every metric at the step that training-domain validation selects, under "val"
    and, by domain, under "target". A value is None where its metric is undefined.
    """

    algorithm: str
    held_out: list[str]
    seed: int
    trial: int
    status: str = "ok"  # or "diverged", "failed", or in DomainBed's folders "unfinished"
    error: str = ""
    drawn: dict[str, Any] = field(default_factory=dict)
    metric: str = "accuracy"
    steps: list[int] = field(default_factory=list)
    val: Curve = field(default_factory=list)
    test: dict[str, Curve] = field(default_factory=dict)
    oracle: dict[str, Curve] = field(default_factory=dict)  # last step's [val, test]
    metrics: dict[str, Any] = field(default_factory=dict)
    discrepancy: dict[str, float] = field(default_factory=dict)
    gradient: dict[str, float] = field(default_factory=dict)  # the method's, beside the task's
    seconds: float | None = None
    passes: float | None = None  # examples through the featurizer, in millions
    hardware: str = ""
    precision: str = ""  # of the backbone, if it was not fp32

    @property
    def key(self) -> Key:
        return Key(self.algorithm, tuple(self.held_out), self.seed, self.trial)

    def line(self) -> bytes:
        kept = {k: v for k, v in vars(self).items() if v not in ("", [], {}, None)}
        return json.dumps(kept, separators=(",", ":"), default=str).encode() + b"\n"


def run_folder(out: Path, key: Key) -> Path:
    """Names are users' text, so they reach the path as a hash. result.json has them in full."""
    return out / "runs" / f"{digest(key.algorithm, key.held_out)}-seed{key.seed}-trial{key.trial}"


def ensemble_label(algorithm: str) -> str:
    return f"{algorithm} ensemble"


def whole_lines(path: Path, skip: int = 0) -> Iterator[dict[str, Any]]:
    """A JSON-lines file after its first `skip` lines, without a last one that a kill cut short."""
    text = path.read_bytes() if path.exists() else b""
    lines = text.splitlines()
    for number, line in enumerate(lines[skip:], skip + 1):
        try:
            if line.strip():
                yield json.loads(line)
        except (ValueError, RecursionError) as error:
            if number < len(lines) or text.endswith(b"\n"):
                raise DglibError(
                    f"{path}, line {number}, is damaged: {error}\n"
                    "Put back a good copy, or delete that line: the sweep then repeats its run."
                ) from None


def read(folder: Path, skip: int = 0) -> dict[Key, Record]:
    records = (_record(line, folder / RECORDS) for line in whole_lines(folder / RECORDS, skip))
    return {record.key: record for record in records}


class Follower:
    """Keeps up with records that other shards add, and parses only the lines that are new.

    Each shard does so after every run, while the others wait for the folder's lock.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.seen = folder, b""
        self.records: dict[Key, Record] = {}

    def catch_up(self) -> dict[Key, Record]:
        """All the records. It leaves the file ready to be appended to, so it needs the lock."""
        path = self.folder / RECORDS
        text = path.read_bytes() if path.exists() else b""
        if not text.startswith(self.seen):  # it was rewritten, as when a shard begins or ends
            self.seen, self.records = b"", {}
        self.records |= read(self.folder, skip=len(self.seen.splitlines()))
        if not text.endswith(b"\n"):
            rewrite(self.folder, self.records.values())
            text = path.read_bytes()
        self.seen = text
        return dict(self.records)


def _record(line: Any, path: Path) -> Record:
    check_shape(line, _SHAPE, path, "a line")
    try:
        record = Record(**line)
    except TypeError as error:
        raise damaged(path, f"a line is no record: {error}") from None
    curves = [record.val, *record.test.values()]
    whole = not record.steps or set(record.test) == set(record.held_out)
    whole &= all(name in record.held_out and len(two) == 2 for name, two in record.oracle.items())
    if not whole or any(len(curve) != len(record.steps) for curve in curves):
        raise damaged(path, f"the curves of {record.key.name} do not match its steps.")
    return record


def append(folder: Path, record: Record) -> None:
    with (folder / RECORDS).open("ab") as file:
        file.write(record.line())
        file.flush()
        os.fsync(file.fileno())


def rewrite(folder: Path, records: Iterable[Record]) -> None:
    """In one order, whichever worker finished first."""
    with atomic(folder / RECORDS) as file:
        file.writelines(record.line() for record in sorted(records, key=lambda r: r.key))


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


def has_single_sources(about: dict[str, Any]) -> bool:
    """Whether the sweep trains on each source alone. A folder's grids all agree on that."""
    return about["grids"][0].get("single_sources", False)


def targets_of(about: dict[str, Any]) -> list[Target]:
    """All that any call has asked for, in the data set's order."""
    asked = {tuple(target) for grid in about["grids"] for target in grid["targets"]}
    in_order = sorted(asked, key=lambda target: [*map(about["domains"].index, target)])
    return in_order[::-1] if has_single_sources(about) else in_order


def columns(about: dict[str, Any]) -> Columns:
    """A table's columns. With single sources, a header names the source too."""
    found: Columns = {}
    for target in targets_of(about):
        prefix = ""
        if has_single_sources(about):
            prefix = "".join(f"{name} → " for name in about["domains"] if name not in target)
        found |= {prefix + domain: (target, domain) for domain in target}
    return found


def read_description(folder: Path) -> dict[str, Any] | None:
    path = folder / SWEEP
    if not path.is_file():
        return None
    about = upgrade_sweep(read_stored(path, FORMAT, _DESCRIPTION_SHAPE))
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
