"""Columns that were read, but perhaps not as their owner meant."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dglib.errors import some

FEWEST_VALUES = 10  # distinct ones. Below that, any column is a plausible set of categories.
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|patient|subject|person|participant)\W*)$|[a-z]I[dD]$")
_NUMBER_WITH_MORE = re.compile(r"\W{0,3}\d[\d.,]*(\s?[^\d\s]\D{0,11}\d?)?")  # 71.3 kg, <5, 4 m2
ADVICE = {
    "distinct": "nearly every row has another value, as with an identifier. Leave it out with "
    "--ignore, or read its words with --text",
    "numeric": "it is read as categories, though many cells are numbers or nearly so. Remove the "
    "units or words from it, or confirm with --categorical",
    "groups": "its values repeat, as those of a patient would. If so, name it with --group, or "
    "else one patient is in both training and validation",
}


class Column(NamedTuple):
    name: str
    kind: str
    values: np.ndarray
    levels: list[str]
    domain: np.ndarray
    grouped: bool  # whether the data has its groups already


def _doubt(column: Column) -> str | None:
    category = column.kind == "category"
    named_so = column.kind == "number" and _IDENTIFIER.search(column.name)
    if not (category or named_so):
        return None
    known = ~np.isnan(column.values)
    values, counts = np.unique(column.values[known], return_counts=True)
    if len(values) == len(column.values):
        return "numeric" if _mostly_numbers(column, values, counts) else "distinct"
    if len(values) < FEWEST_VALUES:
        return None
    if _mostly_numbers(column, values, counts):
        return "numeric"
    if len(values) > 0.8 * known.sum():
        return "distinct"
    in_domains = len(np.unique(np.column_stack([column.values, column.domain])[known], axis=0))
    own_to_a_domain = in_domains < 1.1 * len(values) and len(values) > 2 * FEWEST_VALUES
    if not column.grouped and (own_to_a_domain or _IDENTIFIER.search(column.name)):
        return "groups"
    return None


def _mostly_numbers(column: Column, values: np.ndarray, counts: np.ndarray) -> bool:
    if column.kind != "category":
        return False
    numeric = [bool(_NUMBER_WITH_MORE.fullmatch(column.levels[int(value)])) for value in values]
    return counts[numeric].sum() > counts.sum() / 5


def about_columns(columns: Iterable[Column]) -> list[str]:
    named = defaultdict(list)
    for column in columns:
        if doubt := _doubt(column):
            named[doubt].append(repr(column.name))
    return [f"Column {some(names, 9)}: {ADVICE[doubt]}." for doubt, names in named.items()]


def about_domains(
    values: np.ndarray, columns: list[str], domain: np.ndarray, names: list[str]
) -> list[str]:
    """Columns that are empty in a domain, or have one value there and others elsewhere."""
    varies = np.fmin.reduce(values) < np.fmax.reduce(values)
    places: dict[tuple[int, str], list[str]] = defaultdict(list)
    for number, name in enumerate(names):
        own = values[domain == number]
        least, most = np.fmin.reduce(own), np.fmax.reduce(own)
        known = np.count_nonzero(~np.isnan(own), axis=0)
        states = {"empty": known == 0, "nearly empty": (known > 0) & (known < len(own) / 20)}
        constant = (least == most) & varies & (known >= FEWEST_VALUES)
        states["constant"] = constant & ~states["nearly empty"]
        for state, found in states.items():
            for column in np.flatnonzero(found).tolist():
                places[column, state].append(name)
    alike = defaultdict(list)
    for (column, state), where in sorted(places.items()):
        alike[f"is {state} in {some(where)}"].append(repr(columns[column]))
    return [f"Column {some(each, 9)} {how}." for how, each in alike.items()]
