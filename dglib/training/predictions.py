"""`dglib predict`: label files, folders and tables, and write the labels as CSV."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from dglib.data.preprocessing import Found
from dglib.errors import DglibError
from dglib.storage import atomic, spreadsheet_text
from dglib.training import checkpoints
from dglib.training.folder import MARKER
from dglib.training.run import HISTORY, RESULT, WEIGHTS, Run

_SIGNS_OF_WORK = WEIGHTS, MARKER, "sweep.json"  # a folder with one of these is a run's or a sweep's
_OUR_FILES = {*_SIGNS_OF_WORK, RESULT, HISTORY, checkpoints.NEWEST, checkpoints.PREVIOUS}
_OUR_FILES |= {"records.jsonl", ".lock", ".stop"}


def write_predictions(run: Run, inputs: Sequence[Path], out: Path) -> list[str]:
    """Returns the faults of the examples that could not be read. Their rows have no label."""
    if absent := [path for path in inputs if not path.exists()]:
        raise DglibError(f"{absent[0]} does not exist.")
    _refuse_overwriting(out, inputs)
    found = run._preprocessor.find(inputs)
    _refuse_overwriting(out, (path for each in found for path in each.files))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["input", "label", "confidence"])
    writer.writerows(map(spreadsheet_text, row) for each in found for row in _rows(run, each))
    out.parent.mkdir(parents=True, exist_ok=True)
    with atomic(out) as file:
        file.write(text.getvalue().encode(errors="surrogateescape"))
    return [fault for each in found for fault in each.faults.values()]


def _refuse_overwriting(out: Path, inputs: Iterable[Path]) -> None:
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise DglibError(f"{out} is an input. Choose another --out.")
    real = out.resolve()
    if real.name.lower() in _OUR_FILES and any(real.with_name(n).exists() for n in _SIGNS_OF_WORK):
        raise DglibError(f"{out} is part of a run or a sweep. Choose another --out.")


def _rows(run: Run, found: Found) -> Iterator[tuple[str, Any, float | None]]:
    predictions = iter([] if found.inputs is None else run._predictions(found.inputs))
    for place, name in enumerate(found.names):
        if place in found.faults:
            yield name, "", None
        else:
            p = next(predictions)
            yield name, run.result["classes"][p.argmax()], round(float(p.max()), 4)
