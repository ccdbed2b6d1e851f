"""The dates in a table's text, however they are spelt."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
# By each way to shorten it: a month's name as strptime has it, or nothing for a word to pass over.
_WORDS = {name[:n]: name[:3] for name in _MONTHS.split() for n in range(3, 10)}
_WORDS |= {name[:n]: "" for name in _WEEKDAYS.split() for n in range(3, 10)}
_WORDS |= dict.fromkeys(["st", "nd", "rd", "th", "of", *"年月日년월일"], "")
_TIME = re.compile(r"[ t:,_]+(\d{1,2}:\d\d.*)$")
_UNAMBIGUOUS = "%Y-%m-%d", "%d-%b-%Y", "%b-%d-%Y", "%Y-%b-%d", "%Y-%m", "%m-%Y", "%b-%Y", "%Y-%b"
_EITHER_ORDER = "%d-%m-%Y", "%m-%d-%Y"
USUAL_LAST_YEAR = 2040  # a two-digit year is in the century that ends with this one


def days(moments: pd.Series) -> np.ndarray:
    """Since 1970, in UTC if there is a time zone."""
    utc = pd.to_datetime(moments, utc=True).dt.as_unit("us")
    since = utc - pd.Timestamp(0, tz="UTC").as_unit("us")
    return (since / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan)


def _parts(text: str) -> tuple[list[str], str]:
    """The day, month and year in the order written, and the time. No parts if it is no date."""
    day, *time = _TIME.split(text[:60].lower())
    tokens = re.findall(r"\d+|[^\W\d_]+", day)
    if not all(token.isdecimal() or token in _WORDS for token in tokens):
        return [], "0:00"
    parts = [part for token in tokens if (part := _WORDS.get(token, token))]
    return parts if len(parts) in (2, 3) else [], time[0].upper() if time else "0:00"


def _has_short_year(parts: list[str]) -> bool:
    return len(parts) == 3 and len(parts[0]) < 4 and len(parts[2]) == 2


def last_year(texts: Sequence[str]) -> int | None:
    """The end of the century that keeps a column's two-digit years together. None without any."""
    short = (parts[2] for parts, _ in map(_parts, texts) if _has_short_year(parts))
    years = np.unique([_in_century(int(year), USUAL_LAST_YEAR) for year in short])
    if not len(years):
        return None
    gaps = np.diff(years, append=years[0] + 100)
    widest = int(gaps.argmax())
    if gaps[-1] >= min(15, gaps[widest]):  # the usual century cuts through no cluster
        return int(years[-1] + gaps[-1] // 2)
    return int(years[widest] + gaps[widest] // 2 + (100 if years[widest] < 1970 else 0))


def have_short_year_first(texts: Sequence[str]) -> bool:
    """Whether dates such as 21-03-15 end in what runs like a day, and begin with what does not."""
    parts = [parts for parts, _ in map(_parts, texts)]
    if not all(_has_short_year(each) and "".join(each).isdecimal() for each in parts):
        return False
    first, last = ({int(each[place]) for each in parts} for place in (0, 2))
    return min(last) > 0 and max(last) <= 31 and min(first) > 12 and len(last) > 2 * len(first)


def _in_century(short_year: int, last: int) -> int:
    return last - (last - short_year) % 100


def readings(
    texts: Sequence[str], last: int | None = None, year_first: bool = False
) -> dict[str, np.ndarray]:
    """Some texts in days, for each order of day and month. NaN where that order does not fit."""
    written, times = [], []
    for parts, time in map(_parts, texts):
        if _has_short_year(parts):
            year = 0 if year_first and parts[0].isdecimal() else 2
            parts[year] = str(_in_century(int(parts[year]), last or USUAL_LAST_YEAR))
        written.append("-".join(parts))
        times.append(f"1970-01-01 {time}")

    def read(form: str) -> np.ndarray:
        return days(pd.to_datetime(pd.Series(written), format=form, errors="coerce"))

    clock = days(pd.to_datetime(pd.Series(times), format="mixed", errors="coerce", utc=True))
    certain = np.fmax.reduce([read(form) for form in _UNAMBIGUOUS])
    return {form: np.fmax(certain, read(form)) + clock for form in _EITHER_ORDER}


def are_dates(texts: Sequence[str], counts: np.ndarray) -> bool:
    """Whether most cells are dates. Months alone must all be, since 2011-12 may be a season."""
    lengths = np.array([len(parts) for parts, _ in map(_parts, texts)])
    if counts[lengths > 0].sum() <= counts.sum() / 2:
        return False
    read = ~np.isnan(np.fmax(*readings(texts).values()))
    return bool(read.all() or counts[read & (lengths == 3)].sum() > counts.sum() / 2)
