"""The gaps and the numbers in a table's text, however they are spelt."""

import math
import re
from collections.abc import Sequence

import numpy as np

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
