"""Tables as programs save them, as a DataFrame whose header is found by the names it must have."""

import csv
import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd

from dglib.data.spelling import comparable_name
from dglib.errors import DglibError, some
from dglib.storage import read_text

SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # rows
_WORKBOOKS = {".xls", ".xlsx", ".xlsm", ".ods", ".numbers"}


class NoHeader(DglibError):
    """The table lacks a column that was asked for."""


@dataclass
class Sheet:
    name: str
    frame: pd.DataFrame  # its index is each row's line in the file, or its position from 1
    separator: str | None = None  # None if it was not text

    def find(self, column: str) -> str:
        """The column of that name, in any letter case and spacing."""
        for name in self.frame.columns:
            if comparable_name(name) == comparable_name(column):
                return name
        raise _no_header(self.name, [column], list(self.frame.columns))

    def place(self, row: int, column: str) -> str:
        unit = "line" if self.separator else "row"
        return f"{self.name}, {unit} {self.frame.index[row]}, column {column!r}"


def _no_header(name: str, wanted: Sequence[str], header: Sequence[str]) -> NoHeader:
    absent = [
        repr(column)
        for column in wanted
        if comparable_name(column) not in map(comparable_name, header)
    ]
    seen = some((repr(cell[:40]) for cell in header if cell.strip()), 12) or "none"
    return NoHeader(f"{name} has no column {some(absent)}. Its columns are: {seen}.")


def read_sheet(source: Path | pd.DataFrame, wanted: Sequence[str]) -> Sheet:
    """A DataFrame, a Parquet file or delimited text, which must have the `wanted` columns."""
    if isinstance(source, pd.DataFrame):
        sheet = _typed("table", source)
    elif not isinstance(source, Path):
        raise DglibError(f"Expected a DataFrame or a path, not {type(source).__name__}.")
    elif source.suffix.lower() in _WORKBOOKS:
        raise DglibError(f"{source} is a workbook. Save its sheet as CSV UTF-8.")
    elif source.suffix.lower() in (".parquet", ".pq"):
        try:
            frame = pd.read_parquet(source)
        except ValueError as error:
            raise DglibError(f"Cannot read {source} as Parquet: {error}") from None
        sheet = _typed(str(source), frame)
    else:
        sheet = _delimited(source, wanted)
    counts = Counter(comparable_name(name) for name in sheet.frame.columns if name)
    if twice := [repr(name) for name in sheet.frame.columns if counts[comparable_name(name)] > 1]:
        raise DglibError(f"{sheet.name} has columns of the same name: {some(twice)}. Rename one.")
    if not set(map(comparable_name, wanted)) <= counts.keys():
        raise _no_header(sheet.name, wanted, list(sheet.frame.columns))
    if sheet.frame.empty:
        raise DglibError(f"{sheet.name} has no rows.")
    return sheet


def _typed(name: str, frame: pd.DataFrame) -> Sheet:
    frame = frame.set_axis([str(column).strip() for column in frame.columns], axis=1)
    return Sheet(name, frame.set_axis(range(1, len(frame) + 1)))


def _header(path: Path, text: str, wanted: Sequence[str]) -> tuple[str, int]:
    """The separator and the number of the first row that has every wanted name."""
    keys, rows, start = set(map(comparable_name, wanted)), [], text[:2_000_000]
    for separator in SEPARATORS:
        reader = csv.reader(io.StringIO(start), delimiter=separator, skipinitialspace=True)
        try:
            for number, row in enumerate(islice(reader, HEADER_WITHIN)):
                found = len(keys & set(map(comparable_name, row)))
                rows.append((found, sum(map(bool, row)), -number, separator, row))
        except csv.Error:  # with the wrong separator, a whole line is one overlong field
            continue
    whole = [row for row in rows if row[0] == len(keys)]
    if not whole:
        raise _no_header(str(path), wanted, max(rows)[-1] if rows else [])
    *_, number, separator, _ = max(whole, key=lambda row: (row[2], row[1]))
    return separator, -number


def _delimited(path: Path, wanted: Sequence[str]) -> Sheet:
    if not (text := read_text(path)).strip():
        raise DglibError(f"{path} is empty.")
    separator, above = _header(path, text, wanted)
    lines = io.StringIO(text)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    header = [" ".join(cell.split()) for cell in next(islice(reader, above, None))]
    while not header[-1]:
        header.pop()
    rows, width, first = {}, len(header), reader.line_num + 1
    # Strict, or a quote that is never closed would swallow the rows after it.
    reader, line = csv.reader(lines, reader.dialect, strict=True), first
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and cells[:width] != header:  # joined files repeat their header
                if len(cells) < width or any(cells[width:]):
                    raise csv.Error(f"{len(cells)} cells, where the header has {width}")
                rows[line] = cells[:width]
            line = first + reader.line_num
    except csv.Error as error:
        raise DglibError(
            f"{path}, line {line}: {error}. Remove notes and totals, and quote any cell that "
            f"holds {separator!r}."
        ) from None
    frame = pd.DataFrame(list(rows.values()), list(rows), header, dtype=object)
    return Sheet(str(path), frame, separator)
