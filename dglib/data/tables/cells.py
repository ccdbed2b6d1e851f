"""The numbers and dates in a table's text, however they are spelt. An ambiguous one is refused."""

import math
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

MISSING = {"", "-", "–", "—", "?", ".", "na", "n/a", "nan", "null", "none", "nat", "<na>"}
MISSING |= {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "\\n"}
_DECORATION = str.maketrans({"−": "-"} | dict.fromkeys("$€£¥₹"))
_NUMBER = {
    mark: re.compile(
        rf"([+-]?) ?(\d*|[1-9]\d{{0,2}}(?:[{group}'’\s]\d{{2,3}})*[{group}'’\s]\d{{3}})"
        rf"(?:[{mark}](\d*))?([eE][+-]?\d+)?\s?(%?)"
    )
    for mark, group in (".,", ",.")
}
_PLAIN = re.compile(r"-?[0-9]+(\.[0-9]+|(\.[0-9]{1,2}|\.[0-9]{4,})?[eE][+-]?[0-9]+)?")
DATE = re.compile(
    r"(\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}|\d{1,2}[- ][a-z]{3,9}[- ]\d{2,4}|[a-z]{3,9} \d{1,2}, \d{4})"
    r"(?:[ t](\d{1,2}:\d\d.*))?",
    re.IGNORECASE,
)
_DAYS = ["%Y-%m-%d"] + [
    f"{order}-{year}"
    for order in ("%d-%m", "%m-%d", "%d-%b", "%d-%B", "%b-%d", "%B-%d")
    for year in ("%Y", "%y")
]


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


def numbers(texts: Sequence[str]) -> dict[str, np.ndarray]:
    """The readings of some texts, by decimal mark."""
    if all(map(_PLAIN.fullmatch, texts)):  # most columns, and ten times as fast
        with_point = np.array(texts, float)
        with_comma = with_point.copy()
        for place, text in enumerate(texts):
            if "." in text:
                with_comma[place] = number(text, ",") if text[-4:-3] == "." else math.nan
        return {".": with_point, ",": with_comma}
    return {mark: np.array([number(text, mark) for text in texts]) for mark in _NUMBER}


def days(moments: pd.Series) -> np.ndarray:
    """Since 1970, in UTC if there is a time zone."""
    since = pd.to_datetime(moments, utc=True) - pd.Timestamp(0, tz="UTC")
    return (since / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan)


def dates(texts: Sequence[str]) -> dict[str, np.ndarray]:
    """The readings of some texts, in days, for each order of day, month and year."""
    parts = [m.groups("0:00") if (m := DATE.fullmatch(text)) else ("", "") for text in texts]
    day = pd.Series([re.sub(r"[-/., ]+", "-", day) for day, _ in parts])
    clock = pd.Series([f"1970-01-01 {time}" for _, time in parts])
    time = days(pd.to_datetime(clock, format="mixed", errors="coerce", utc=True))
    return {each: days(pd.to_datetime(day, format=each, errors="coerce")) + time for each in _DAYS}
