"""Choosing a candidate and its threshold by the predictions for hidden sites, and what to expect.

The probabilities are never changed: a threshold stands apart from them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats

from dglib.data.domains import Domains
from dglib.data.sampling import redrawn, rows_by_number, stream
from dglib.errors import DglibError
from dglib.fitting.candidates import CONSTANT, MOST_FOLDS, WITHOUT_REVERSING
from dglib.tasks import METRICS, Metric, weighted

CUTS = 200  # that are tried
CLEARLY = 2.0  # standard errors
SIGNAL = 2.5  # against the constant, which several candidates each have a chance to beat
RESAMPLES, MOST_RESAMPLED = 400, 2000  # over all sites; rows of one site
HALF_WEIGHT_ROWS = 50  # a site of this size counts half as much as a very large one
Sites = np.ndarray  # their numbers
LEVEL = 0.9


class Threshold(NamedTuple):
    value: float  # the second class's probability, from which on an example gets that label
    sensitivity: float
    specificity: float


def label_weights(shares: np.ndarray, metric: Metric) -> np.ndarray:
    """What to multiply risks by, for labels that suit the metric. `shares` are the classes'."""
    if metric.scale.name == "accuracy":
        return np.ones_like(shares)
    return np.divide(1, shares, where=shares > 1e-9, out=np.zeros_like(shares))


def as_scored(
    p: np.ndarray, shares: np.ndarray, metric: Metric, threshold: float | None
) -> np.ndarray:
    """Predictions as a metric should see them. For one of labels, the label's class is largest."""
    if not metric.of_labels:
        return p
    if threshold is not None:
        return weighted(p, [threshold, 1 - threshold])
    return weighted(p, label_weights(shares, metric))


def _logit(p: np.ndarray | float) -> np.ndarray:
    p = np.clip(p, 1e-9, 1 - 1e-9)
    return np.log(p / (1 - p))


def choose_threshold(
    risks: np.ndarray, shares: np.ndarray, y: np.ndarray, metric: Metric, final_share: float
) -> tuple[float, np.ndarray]:
    """The threshold for the final model, and the labels that its like gave at the hidden sites.

    Each row's risk is from a model that saw its own share of the class, `shares`. So the cut is
    sought in the odds over those of that share. It is the middle one of the cuts that are nearly
    best, since the very best is noise.
    """
    scored = metric if metric.of_labels else METRICS["balanced-accuracy"]
    margins = _logit(risks) - _logit(shares)
    levels = np.unique(np.quantile(margins, np.linspace(0, 1, CUTS)))
    cuts = (levels[1:] + levels[:-1]) / 2 if len(levels) > 1 else levels + 1
    scores = np.array(
        [scored.score(np.column_stack([cut - margins, 0 * margins]), y) for cut in cuts]
    )
    rarest = int(np.bincount(y, minlength=2).min())
    noise = 0.25 / np.sqrt(max(1, rarest))  # of such a score, roughly
    cut = np.median(cuts[scores >= scores.max() - noise / 2])
    return float(1 / (1 + np.exp(-cut - _logit(final_share)))), (margins >= cut).astype(int)


def rates(value: float, labels: np.ndarray, y: np.ndarray) -> Threshold:
    return Threshold(value, float(labels[y == 1].mean()), float(1 - labels[y == 0].mean()))


@dataclass(frozen=True)
class Gain:
    """One candidate's mean lead over another, with two standard errors of it."""

    mean: float
    by_examples: float
    by_sites: float

    def is_clear(self, errors: float = CLEARLY) -> bool:
        return self.mean > errors * max(self.by_examples, self.by_sites) + 1e-9


@dataclass
class Standings:
    data: Domains
    metric: Metric
    # By candidate, from the simplest on: each row's, from when its site was hidden.
    predictions: dict[str, np.ndarray]
    threshold: float | None = None  # if the user set one

    @cached_property
    def rows(self) -> list[np.ndarray]:
        return rows_by_number(self.data.domain)

    @cached_property
    def _as_scored(self) -> dict[str, np.ndarray]:
        how = self.predictions[CONSTANT], self.metric, self.threshold
        return {name: as_scored(p, *how) for name, p in self.predictions.items()}

    def _scored(self, name: str, parts: Sequence[np.ndarray]) -> np.ndarray:
        p, y = self._as_scored[name], self.data.y
        return np.array([self.metric.score(p[rows], y[rows]) for rows in parts], float)

    @cached_property
    def scores(self) -> dict[str, np.ndarray]:
        """By candidate, then for each site. NaN where the metric is undefined."""
        return {name: self._scored(name, self.rows) for name in self.predictions}

    @cached_property
    def sites(self) -> Sites:
        """Those that have a score."""
        if not len(found := np.flatnonzero(~np.isnan(self.scores[CONSTANT]))):
            raise DglibError(f"{self.metric.scale.name} is undefined at every site.")
        return found

    @cached_property
    def _sizes(self) -> np.ndarray:
        """In rows. Where both classes are scored alike, a site is worth twice its rarer class."""
        sizes = np.bincount(self.data.domain).astype(float)
        if self.metric.scale.name == "auroc" and len(self.data.classes) == 2:
            share = np.bincount(self.data.domain, self.data.y) / sizes
            return 4 * sizes * share * (1 - share)
        return sizes

    def _weights(self, sites: Sites) -> np.ndarray:
        weights = self._sizes[sites] / (self._sizes[sites] + HALF_WEIGHT_ROWS)
        return weights / weights.sum()

    def mean(self, name: str, sites: Sites | None = None) -> float:
        """A candidate's score over the sites, of which a small one counts less."""
        sites = self.sites if sites is None else sites
        return float(self._weights(sites) @ self.scores[name][sites])

    def _merit(self, name: str, sites: Sites) -> float:
        return self.metric.scale.sign * self.mean(name, sites)

    @cached_property
    def _noise(self) -> dict[str, np.ma.MaskedArray]:
        """By candidate, (sites, resamples): how a score moves when its examples are redrawn.

        Groups are drawn whole. Of a large site fewer are drawn, and the moves are scaled down.
        """
        found: dict[str, list[np.ndarray]] = {name: [] for name in self.predictions}
        resamples = int(np.clip(RESAMPLES // len(self.rows), 5, 100))
        for site, rows in zip(self.data.domains, self.rows, strict=True):
            share = min(1, MOST_RESAMPLED / len(rows))
            draws = redrawn(rows, self.data.group, resamples, stream("resample", site), share)
            for name in found:
                found[name].append(self._scored(name, draws) * math.sqrt(share))
        return {name: np.ma.masked_invalid(each) for name, each in found.items()}

    def gain(self, a: str, b: str, sites: Sites | None = None) -> Gain:
        sites = self.sites if sites is None else sites
        weights = self._weights(sites)
        leads = self.metric.scale.sign * (self.scores[a] - self.scores[b])[sites]
        variances = (self._noise[a] - self._noise[b])[sites].var(axis=1, ddof=1).filled(0)
        by_examples = math.sqrt(weights**2 @ variances)
        return Gain(float(weights @ leads), by_examples, _standard_error(leads, weights))

    def best(self, names: Sequence[str], sites: Sites | None = None) -> str:
        return max(
            names, key=lambda name: self._merit(name, self.sites if sites is None else sites)
        )

    def models(self, sites: Sites | None = None) -> list[str]:
        """All but the constant. One without the reversing columns counts only if that wins."""
        names = [name for name in self.predictions if name != CONSTANT]
        for name in [name for name in names if name.endswith(WITHOUT_REVERSING)]:
            if (whole := name.removesuffix(WITHOUT_REVERSING)) in names:
                names.remove(name if self.best([whole, name], sites) == whole else whole)
        return names

    def _leaders(self, sites: Sites) -> list[str]:
        floor = self._merit(CONSTANT, sites) + 1e-9
        return [name for name in self.models(sites) if self._merit(name, sites) > floor]

    def _simplest(self, names: list[str], sites: Sites) -> str:
        best = self.best(names, sites)
        return next(name for name in names if not self.gain(best, name, sites).is_clear())

    @cached_property
    def chosen(self) -> str:
        """Of the models that lead the constant, the simplest not clearly worse than the best.

        A ranking by noise is as good as the constant's, but a number predicted from noise is
        worse than the mean. So a regression's unsure lead must also outlast the correction.
        """
        if not (leaders := self._leaders(self.sites)):
            return CONSTANT
        name = self._simplest(leaders, self.sites)
        lead = self.gain(name, CONSTANT)
        if self.data.classes or lead.is_clear(SIGNAL) or lead.mean > self._luck(name):
            return name
        return CONSTANT

    @cached_property
    def correction(self) -> float:
        return 0.0 if self.chosen == CONSTANT else self._luck(self.chosen)

    def _luck(self, chosen: str) -> float:
        """How much of a model's score is put down to its having been chosen by that score.

        Each fold's sites count with the model that the other folds would choose. Those are fewer,
        and choose worse, so the correction is at most what luck could have added.
        """
        if len(self.sites) < 2:
            return 0.0
        own, sign = self.scores[chosen], self.metric.scale.sign
        others_choice, fold = own.copy(), self.sites % MOST_FOLDS
        for number in np.unique(fold):
            hidden, others = self.sites[fold == number], self.sites[fold != number]
            if len(others):
                name = self._simplest(self._leaders(others) or self.models(others), others)
                others_choice[hidden] = self.scores[name][hidden]
        weights = self._weights(self.sites)
        lost = sign * weights @ (own - others_choice)[self.sites]
        return float(np.clip(lost, 0, CLEARLY * _standard_error(own[self.sites], weights)))

    @property
    def expected(self) -> float:
        return self.mean(self.chosen) - self.metric.scale.sign * self.correction

    @cached_property
    def interval(self) -> tuple[float | None, float | None]:
        """It holds a new site's true score nine times in ten. An end that is unknown is None."""
        sizes = self._sizes[self.sites]
        variances = self._noise[self.chosen][self.sites].var(axis=1, ddof=1).filled(0)
        # A small site's own variance is unreliable, and 0 where its score happens to be perfect.
        smoothed = np.average(variances * sizes, weights=sizes) / sizes
        if self.metric.bounds == (0, 1):  # one more example could always be a mistake
            smoothed = np.maximum(smoothed, 1 / sizes**2)
        scores = self.scores[self.chosen][self.sites]
        half = half_width(scores, smoothed, self._weights(self.sites))
        ends = np.clip([self.expected - half, self.expected + half], *self.metric.bounds)
        low, high = (float(end) if np.isfinite(end) else None for end in ends)
        return low, high


def _standard_error(values: np.ndarray, weights: np.ndarray) -> float:
    """Of their weighted mean, by their spread."""
    if len(values) < 2:
        return 0.0
    squares = weights**2 @ (values - weights @ values) ** 2
    return math.sqrt(squares * len(values) / (len(values) - 1))


def half_width(scores: np.ndarray, variances: np.ndarray, weights: np.ndarray) -> float:
    """Of an interval around the sites' weighted mean. `variances` are from sampling alone.

    The sites' true scores are taken to be normal, with an unknown spread. Few sites say little
    about that spread, so the interval averages over every spread that fits them.
    """
    if len(scores) < 2:
        return np.inf
    scale = np.sqrt(max(scores.var(), variances.mean()))
    if scale < 1e-12:
        return 0.0
    variances = np.maximum(variances, 1e-12 * scale**2)
    spreads = scale * np.geomspace(1e-3, 1e3, 300)
    total = spreads[:, None] ** 2 + variances  # (spreads, sites)
    precision = (1 / total).sum(1)
    centred = scores - ((scores / total).sum(1) / precision)[:, None]
    log_likelihood = -(np.log(total).sum(1) + np.log(precision) + (centred**2 / total).sum(1)) / 2
    prior = spreads / np.sqrt(spreads**2 + variances.mean())  # even in log spread, above the noise
    posterior = prior * np.exp(log_likelihood - log_likelihood.max())
    deviations = np.sqrt(spreads**2 + total @ weights**2)

    def shortfall(half: float) -> float:
        return np.average(2 * stats.norm.cdf(half / deviations) - 1, weights=posterior) - LEVEL

    return float(optimize.brentq(shortfall, 0, 2 * deviations.max()))
