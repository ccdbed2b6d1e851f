"""A sweep's folder: `sweep.json` says what was asked, and `records.jsonl` has a line per run."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from dglib.data.cache import digest
from dglib.errors import DglibError
from dglib.storage.files import atomic, damaged
from dglib.storage.formats import Optional, check_shape

FORMAT = 2
SWEEP, RECORDS = "sweep.json", "records.jsonl"
Target = tuple[str, ...]  # domains held out together, in the data set's order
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
    metrics: dict[str, Any] = field(default_factory=dict)  # not in format 1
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


def whole_lines(path: Path) -> Iterator[dict[str, Any]]:
    """A JSON-lines file, without a last line that a kill cut short."""
    text = path.read_bytes() if path.exists() else b""
    lines = text.splitlines()
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield json.loads(line)
        except (ValueError, RecursionError) as error:
            if number < len(lines) or text.endswith(b"\n"):
                raise DglibError(
                    f"{path}, line {number}, is damaged: {error}\n"
                    "Put back a good copy, or delete that line: the sweep then repeats its run."
                ) from None


def read(folder: Path) -> dict[Key, Record]:
    records = (_record(line, folder / RECORDS) for line in whole_lines(folder / RECORDS))
    return {record.key: record for record in records}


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
