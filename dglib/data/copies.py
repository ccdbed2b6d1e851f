"""Examples that several domains hold, as when two sites' exports overlap."""

from collections.abc import Hashable, Mapping

import numpy as np

from dglib.data.examples import Examples

MOST_COMPARED = 50  # columns. Rows that agree in more are no coincidence.


def find_copies(examples: Examples, y: np.ndarray, domain: np.ndarray) -> np.ndarray:
    """For each example, a number that its copies share, or -1 if no other domain has one.

    A copy has the same inputs and label. Rows that are equal by chance are no copies.
    """
    found, vectors = np.full(len(y), -1), examples.vectors()
    fingerprints: Mapping[int, Hashable]
    if vectors is None:
        fingerprints = examples.contents(np.inf).fingerprints
    else:
        vectors = _without_site_columns(vectors, domain)
        fingerprints = {row: hash(each.tobytes()) for row, each in enumerate(vectors) if len(each)}
    rows, numbers = np.fromiter(fingerprints, int), dict[Hashable, int]()
    keys = zip(fingerprints.values(), y[rows].tolist(), strict=True)
    same = np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)
    if len(numbers) == len(rows):
        return found
    in_one_domain = np.unique(same * (domain.max() + 1) + domain[rows], return_counts=True)
    is_shared = np.bincount(in_one_domain[0] // (domain.max() + 1))[same] > 1
    if vectors is not None and is_shared.any():
        within = _pairs(in_one_domain[1])
        across = _pairs(np.bincount(same)) - within
        possible_within = max(1.0, _pairs(np.bincount(domain)))
        odds = (len(y) * (len(y) - 1) / 2 - possible_within) / possible_within
        # Chance makes equal rows within a site as often as across sites. An overlap does not.
        if across < odds * (3 * within + 7):  # too few to tell by their number, so judge each
            # Columns that go together make a row likelier than it seems, so the bar rises.
            bar = 0.05 if across > 2 * odds * within else 1e-6 if within < len(y) / 20 else 0
            is_shared &= _expected_by_chance(vectors)[rows] < bar
    found[rows[is_shared]] = same[is_shared]
    return found


def _without_site_columns(vectors: np.ndarray, domain: np.ndarray) -> np.ndarray:
    """A column with one value at each site, such as the day of its export, hides no copy."""
    first = vectors[np.unique(domain, return_index=True)[1]][domain]
    return vectors[:, ((vectors != first) & ~(np.isnan(vectors) & np.isnan(first))).any(axis=0)]


def _pairs(sizes: np.ndarray) -> float:
    return float(np.sum(sizes * (sizes - 1.0)) / 2)


def _expected_by_chance(vectors: np.ndarray) -> np.ndarray:
    """How many equal pairs a table would have if its rows were all as likely as each one."""
    expected = np.full(len(vectors), len(vectors) ** 2 / 2)
    for values in vectors.T[:: -(-vectors.shape[1] // MOST_COMPARED)]:
        _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
        expected *= counts[place] / len(values)
    return expected
