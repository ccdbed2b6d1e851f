"""What sites add to a measurement: a unit, a bound, or a code that means unknown."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dglib.data.spelling import comparable_name

MANY_VALUES = 10  # distinct ones. Fewer make a plausible set of categories.
_CELL = re.compile(
    r"(?P<bound>[<>≤≥~≈]=?)? ?(?P<sign>[(+−-])?"
    r"(?P<before>(?:[^\W\d_]{0,3}[$€£¥₹₩₽₺₪]|[^\W\d_]{2,3}\.?) ?)?"
    r"(?P<number>[+−-]? ?[.,]?\d(?:[\d.,'’ ]*\d)?[.,]?(?:[eE][+-]?\d+)?)(?P<plus>\+)? ?"
    r"(?P<after>(?:[^\W\d_]|[%‰°℃℉㎎㎏㎝/$€£¥₹₩₽₺₪])[^()]{0,15})?(?P<close>\))?"
)
_FROM_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_CODE = re.compile(r"-?([789])\1*[6-9]?(\.[789]+)?|-1")  # 9, -99, 998, 7777, 999.9
_INTEGER_LIMITS = {2**bits - less for bits in (15, 16, 31, 32) for less in (0, 1)}
_DATE_CODES = {-25569, -25568, -25567, 0, 2932896}  # days of 1900 and before, 1970 and 9999


class Cell(NamedTuple):
    number: str  # the whole text, if it is no measurement
    unit: str = ""
    is_bound: bool = False  # as "> 120" and "90+" are
    unit_is_first: bool = False


def split(text: str) -> Cell:
    if not (match := _CELL.fullmatch(text.translate(_FROM_FULL_WIDTH))):
        return Cell(text)
    part = match.groupdict("")
    unit = comparable_name(part["before"] + part["after"]).rstrip(".")
    unit = unit.removesuffix("s") if len(unit) > 2 else unit  # "1 year" beside "2 years"
    number = part["sign"] + part["number"] + part["close"]
    return Cell(number, unit, bool(part["bound"] or part["plus"]), bool(part["before"]))


def are_measurements(cells: Sequence[Cell], values: np.ndarray, counts: np.ndarray) -> bool:
    """Whether most cells are numbers, and not names with a number in them, like "Ward 12"."""
    is_number = ~np.isnan(values)
    exact = is_number & ~np.array([cell.is_bound for cell in cells])
    if counts[is_number].sum() <= counts.sum() / 2 or not exact.any():
        return False
    numbers = [cell for cell, fits in zip(cells, is_number, strict=True) if fits]
    units, distinct = {cell.unit for cell in numbers} - {""}, np.unique(values[is_number])
    if len(units) > 3 or (len(units) > 1 and len(distinct) < MANY_VALUES):
        return False
    named = [cell for cell in numbers if cell.unit_is_first and not _has_currency_sign(cell.unit)]
    if not named or (distinct % 1).any():
        return True
    serial = np.ptp(distinct) < 1.2 * len(distinct) or any(c.number[0] in "0-" for c in named)
    return len(units) == 1 and len(distinct) >= MANY_VALUES and not serial


def _has_currency_sign(unit: str) -> bool:
    return any(unicodedata.category(character) == "Sc" for character in unit)


def size(values: np.ndarray) -> float:
    """A typical magnitude: the median of those that are known and not 0. NaN without any."""
    sizes = np.abs(values[np.nan_to_num(values) != 0])
    return float(np.median(sizes)) if len(sizes) else np.nan


def is_hundredfold(values: np.ndarray, typical: float) -> bool:
    """Whether the values are nearer to 100 times `typical` than to `typical` itself."""
    return bool(size(values) > 10 * typical)


def missing_codes(values: np.ndarray, is_date: bool = False) -> list[float]:
    """The extreme values that are written like a code, and lie far from all the others."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) < 3:
        return []

    def is_like_a_code(place: int) -> bool:
        value = distinct[place]
        if is_date:
            return value in _DATE_CODES
        is_a_types_limit = abs(value) in _INTEGER_LIMITS
        is_a_large_negative = value <= -1000 and counts[place] > 2
        return bool(_CODE.fullmatch(f"{value:.12g}")) or is_a_types_limit or is_a_large_negative

    # Up to three codes at each end, as in 997, 998 and 999. The widest reading comes first.
    for low in 3, 2, 1, 0:
        for high in 3, 2, 1, 0:
            places = [*range(low), *range(len(distinct) - high, len(distinct))]
            rest = distinct[low : len(distinct) - high]
            possible = places and len(rest) > 1 and all(map(is_like_a_code, places))
            if possible and all(_is_far(distinct[p], counts[p], rest) for p in places):
                return distinct[places].tolist()
    return []


def _is_far(value: float, count: int, rest: np.ndarray) -> bool:
    gap, width = max(rest[0] - value, value - rest[-1]), rest[-1] - rest[0]
    spacing = np.median(np.diff(rest))
    if gap < 3 * spacing:
        return False
    if value < 0 <= rest[0] and count > 1:  # as -1 is among ages
        return True
    return bool(gap > (width / 2 if count > 1 else 2 * width))
