"""The episodic sampler: one source plays the unseen domain, and some others play the sources."""

import math
from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from dglib.errors import DglibError


class Episode(NamedTuple):
    meta_target: int
    meta_sources: tuple[int, ...]


class Episodes:
    """All episodes over sources 0 to N-1 whose number of meta-sources is among `sizes`.

    By default that is every size from 2 up, or 1 when there are only two sources.
    """

    def __init__(self, n_sources: int, sizes: Iterable[int] | None = None) -> None:
        if n_sources < 2:
            raise DglibError(f"An episode needs at least 2 source domains, not {n_sources}.")
        default = range(min(2, n_sources - 1), n_sources)
        self.n_sources = n_sources
        self.sizes = sorted(set(default if sizes is None else sizes))
        if not self.sizes or self.sizes[0] < 1 or self.sizes[-1] >= n_sources:
            raise DglibError(
                f"With {n_sources} sources, meta_sources must be sizes from 1 to "
                f"{n_sources - 1}, not {self.sizes}."
            )
        self._sets = [math.comb(n_sources - 1, size) for size in self.sizes]
        self.shares = [sets / sum(self._sets) for sets in self._sets]  # of the episodes, by size

    def __len__(self) -> int:
        return self.n_sources * sum(self._sets)

    def __iter__(self) -> Iterator[Episode]:
        for target in range(self.n_sources):
            others = [d for d in range(self.n_sources) if d != target]
            for size in self.sizes:
                yield from (Episode(target, chosen) for chosen in combinations(others, size))

    def draw(self, rng: np.random.Generator) -> Episode:
        """Every episode is equally likely. None is listed: there can be N·2^(N-1) of them."""
        size = rng.choice(self.sizes, p=self.shares)
        target, *others = rng.permutation(self.n_sources).tolist()
        return Episode(target, tuple(sorted(others[:size])))

    def draw_round(self, rng: np.random.Generator) -> list[Episode]:
        """Each source as the meta-target, with one random set of meta-sources of each size."""
        episodes = []
        for target in range(self.n_sources):
            others = [d for d in range(self.n_sources) if d != target]
            for size in self.sizes:
                chosen = rng.permutation(others)[:size].tolist()
                episodes.append(Episode(target, tuple(sorted(chosen))))
        return episodes
