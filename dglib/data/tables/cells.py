"""The gaps and the numbers in a table's text, with any unit, bound or code that means unknown."""

import math
import re
import unicodedata
from collections.abc import Sequence
from itertools import product, takewhile
from typing import NamedTuple

import numpy as np

from dglib.data.names import comparable_name

MISSING = {"", "-", "–", "—", "?", ".", "na", "n/a", "nan", "null", "none", "nat", "<na>"}
MISSING |= {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "\\n"}
DASHES = {"-", "–", "—"}
GRADES = {"none", *DASHES}  # which can be a value as well as a gap
_DECORATION = str.maketrans({"−": "-"} | dict.fromkeys("$€£¥₹"))
_NUMBER = {
    mark: re.compile(
        rf"([+-]?) ?(\d*|[1-9]\d{{0,2}}(?:[{group}'’\s]\d{{2,3}})*[{group}'’\s]\d{{3}})"
        rf"(?:[{mark}](\d*))?([eE][+-]?\d+)?\s?(%?)"
    )
    for mark, group in (".,", ",.")
}
_PLAIN = re.compile(r"-?[0-9]+(\.[0-9]+|(\.[0-9]{1,2}|\.[0-9]{4,})?[eE][+-]?[0-9]+)?")
MANY_VALUES = 10  # distinct ones. Fewer make a plausible set of categories.
_CELL = re.compile(
    r"(?P<bound>[<>≤≥~≈]=?)? ?(?P<sign>[(+−-])?"
    r"(?P<before>(?:[^\W\d_]{0,3}[$€£¥₹₩₽₺₪]|[^\W\d_]{2,3}\.?) ?)?"
    r"(?P<number>[+−-]? ?[.,]?\d(?:[\d.,'’ ]*\d)?[.,]?(?:[eE][+-]?\d+)?)(?P<plus>\+)? ?"
    r"(?P<after>(?:[^\W\d_]|[%‰°℃℉㎎㎏㎝/$€£¥₹₩₽₺₪])[^()]{0,15})?(?P<close>\))?"
)
_FROM_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_CURRENCIES = {"usd", "eur", "gbp", "chf", "jpy", "cny", "rmb", "inr", "cad", "aud", "nzd", "brl"}
_CURRENCIES |= {
    "mxn",
    "sek",
    "nok",
    "dkk",
    "pln",
    "czk",
    "huf",
    "zar",
    "rub",
    "krw",
    "rs",
    "kr",
    "rp",
}
_CHANGES_THE_NUMBER = {"k", "mn", "bn", "cr", "dr", "n", "s", "e", "w"}  # 1.2k, 45 CR, 12.3S
_CODE = re.compile(r"-1|-[789]|-?9|-?(9[7-9]|77|88|([789])\2+[6-9])(\.[789]+)?")  # 99, 998, 999.9
MOST_CODES = 5  # at one end of a column
_INTEGER_LIMITS = {2**bits - less for bits in (15, 16, 31, 32) for less in (0, 1)}
_DATE_CODES = {-25569, -25568, -25567, 0, 2932896}  # days of 1900 and before, 1970 and 9999


def is_missing(text: str) -> bool:
    return text.casefold() in MISSING


def number(text: str, mark: str) -> float:
    """Its value if `mark` is the decimal mark, or else NaN."""
    text = text.translate(_DECORATION).strip()
    if text.startswith("(") and text.endswith(")"):  # an accountant's minus
        text = "-" + text[1:-1].strip()
    if text.lower().lstrip("+-") in ("inf", "infinity"):
        return math.inf
    match = _NUMBER[mark].fullmatch(text)
    if not match or not (match[2] or match[3]):
        return math.nan
    sign, whole, fraction, exponent, percent = match.groups("")
    digits = whole if whole.isdecimal() else re.sub(r"\D", "", whole)
    return float(f"{sign}{digits}.{fraction}{exponent}") / (100 if percent else 1)


def are_plain(texts: Sequence[str]) -> bool:
    return all(map(_PLAIN.fullmatch, texts))


def numbers(texts: Sequence[str]) -> dict[str, np.ndarray]:
    """The readings of some texts, by decimal mark."""
    if are_plain(texts):  # most columns, and ten times as fast
        with_point = np.array(texts, float)
        with_comma = with_point.copy()
        for place, text in enumerate(texts):
            if "." in text:
                with_comma[place] = number(text, ",") if text[-4:-3] == "." else math.nan
        return {".": with_point, ",": with_comma}
    return {mark: np.array([number(text, mark) for text in texts]) for mark in _NUMBER}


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
    units = {cell.unit for cell in numbers if cell.unit != "%"}
    is_a_short_list = len(cells) < min(MANY_VALUES, counts.sum() / 3)  # as "1, 2, 2a, unknown" is
    if len(units - {""}) > 3 or (is_a_short_list and (len(units) > 1 or not is_number.all())):
        return False
    prefixes = {cell.unit for cell in numbers if cell.unit_is_first}
    has_decimals = (values != values.round())[is_number].any()
    return has_decimals or all(each in _CURRENCIES or _has_currency_sign(each) for each in prefixes)


def fit_together(bare: np.ndarray, marked: np.ndarray, unit: str) -> bool:
    """Whether numbers without the unit are plausibly in it too."""
    if unit in _CHANGES_THE_NUMBER:
        return False
    few, many = sorted([bare, marked], key=len)
    if len(many) < MANY_VALUES:
        return True
    (low, high), middle = np.quantile(many, [0.01, 0.99]), np.median(few)
    reach = max(np.ptp(np.quantile(each, [0.25, 0.75])) for each in (few, many))
    is_near = len(few) < MANY_VALUES or abs(middle - np.median(many)) <= 2 * reach
    return bool(low - reach / 2 <= middle <= high + reach / 2 and is_near)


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
        is_a_types_limit = abs(value) in _INTEGER_LIMITS or abs(value) >= 1e15
        is_a_repeated_negative = value < 0 and int(counts[place]) > 2
        return bool(_CODE.fullmatch(f"{value:.12g}")) or is_a_types_limit or is_a_repeated_negative

    # There may be several codes at each end, as in 997, 998 and 999. The most come first.
    lowest = len(list(takewhile(is_like_a_code, range(len(distinct))[:MOST_CODES])))
    highest = len(list(takewhile(is_like_a_code, range(len(distinct))[::-1][:MOST_CODES])))
    for low, high in product(range(lowest, -1, -1), range(highest, -1, -1)):
        places = [*range(low), *range(len(distinct) - high, len(distinct))]
        rest = distinct[low : len(distinct) - high]
        if places and len(rest) > 1 and all(_is_far(distinct[p], counts[p], rest) for p in places):
            return distinct[places].tolist()
    return []


def _is_far(value: float, count: int, rest: np.ndarray) -> bool:
    gap, width = max(rest[0] - value, value - rest[-1]), rest[-1] - rest[0]
    steps = np.diff(rest)
    if gap < 3 * np.median(steps):
        return False
    is_only_negative = value < 0 <= rest[0] and count > 1
    if len(rest) < MANY_VALUES and (steps != 1).any():  # doses and sizes often double
        return bool(gap > 5 * width)
    if not _CODE.fullmatch(f"{value:.12g}"):
        return bool(gap > (width if is_only_negative else 3 * width))
    return bool(is_only_negative or gap > (width / 2 if count > 1 else 2 * width))
