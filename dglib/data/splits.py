"""Dividing a domain's rows into training and validation rows."""

import numpy as np

from dglib.seeding import stream

Split = tuple[np.ndarray, np.ndarray]
Splits = dict[str, Split]  # by domain


def held_out_units(
    labels: np.ndarray, fraction: float, stratified: bool, seed: int, name: str
) -> np.ndarray:
    """Which of a domain's rows or groups validate. `labels` has one for each."""
    rng = stream(seed, "split", name)
    order, count = rng.permutation(len(labels)), max(1, round(fraction * len(labels)))
    if not stratified:
        return order[:count]
    by_label = order[np.argsort(labels[order], kind="stable")]
    return by_label[((np.arange(count) + rng.random()) * len(labels) / count).astype(int)]


def validation_groups(
    group: np.ndarray,
    y: np.ndarray,
    domain: np.ndarray,
    names: list[str],
    fraction: float,
    stratified: bool,
    seed: int,
) -> np.ndarray:
    """A group that is in several domains takes its side in that of its first row."""
    groups, first, place, sizes = np.unique(
        group, return_index=True, return_inverse=True, return_counts=True
    )
    mean_label, chosen = np.bincount(place, y) / sizes, []
    for number in np.unique(domain[first]):
        own = np.flatnonzero(domain[first] == number)
        chosen.append(
            own[held_out_units(mean_label[own], fraction, stratified, seed, names[number])]
        )
    return groups[np.concatenate(chosen)]
