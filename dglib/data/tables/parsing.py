"""Reading a sheet's columns as names, numbers, dates, categories or text.

Whatever took judgement is a column's *reading*. A run stores it, and reads new tables by it.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from dglib.data.names import folded, synonyms, truth_values
from dglib.data.tables import cells, dates, words
from dglib.data.tables.columns import Columns, Reading
from dglib.data.tables.sheets import Sheet
from dglib.errors import DglibError, some

_WHOLE = re.compile(r"(0|-?[1-9]\d{0,17})(?:[.,]0{1,2})?")
STRPTIME_LAST_YEAR = 2068  # of two-digit years, in a run that stored no reading


class Trained(NamedTuple):
    """The table that a run was trained on."""

    columns: Mapping[str, Mapping[str, Any]]  # by name, as the run stores them
    separator: str | None


def read_names(sheet: Sheet, column: str) -> list[Any]:
    """A column that may have no gap. Whole numbers are numbers, in text too."""
    series = sheet.frame[column]
    if (gaps := np.flatnonzero(series.isna() | (series.astype(str).str.strip() == ""))).size:
        raise DglibError(
            f"{sheet.place(int(gaps[0]), column)} is empty ({len(gaps):,} such in all). "
            "Fill it in, or remove the row."
        )
    whole = {value: _WHOLE.fullmatch(str(value)) for value in series.unique()}
    if all(whole.values()) and (sheet.separator or types.is_float_dtype(series)):
        return series.map({value: int(m[1]) for value, m in whole.items() if m}).tolist()
    return series.tolist()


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
            f"{sheet.place(int(gaps[0]), column)} is missing, or a code for that. Fill it in, "
            "or remove the row."
        )
    return values.tolist()


class _Column:
    """One column on its way to numbers. `trained` is a run's column, when this is for `predict`."""

    def __init__(
        self,
        sheet: Sheet,
        name: str,
        kind: str | None,
        missing: Sequence[str],
        trained: Mapping[str, Any] | None,
    ) -> None:
        self.sheet, self.name, self.trained = sheet, sheet.find(name), trained
        self.series = series = sheet.frame[self.name]
        self.reading: Reading = {"missing": list(missing)} if missing else {}
        if trained is not None:
            self.reading = dict(trained.get("reading", {}))
        self.is_literal = trained is not None and "reading" not in trained
        self.judgements: list[str] = []
        self.levels: list[str] | None = None
        self.spelling: str | None = None  # the decimal mark, or the order of day and month
        self.texts: list[str] = []

        numeric = types.is_numeric_dtype(series) and not types.is_bool_dtype(series)
        dated = types.is_datetime64_any_dtype(series)
        own_kind = "number" if numeric else "date" if dated else None
        self.is_typed = own_kind is not None and kind in (None, own_kind)
        if not self.is_typed:
            self._find_texts()
            declared = isinstance(series.dtype, pd.CategoricalDtype)
            own_kind = kind or ("category" if declared else self._usual_kind())
        self.kind = own_kind or ""

    def _find_texts(self) -> None:
        """The distinct texts, and the number of each row's text. -1 is missing."""
        cell_values = self.series.to_numpy(object, na_value="")
        if any(isinstance(v, np.ndarray | list | dict | bytes) for v in cell_values[:1000]):
            raise DglibError(
                f"{self.sheet.name}, column {self.name!r}, holds lists, records or bytes. "
                "Give each value a column of its own, or leave it out with --ignore."
            )
        codes, written = pd.factorize(
            np.array([" ".join(str(v).split()) for v in cell_values], object)
        )
        named, kept = (
            set(map(folded, self.reading.get("missing", []))),
            self.reading.get("kept", []),
        )
        is_gap = np.array([cells.is_missing(t) and t.casefold() not in kept for t in written])
        if named:
            is_gap |= [_level(text) in named for text in written]
        self.gaps = {text.casefold() for text in written[is_gap]} - named
        self.texts = list(written[~is_gap])
        self.codes = np.where(is_gap, -1, np.cumsum(~is_gap) - 1)[codes]

        self.cells = [cells.Cell(text) for text in self.texts]
        if not self.is_literal and not cells.are_plain(self.texts):
            self.cells = list(map(cells.split, self.texts))
        self.numbers = cells.numbers([cell.number for cell in self.cells])

    def _usual_kind(self) -> str:
        """What most of its cells are."""
        if not self.texts:
            return "number"
        if self._truth_values() and not cells.are_plain(self.texts):
            return "category"
        counts, values = np.bincount(self.codes[self.codes >= 0]), np.fmax(*self.numbers.values())
        has_unit = any(cell.unit for cell in self.cells)
        if (has_unit or np.isnan(values).any()) and dates.are_dates(self.texts, counts):
            return "date"
        if cells.are_measurements(self.cells, values, counts):
            return "number"
        varied = len(self.texts) > max(20, counts.sum() / 5)
        return "text" if varied and np.mean([*map(words.count, self.texts)]) >= 4 else "category"

    def _truth_values(self) -> list[str]:
        """ "yes" or "no" for each text, if every one means either."""
        levels = [_level(text) for text in self.texts[:50]]
        meanings = truth_values([*levels, *"yntf"] if self.trained else levels)
        return [meanings[level] for level in levels] if meanings.keys() >= set(levels) else []

    def decimal_marks(self) -> list[str]:
        """The decimal marks under which every cell is a number."""
        return [mark for mark, values in self.numbers.items() if not np.isnan(values).any()]

    def read(self, marks: Collection[str]) -> np.ndarray:
        """A number, a date in days, or a place in `levels` for each row. NaN is missing."""
        if self.kind in ("category", "text"):
            return self._categories()
        values = self._numbers(marks) if self.kind == "number" else self._dates()
        if (huge := np.flatnonzero(np.abs(values) > 1e100)).size:
            place = self.sheet.place(int(huge[0]), self.name)
            raise DglibError(f"{place} is infinite or over 1e100. Empty it, if it is unknown.")
        return values

    def _by_row(self, values: Sequence[float] | np.ndarray) -> np.ndarray:
        return np.append(values, np.nan)[self.codes]

    def _refusal(self, bad: Sequence[bool] | np.ndarray, problem: str) -> DglibError:
        code = int(np.argmax(bad))
        place = self.sheet.place(int((self.codes == code).argmax()), self.name)
        options = " For training, --categorical or --ignore can also name the column."
        return DglibError(
            f"{place}: {self.texts[code][:40]!r} {problem}.{'' if self.trained else options}"
        )

    def _agreed(self, readings: Mapping[str, np.ndarray], advice: str) -> np.ndarray:
        """Each text's value, if the readings that fit every cell agree."""
        fitting = {way: values for way, values in readings.items() if not np.isnan(values).any()}
        if not fitting:
            bad = min((np.isnan(values) for values in readings.values()), key=np.count_nonzero)
            mend = "Correct it or empty it" + ("" if self.trained else ", or name it in --missing")
            raise self._refusal(bad, f"is not a {self.kind} like the others. {mend}")
        first, *others = fitting.values()
        if others and (differs := others[0] != first).any():
            raise self._refusal(differs, f"can be read as two {self.kind}s. {advice}")
        self.spelling = None if others else next(iter(fitting))
        return first

    def _numbers(self, marks: Collection[str]) -> np.ndarray:
        if self.is_typed:
            values = self.series.to_numpy(float, na_value=np.nan)
            return self._in_one_unit(self._without_codes(values), np.zeros(len(values), bool))
        if self.trained and not self.is_literal and (meanings := self._truth_values()):
            return self._by_row(np.equal(meanings, "yes"))
        advice = "Save the table with commas between its cells, and decimal points"
        by_text = self._agreed({mark: self.numbers[mark] for mark in marks}, advice)
        if any(cell.is_bound for cell in self.cells):
            self.judgements.append("a bound, such as > 120, is read as its number")
        self._find_unit()
        has_unit = self._by_row([bool(cell.unit) for cell in self.cells]) == 1
        return self._in_one_unit(self._without_codes(self._by_row(by_text)), has_unit)

    def _find_unit(self) -> None:
        units = [cell.unit for cell in self.cells]
        if unit := self.reading.get("unit") or next(filter(None, units), None):
            self.reading["unit"] = unit
        if any(other := [each not in ("", unit) for each in units]):
            raise self._refusal(other, f"is not in {unit} like the others. Convert it")

    def _in_one_unit(self, values: np.ndarray, has_unit: np.ndarray) -> np.ndarray:
        """A percentage becomes a fraction. Cells without the unit must fit those that have it."""
        unit, bare = self.reading.get("unit"), ~has_unit & ~np.isnan(values)
        if unit == "%":
            return self._as_fractions(values, has_unit, bare)
        if unit:
            self.judgements.append("the unit is dropped from the numbers")
        is_mixed = has_unit.any() and bare.any() and not self.trained
        if unit and is_mixed and not cells.fit_together(values[bare], values[has_unit], unit):
            lacks = [not cell.unit for cell in self.cells]
            raise self._refusal(lacks, f"may not be in {unit}, as others are. Write all alike")
        return values

    def _as_fractions(
        self, values: np.ndarray, has_sign: np.ndarray, bare: np.ndarray
    ) -> np.ndarray:
        """45 beside 45% is 45%, and so is 0.45."""
        typical = cells.size(values[has_sign]) / 100
        if self.trained and self.trained["scale"]:
            typical = np.hypot(self.trained["mean"], 1 / self.trained["scale"])
        if self.trained and "unit" not in self.trained["reading"]:  # training had no sign
            fractions = cells.is_hundredfold(values[has_sign], typical)
            return np.where(has_sign & fractions, values / 100, values)
        if bare.any():
            as_percent = cells.is_hundredfold(values[bare], typical)
            meaning = (
                "percentages"
                if self.reading.setdefault("bare_percent", as_percent)
                else "fractions"
            )
            self.judgements.append(f"numbers without a percent sign are read as {meaning}")
        return np.where(has_sign | self.reading.get("bare_percent", False), values / 100, values)

    def _without_codes(self, values: np.ndarray) -> np.ndarray:
        if self.is_literal:
            return values
        compared = np.append(values, self._trained_values())  # a new site may have its own code
        found = cells.missing_codes(compared, self.kind == "date")
        if found := [code for code in found if not (self.trained and 0 < code < 99)]:
            self.reading["codes"] = sorted({*self.reading.get("codes", []), *found})
            written = "a date" if self.kind == "date" else some(f"{code:g}" for code in found)
            self.judgements.append(f"{written}, far from all other values, is read as missing")
        named = [cells.number(text, ".") for text in self.reading.get("missing", [])]
        return np.where(np.isin(values, [*self.reading.get("codes", []), *named]), np.nan, values)

    def _trained_values(self) -> np.ndarray:
        """Evenly spaced over training's range, in the unit in which they were written."""
        if not self.trained or "range" not in self.trained:
            return np.empty(0)
        low, high = self.trained["range"]
        return np.linspace(low, high, 20) * (100 if self.reading.get("unit") == "%" else 1)

    def _dates(self) -> np.ndarray:
        if self.is_typed:
            return self._without_codes(dates.days(self.series))
        if not self.trained and dates.have_short_year_first(self.texts):
            self.reading["year_first"] = True
            self.judgements.append("the first two digits are read as the year")
        year_first = self.reading.get("year_first", False)
        last = STRPTIME_LAST_YEAR if self.is_literal else self.reading.get("last_year")
        if last is None and not year_first and (last := dates.last_year(self.texts)):
            self.reading["last_year"] = last
            self.judgements.append(f"a two-digit year is read as one from {last - 99} to {last}")
        readings = dates.readings(self.texts, last, year_first)
        known = (self.trained or {}).get("spelling", "").replace("%y", "%Y")
        if known in readings and not np.isnan(readings[known]).any():
            readings = {known: readings[known]}
        return self._without_codes(self._by_row(self._agreed(readings, "Write it as 2024-12-31")))

    def _categories(self) -> np.ndarray:
        if self.kind == "category" and not self.trained:
            self._keep_words_that_are_no_gap()
        levels = [_level(text) for text in self.texts]
        if self.kind == "category" and not self.is_literal:
            levels = self._with_synonyms_joined(levels)
        codes, distinct = pd.factorize(np.array(levels, object), sort=True)
        self.levels = list(distinct)
        return self._by_row(codes)

    def _keep_words_that_are_no_gap(self) -> None:
        """ "None" is a grade. A dash is a result beside a plus, or where gaps are left empty."""
        dash_is_kept = "" in self.gaps or any("+" in text for text in self.texts)
        if kept := sorted(
            self.gaps & (cells.GRADES if dash_is_kept else cells.GRADES - cells.DASHES)
        ):
            self.reading["kept"] = kept
            self.judgements.append(f"{some(map(repr, kept))} is a category, and not a gap")
            self._find_texts()

    def _with_synonyms_joined(self, levels: list[str]) -> list[str]:
        known = (self.trained or {}).get("categories", [])
        meanings = synonyms({*levels, *known})
        as_trained = {meanings.get(level): level for level in known}
        joined = {
            level: as_trained.get(meanings[level], meanings[level])
            for level in levels
            if level in meanings and level not in known
        }
        if changed := [f"{old!r} as {new!r}" for old, new in joined.items() if old != new]:
            self.judgements.append(f"it reads {some(changed, 4)}")
        return [joined.get(level, level) for level in levels]


def _level(text: str) -> str:
    return match[1] if (match := _WHOLE.fullmatch(text)) else folded(text)


def read_columns(
    sheet: Sheet,
    wanted: Mapping[str, str | None],
    trained: Trained | None = None,
    only: str | None = None,
    missing: Sequence[str] = (),
) -> Columns:
    """The named columns, each as the given kind, or as what it holds if that is None.

    Each reading that took judgement is added to the sheet's notes.
    """
    columns = {
        name: _Column(sheet, name, kind, missing, trained.columns[name] if trained else None)
        for name, kind in wanted.items()
    }
    marks = _decimal_marks(columns, sheet.separator, trained)
    columns = {only: columns[only]} if only else columns
    values = np.column_stack([column.read(marks.get(name, "")) for name, column in columns.items()])
    judged = defaultdict(list)
    for name, column in columns.items():
        for judgement in column.judgements:
            judged[judgement].append(repr(name))
    sheet.notes += [f"In column {some(names)}, {what}." for what, names in judged.items()]
    return Columns(
        values,
        kinds={name: column.kind for name, column in columns.items()},
        levels={name: c.levels for name, c in columns.items() if c.levels is not None},
        spellings={name: column.spelling for name, column in columns.items() if column.spelling},
        separator=sheet.separator,
        readings={name: column.reading for name, column in columns.items()},
    )


def _decimal_marks(
    columns: dict[str, _Column], separator: str | None, trained: Trained | None
) -> dict[str, Collection[str]]:
    """The marks that each column of numbers may have. 1,234 alone is ambiguous.

    Training's mark settles it, if this file is written as that one was. If not, the file's other
    numbers do, or else its commas.
    """
    written = {n: c for n, c in columns.items() if c.kind == "number" and not c.is_typed}
    possible = {name: column.decimal_marks() for name, column in written.items()}
    shown = {name: marks[0] for name, marks in possible.items() if len(marks) == 1}
    usual = set(shown.values()) or ({"."} if separator in (",", None) else {".", ","})
    settled: Mapping[str, str] = {}
    if trained:
        before = {n: c["spelling"] for n, c in trained.columns.items() if "spelling" in c}
        alike = [before[name] == shown[name] for name in shown if name in before]
        if all(alike) and (alike or separator in (trained.separator, None)):
            settled = before
    return {
        name: settled.get(name, usual) if len(marks) == 2 else ".,"
        for name, marks in possible.items()
    }
