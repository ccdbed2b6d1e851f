"""One comparison's numbers, from a sweep's records."""

from statistics import fmean
from typing import NamedTuple

from dglib.reports import tables
from dglib.reproduction.claims import Comparison
from dglib.study import statistics
from dglib.study.results import Results


class Evidence(NamedTuple):
    comparison: Comparison
    dataset: str
    a: tables.BySeed
    b: tables.BySeed

    @property
    def differences(self) -> list[float]:
        return statistics.paired(self.a, self.b)


def by_target(study: Results, label: str, comparison: Comparison) -> dict[str, tables.BySeed]:
    """A row's values on the targets that the comparison is about."""
    measure = tables.metric(study)
    if comparison.quantity != "accuracy":
        measure = tables.discrepancy(comparison.quantity)
    row = tables.cells(study, "training-domain", measure).get(label, {})
    return {name: values for name, values in row.items() if comparison.domain in (None, name)}


def gather(study: Results, comparison: Comparison, seeds: range | None = None) -> Evidence:
    """From those of `seeds` on which both rows have a result for every target."""
    a, b = (list(by_target(study, label, comparison).values()) for label in comparison[1:3])
    whole = set.intersection(*map(set, a + b)) if a and b else set()
    used = sorted(seed for seed in whole if seeds is None or seed in seeds)
    means = ({seed: fmean(values[seed] for values in row) for seed in used} for row in (a, b))
    return Evidence(comparison, study.about["dataset"], *means)
