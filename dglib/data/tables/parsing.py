"""Reading a sheet's columns as names, numbers, dates or categories."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from dglib.data.spelling import folded
from dglib.data.tables import cells
from dglib.data.tables.columns import Columns
from dglib.data.tables.sheets import Sheet
from dglib.errors import DglibError

_WHOLE = re.compile(r"(0|-?[1-9]\d{0,17})(?:[.,]0{1,2})?")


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
        texts = [" ".join(str(v).split()) for v in series.astype(object).where(series.notna(), "")]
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
        return "date" if dated[known].mean() > 0.5 else "category"

    def decimal_marks(self) -> list[str]:
        """The decimal marks under which every cell is a number."""
        return [mark for mark, values in self.numbers.items() if not np.isnan(values).any()]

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


def read_columns(sheet: Sheet, wanted: Mapping[str, str | None]) -> Columns:
    """The named columns, each as the given kind, or as what it holds if that is None."""
    kinds, levels, values, texts = {}, {}, {}, {}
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

    # 1,234 alone is ambiguous. The file's other numbers, or else its commas, tell the mark.
    shown = [text.decimal_marks() for name, text in texts.items() if kinds[name] == "number"]
    usual = {marks[0] for marks in shown if len(marks) == 1}
    usual = usual or ({"."} if sheet.separator in (",", None) else {".", ","})
    for name, text in texts.items():
        if kinds[name] == "category":
            values[name], levels[name] = text.categories()
        elif kinds[name] == "date":
            values[name] = text.agreed(cells.dates(text.texts), "date", "Write it as 2024-12-31")
        else:
            marks = usual if len(text.decimal_marks()) == 2 else text.numbers
            advice = "Save the table with commas between its cells, and decimal points"
            values[name] = text.agreed([text.numbers[mark] for mark in marks], "number", advice)
    for name, column in values.items():
        if (huge := np.flatnonzero(np.abs(column) > 1e100)).size:
            place = sheet.place(huge[0], sheet.find(name))
            raise DglibError(f"{place} is infinite or over 1e100. Empty it, if it is unknown.")
    return Columns(np.column_stack([values[name] for name in kinds]), kinds, levels)
