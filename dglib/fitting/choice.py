"""Choosing among candidates by their predictions for hidden domains, and what to expect then."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dglib.data.domains import Domains
from dglib.errors import DglibError
from dglib.fitting.candidates import CONSTANT
from dglib.seeding import stream
from dglib.tasks import Metric

CLEARLY = 2.0  # standard errors
SIGNAL = 2.5  # against the constant, which several candidates each have a chance to beat
RESAMPLES, MOST_RESAMPLED = 100, 2000  # the latter per domain


@dataclass(frozen=True)
class Gain:
    """One candidate's mean lead over another, with two standard errors of it."""

    mean: float
    by_examples: float
    by_domains: float

    def is_clear(self, errors: float = CLEARLY) -> bool:
        return self.mean > errors * max(self.by_examples, self.by_domains) + 1e-9


@dataclass
class Comparison:
    data: Domains
    metric: Metric
    predictions: dict[str, np.ndarray]  # by candidate: each row's, from when its domain was hidden
    eligible: list[str]  # from the simplest on

    @cached_property
    def scores(self) -> dict[str, np.ndarray]:
        """By candidate, then for each domain. NaN where the metric is undefined."""
        rows = [self.data.rows(name) for name in self.data.domains]
        return {name: self._scored(name, rows) for name in self.predictions}

    @cached_property
    def domains(self) -> list[int]:
        """Those that have a score."""
        if not (found := np.flatnonzero(~np.isnan(self.scores[CONSTANT])).tolist()):
            raise DglibError(f"{self.metric.scale.name} is undefined in every domain.")
        return found

    def _scored(self, name: str, parts: Sequence[np.ndarray]) -> np.ndarray:
        p, y = self.predictions[name], self.data.y
        return np.array([self.metric.score(p[rows], y[rows]) for rows in parts], float)

    @cached_property
    def _noise(self) -> dict[str, np.ndarray]:
        """By candidate, (domains, resamples): how a score moves when its examples are redrawn.

        Groups are drawn whole. Of a large domain fewer are drawn, and the moves are scaled down.
        """
        found: dict[str, list[np.ndarray]] = {name: [] for name in self.predictions}
        for domain in self.data.domains:
            rows, rng = self.data.rows(domain), stream("resample", domain)
            group = rows if self.data.group is None else self.data.group[rows]
            _, sizes = np.unique(group, return_counts=True)
            members, ends = rows[np.argsort(group, kind="stable")], np.cumsum(sizes)
            count = math.ceil(len(sizes) * min(1, MOST_RESAMPLED / len(rows)))
            draws = []
            for drawn in rng.integers(len(sizes), size=(RESAMPLES, count)):
                shifts = np.repeat(ends[drawn] - np.cumsum(sizes[drawn]), sizes[drawn])
                draws.append(members[np.arange(len(shifts)) + shifts])
            for name in found:
                found[name].append(self._scored(name, draws) * math.sqrt(count / len(sizes)))
        return {name: np.array(each) for name, each in found.items()}

    def gain(self, a: str, b: str, domains: Sequence[int]) -> Gain:
        leads = self.metric.scale.sign * (self.scores[a] - self.scores[b])[domains]
        moves = np.ma.masked_invalid(self._noise[a] - self._noise[b])[domains]
        by_examples = math.sqrt(moves.var(axis=1).filled(0).sum()) / len(domains)
        by_domains = leads.std(ddof=1) / math.sqrt(len(leads)) if len(leads) > 1 else 0.0
        return Gain(float(leads.mean()), by_examples, float(by_domains))

    def best(self, names: Sequence[str], domains: Sequence[int]) -> str:
        sign = self.metric.scale.sign
        return max(names, key=lambda name: sign * self.scores[name][domains].mean())

    def choose(self, domains: Sequence[int]) -> str:
        """The simplest that is not clearly worse than the best, judged on these domains."""
        best = self.best(self.eligible, domains)
        over_constant = self.gain(best, CONSTANT, domains)
        # Domains differ most in how well a constant does, so their spread is left out of this test.
        if over_constant.mean <= SIGNAL * over_constant.by_examples + 1e-9:
            return CONSTANT
        models = (name for name in self.eligible if name != CONSTANT)
        return next(name for name in models if not self.gain(best, name, domains).is_clear())

    @cached_property
    def chosen(self) -> str:
        return self.choose(self.domains)

    @cached_property
    def expected(self) -> dict[str, float]:
        """Each domain's score under the candidate that the other domains alone would choose."""
        found = {}
        for domain in self.domains:
            others = [each for each in self.domains if each != domain]
            name = self.choose(others) if others else self.eligible[min(1, len(self.eligible) - 1)]
            found[self.data.domains[domain]] = float(self.scores[name][domain])
        return found
