"""Columns that tell rows or patients apart, and say nothing that holds at another site."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from dglib.data.tables.columns import Columns
from dglib.data.tables.preprocessor import MOST_CATEGORIES
from dglib.errors import some

FEWEST_ROWS = FEWEST_GROUPS = 20
LEAST_SEEN = 0.2  # of a category's cells, that the other sites would have given an input
CHANCE_TIES = 7  # expected ones. With that many, all values differ by chance once in 1,000.
_PERSON = re.compile(
    r"(p?id|mrn|(patient|subject|person|participant)[\W_]*(id|key|no|nr|num|number|code)?)\W*",
    re.IGNORECASE,
)


class Identifiers(NamedTuple):
    names: set[str]  # the columns that are no input
    group: np.ndarray | None  # a number for each row, if one of them is a patient's or the like
    notes: list[str]


def find(
    table: Columns, y: np.ndarray, domain: np.ndarray, declared: Collection[str], grouped: bool
) -> Identifiers:
    """`declared` are the columns whose kind the user gave, which are all kept."""
    counters, unseen, groups = [], [], {}
    for (name, kind), values in zip(table.kinds.items(), table.values.T, strict=True):
        known = ~np.isnan(values)
        is_whole = kind == "number" and not (values[known] % 1).any()
        if name in declared or known.sum() < FEWEST_ROWS or not (is_whole or kind == "category"):
            continue
        levels = np.unique(values[known], return_inverse=True)[1]
        count, labels, sites = levels.max() + 1, y[known], domain[known]
        is_person = bool(_PERSON.fullmatch(name)) and count >= min(FEWEST_GROUPS, len(levels) / 10)
        is_unseen = not is_whole and _share_seen(levels, sites) < LEAST_SEEN
        follows_order = is_whole and _numbers_a_sorted_file(values[known], labels)
        if is_whole and _counts_rows(values[known], labels, sites):
            counters.append(name)
        elif count < 0.9 * len(levels) and (
            is_person
            or follows_order
            or _fixes_the_label(values[known], levels, labels, is_whole)
            or (is_unseen and _has_many_at_each_site(levels, sites))
        ):
            groups[name] = _as_groups(values, y, domain)
        elif follows_order:
            counters.append(name)
        elif is_unseen or is_person:
            unseen.append(name)
    group = min(groups, key=lambda name: groups[name].max()) if groups and not grouped else None
    unseen += [name for name in groups if name != group]

    notes = []
    if counters:
        notes.append(f"Column {some(map(repr, counters))} counts the rows, so it is left out.")
    if group:
        notes.append(
            f"Column {group!r} is taken to name patients. It is no input, and each one's rows "
            "stay on one side of every split. If it is a feature, name it in --categorical."
        )
    if unseen:
        example = table.levels.get(unseen[0], [])[:1]
        notes.append(
            f"Column {some(map(repr, unseen))} is left out: a new site would share almost none of "
            f"its values{''.join(f', such as {text[:30]!r}' for text in example)}. If it is no "
            "identifier, write it as plain numbers or dates, or name it in --text."
        )
    return Identifiers({*counters, *unseen, *groups}, groups[group] if group else None, notes)


def _counts_rows(values: np.ndarray, y: np.ndarray, domain: np.ndarray) -> bool:
    """Whole numbers that hardly tie though they lie close together.

    Those that start anew at each site may count days, so they count only if they sort the labels.
    """
    steps = np.diff(np.unique(values)).astype(np.int64)
    if len(steps):  # the median step ignores any jump between two sites' numbers
        by_chance = len(values) * np.gcd.reduce(steps) / (2 * np.median(steps))
        if by_chance >= CHANCE_TIES + 10 * (len(values) - len(steps) - 1):
            return True
    by_site = np.lexsort((values, domain))
    goes_on = np.diff(domain[by_site]) == 0
    rises, changes = (np.diff(each[by_site])[goes_on] for each in (values, y))
    is_dense = len(rises) >= FEWEST_ROWS and rises.min() > 0 and np.median(rises) == 1
    return bool(is_dense and _are_sorted(changes, y))


def _are_sorted(changes: np.ndarray, y: np.ndarray) -> bool:
    """Whether labels with those changes from row to row were put in order."""
    if y.dtype.kind == "f":
        return bool(min(np.mean(changes > 0), np.mean(changes < 0)) < 0.05)
    return bool(np.mean(changes != 0) < _by_chance(y) / 5)


def _numbers_a_sorted_file(values: np.ndarray, y: np.ndarray) -> bool:
    """Whether they rise at an even pace down a file that is sorted by label.

    A measurement that the file is sorted by rises unevenly, since its extremes are rare.
    """
    if np.mean(np.diff(values) < 0) > 0.02 or len(np.unique(values)) < len(values) / 8:
        return False
    is_even = np.corrcoef(values, np.arange(len(values)))[0, 1] > 0.995
    return bool(is_even and _are_sorted(np.diff(y), y))


def _share_seen(levels: np.ndarray, domain: np.ndarray) -> float:
    """Of the cells, those whose category would have an input if their site were hidden."""
    overall = np.bincount(levels)
    is_common = np.isin(levels, np.argsort(-overall, kind="stable")[:MOST_CATEGORIES])
    if domain.min() == domain.max():
        return float(np.mean(overall[levels] > 1))
    pairs = levels * (domain.max() + 1) + domain
    _, place, at_own_site = np.unique(pairs, return_inverse=True, return_counts=True)
    return float(np.mean(is_common & (overall[levels] - at_own_site[place] > 1)))


def _has_many_at_each_site(levels: np.ndarray, domain: np.ndarray) -> bool:
    """Whether the values repeat as patients do, and not as wards or as nearly distinct cells do."""
    count = levels.max() + 1
    return max(FEWEST_GROUPS, 5 * len(np.unique(domain))) <= count <= 0.8 * len(levels)


def _disagreement(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.mean((a - b) ** 2 if a.dtype.kind == "f" else a != b))


def _by_chance(y: np.ndarray) -> float:
    """The disagreement of two labels drawn at random."""
    return 2 * y.var() if y.dtype.kind == "f" else 1 - np.sum((np.bincount(y) / len(y)) ** 2)


def _fixes_the_label(values: np.ndarray, levels: np.ndarray, y: np.ndarray, is_whole: bool) -> bool:
    """Whether many small sets of rows each have one label, as a patient's visits do.

    A measurement can fix the label too, but then neighbouring values have like labels.
    """
    if not max(FEWEST_GROUPS, len(y) / 30) <= levels.max() + 1 <= len(y) - FEWEST_ROWS:
        return False
    order = np.lexsort((np.random.default_rng(0).random(len(y)), levels))
    same, first, second = np.diff(levels[order]) == 0, y[order][:-1], y[order][1:]
    within, between = (_disagreement(first[pairs], second[pairs]) for pairs in (same, ~same))
    chance = _by_chance(y)
    enough_to_tell = y.dtype.kind == "f" or chance * same.sum() >= 10
    return bool(enough_to_tell and within < chance / 5 and (not is_whole or between > chance / 2))


def _as_groups(values: np.ndarray, y: np.ndarray, domain: np.ndarray) -> np.ndarray:
    """A row with no value is a group of its own. So is a number that each site gives out anew."""
    values = np.where(np.isnan(values), np.nanmin(values) - 1 - np.arange(len(values)), values)
    pairs, first, at_site = np.unique(
        np.column_stack([values, domain]), axis=0, return_index=True, return_inverse=True
    )
    shared = np.flatnonzero(np.diff(pairs[:, 0]) == 0)  # with the next site that has this value
    starts = [pairs[pairs[:, 1] == site, 0].min() for site in np.unique(domain)]
    if len(shared) > len(pairs) / 4 and len(set(starts)) == 1:
        unrelated = _disagreement(y[first[shared]], y[first[shared + 1]]) > _by_chance(y) / 2
        at_every_site = np.unique(pairs[:, 0], return_counts=True)[1] == len(starts)
        if unrelated and at_every_site.sum() >= 0.9 * np.bincount(pairs[:, 1].astype(int)).min():
            return at_site.ravel()
    return np.unique(values, return_inverse=True)[1]
