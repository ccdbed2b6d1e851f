"""Reading a sheet's columns as names, numbers, dates, categories or text."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from dglib.data.spelling import folded
from dglib.data.tables import cells
from dglib.data.tables.columns import Columns
from dglib.data.tables.sheets import Sheet
from dglib.errors import DglibError

_WHOLE = re.compile(r"(0|-?[1-9]\d{0,17})(?:[.,]0{1,2})?")


class Spelling(NamedTuple):
    """How the table that a run was trained on wrote its numbers and dates."""

    by_column: Mapping[str, str]
    separator: str | None


def read_names(sheet: Sheet, column: str) -> list[Any]:
    """A column that may have no gap. Whole numbers are numbers, in text too."""
    series = sheet.frame[column]
    if (gaps := np.flatnonzero(series.isna() | (series.astype(str).str.strip() == ""))).size:
        raise DglibError(
            f"{sheet.place(gaps[0], column)} is empty ({len(gaps):,} such in all). "
            "Fill it in, or remove the row."
        )
    whole = {value: _WHOLE.fullmatch(str(value)) for value in series.unique()}
    if all(whole.values()) and (sheet.separator or types.is_float_dtype(series)):
        return series.map({value: int(m[1]) for value, m in whole.items() if m}).tolist()
    return series.tolist()


class _Text:
    """A column as its distinct texts, and the number of each row's text. -1 is missing."""

    def __init__(self, sheet: Sheet, name: str) -> None:
        self.sheet, self.name, series = sheet, name, sheet.frame[name]
        cell_values = series.to_numpy(object, na_value="")
        if any(isinstance(v, np.ndarray | list | dict | bytes) for v in cell_values[:1000]):
            raise DglibError(
                f"{sheet.name}, column {name!r}, holds lists, records or bytes. "
                "Give each value a column of its own, or leave it out with --ignore."
            )
        texts = [" ".join(str(value).split()) for value in cell_values]
        self.codes, distinct = pd.factorize(
            np.array([None if cells.is_missing(text) else text for text in texts], object)
        )
        self.texts: list[str] = list(distinct)
        self.numbers = cells.numbers(self.texts)

    def kind(self) -> str:
        """What most of its cells are."""
        known = self.codes[self.codes >= 0]
        if not len(known) or np.mean(~np.isnan(np.fmax(*self.numbers.values()))[known]) > 0.5:
            return "number"
        dated = np.array([bool(cells.DATE.fullmatch(text)) for text in self.texts])
        if dated[known].mean() > 0.5:
            return "date"
        words = np.mean([text.count(" ") + 1 for text in self.texts])
        return "text" if words >= 4 and len(self.texts) > max(20, len(known) / 5) else "category"

    def decimal_marks(self) -> list[str]:
        """The decimal marks under which every cell is a number."""
        return [mark for mark, values in self.numbers.items() if not np.isnan(values).any()]

    def shown_mark(self) -> str | None:
        marks = self.decimal_marks()
        return marks[0] if len(marks) == 1 else None

    def by_row(self, values: Sequence[float] | np.ndarray) -> np.ndarray:
        return np.append(values, np.nan)[self.codes]

    def agreed(self, readings: Sequence[np.ndarray], kind: str, advice: str) -> np.ndarray:
        """The values, if the readings that fit every cell agree."""
        fitting = [reading for reading in readings if not np.isnan(reading).any()]
        if not fitting:
            bad = min(np.isnan(readings), key=np.sum)
            raise self._refusal(bad, f"is not a {kind} like the others. Correct it or empty it")
        if (differs := np.any([reading != fitting[0] for reading in fitting], axis=0)).any():
            raise self._refusal(differs, f"can be read as two {kind}s. {advice}")
        return self.by_row(fitting[0])

    def _refusal(self, bad: np.ndarray, problem: str) -> DglibError:
        code = int(bad.argmax())
        place = self.sheet.place(int((self.codes == code).argmax()), self.name)
        return DglibError(
            f"{place}: {self.texts[code][:40]!r} {problem}. For training, --categorical or "
            "--ignore can also name the column."
        )

    def categories(self) -> tuple[np.ndarray, list[str]]:
        keys = [m[1] if (m := _WHOLE.fullmatch(text)) else folded(text) for text in self.texts]
        codes, levels = pd.factorize(np.array(keys, object), sort=True)
        return self.by_row(codes), list(levels)


def read_numbers(sheet: Sheet, column: str) -> list[float]:
    """A column that may have no gap, read with the help of the file's other numbers."""
    read_names(sheet, column)
    try:
        values = read_columns(sheet, {column: "number"}).values[:, 0]
    except DglibError:  # perhaps 1,234, whose decimal mark other columns show
        others = {name: None for name in sheet.frame.columns if name}
        values = read_columns(sheet, others | {column: "number"}, only=column).values[:, 0]
    if (gaps := np.flatnonzero(np.isnan(values))).size:
        raise DglibError(
            f"{sheet.place(gaps[0], column)} is missing. Fill it in, or remove the row."
        )
    return values.tolist()


def read_columns(
    sheet: Sheet,
    wanted: Mapping[str, str | None],
    as_trained: Spelling | None = None,
    only: str | None = None,
) -> Columns:
    """The named columns, each as the given kind, or as what it holds if that is None."""
    kinds, values, texts = {}, {}, {}
    for name, kind in wanted.items():
        series = sheet.frame[sheet.find(name)]
        numeric = types.is_numeric_dtype(series) and not types.is_bool_dtype(series)
        if numeric and kind in (None, "number"):
            kinds[name], values[name] = "number", series.to_numpy(float, na_value=np.nan)
        elif types.is_datetime64_any_dtype(series) and kind in (None, "date"):
            kinds[name], values[name] = "date", cells.days(series)
        else:
            texts[name] = _Text(sheet, sheet.find(name))
            declared = isinstance(series.dtype, pd.CategoricalDtype)
            kinds[name] = kind or ("category" if declared else texts[name].kind())

    numbers = {name: text for name, text in texts.items() if kinds[name] == "number"}
    marks = _decimal_marks(numbers, sheet.separator, as_trained)
    kinds = {only: kinds[only]} if only else kinds
    levels, spellings = {}, {}
    for name in filter(texts.__contains__, kinds):
        text = texts[name]
        if kinds[name] in ("category", "text"):
            values[name], levels[name] = text.categories()
            continue
        if kinds[name] == "date":
            readings, advice = cells.dates(text.texts), "Write it as 2024-12-31"
            known = as_trained.by_column.get(name, "") if as_trained else ""
            if known in readings and not np.isnan(readings[known]).any():
                readings = {known: readings[known]}
        else:
            readings = {mark: text.numbers[mark] for mark in marks[name]}
            advice = "Save the table with commas between its cells, and decimal points"
        values[name] = text.agreed(list(readings.values()), kinds[name], advice)
        fitting = [way for way, reading in readings.items() if not np.isnan(reading).any()]
        if len(fitting) == 1:
            spellings[name] = fitting[0]
    for name in kinds:
        if (huge := np.flatnonzero(np.abs(values[name]) > 1e100)).size:
            place = sheet.place(huge[0], sheet.find(name))
            raise DglibError(f"{place} is infinite or over 1e100. Empty it, if it is unknown.")
    table = np.column_stack([values[name] for name in kinds])
    given = frozenset(name for name, kind in wanted.items() if kind)
    return Columns(table, kinds, levels, spellings, sheet.separator, given)


def _decimal_marks(
    columns: dict[str, _Text], separator: str | None, as_trained: Spelling | None
) -> dict[str, Collection[str]]:
    """The marks that each column may have. 1,234 alone is ambiguous.

    Training's mark settles it, if this file is written as that one was. If not, the file's other
    numbers do, or else its commas.
    """
    shown = {name: mark for name, text in columns.items() if (mark := text.shown_mark())}
    usual = set(shown.values()) or ({"."} if separator in (",", None) else {".", ","})
    trained: Mapping[str, str] = {}
    if as_trained:
        alike = [as_trained.by_column[n] == shown[n] for n in shown if n in as_trained.by_column]
        if all(alike) and (alike or separator in (as_trained.separator, None)):
            trained = as_trained.by_column
    return {
        name: trained.get(name, usual) if len(text.decimal_marks()) == 2 else ".,"
        for name, text in columns.items()
    }
