"""What a data set holds, and what in it could spoil a comparison."""

import html
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from dglib.data.examples import Examples
from dglib.errors import some

MOST_OPENED = 20_000  # images that the view in a notebook opens unasked
SUMMARY = "examples", "least", "mean", "most"  # of a domain's labels, in regression


class Labelled(Protocol):
    """The part of `Domains` that is inspected."""

    name: str
    y: np.ndarray
    domain: np.ndarray
    classes: list[Any]
    domains: list[str]
    notes: list[str]
    group: np.ndarray | None

    @property
    def examples(self) -> Examples: ...


@dataclass
class Inspection:
    classes: list[object]
    domains: dict[str, dict[str, float]]  # examples of each class, or a summary of the labels
    warnings: list[str]

    def _grid(self) -> list[list[str]]:
        counts = [list(each.values()) for each in self.domains.values()]
        rows = list(zip(self.classes or SUMMARY, *counts, strict=True))
        rows += [("all", *map(sum, counts))] if self.classes else []
        return [["", *self.domains], *([str(cell) for cell in row] for row in rows)]

    def __str__(self) -> str:
        grid = self._grid()
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
        lines = ["  ".join(map(str.rjust, row, widths)) for row in grid]
        warnings = [f"Warning: {warning}" for warning in self.warnings] or ["No problem found."]
        return "\n".join([*lines, "", *warnings])

    def html(self) -> str:
        rows = ("".join(f"<td>{html.escape(cell)}</td>" for cell in row) for row in self._grid())
        notes = "".join(f"<li>{html.escape(warning)}</li>" for warning in self.warnings)
        table = "".join(f"<tr>{row}</tr>" for row in rows)
        classes = "tex2jax_ignore mathjax_ignore"
        return f'<div class="{classes}"><table>{table}</table><ul>{notes}</ul></div>'


def counts(data: Labelled) -> np.ndarray:
    """(domains, classes)."""
    shape = len(data.domains), len(data.classes)
    return np.bincount(data.domain * shape[1] + data.y, minlength=np.prod(shape)).reshape(shape)


def remarks(data: Labelled) -> list[str]:
    """What can be said quickly."""
    found = list(data.notes)
    numeric = all(isinstance(label, int | float) for label in data.classes)
    if numeric and len(data.classes) > max(20, len(data.y) / 20):
        found.append(
            f"The labels are {len(data.classes):,} different numbers, and each is taken for a "
            "class. To predict a measurement, set the task to regression."
        )
    elif data.classes and (gaps := np.argwhere(counts(data) == 0)).size:
        absent = (f"{data.domains[d]}/{data.classes[c]}" for d, c in gaps)
        found.append(f"{data.name} has no examples of {some(absent, 9)}.")
    if data.group is not None:
        memberships = np.unique(np.column_stack([data.group, data.domain]), axis=0)
        if shared := np.sum(np.bincount(memberships[:, 0]) > 1):
            found.append(
                f"{shared:,} group(s) are in several domains. When one of those domains is the "
                "target, the group's other rows are left out of the sources."
            )
    return found + data.examples.remarks(data.domain, data.group is not None)


def inspect(data: Labelled, most_opened: float = np.inf) -> Inspection:
    warnings = remarks(data) + data.examples.differences(data.domain, data.domains)
    if len(data.domains) < 3:
        warnings.append("Most methods need 2 sources, so comparing them takes 3 domains.")
    contents = data.examples.contents(most_opened)
    warnings += contents.warnings + _leaks(data, contents.fingerprints)
    labels = [str(label) for label in data.classes] or SUMMARY
    rows = counts(data).tolist() if data.classes else _summaries(data)
    table = zip(data.domains, rows, strict=True)
    by_domain = {name: dict(zip(labels, row, strict=True)) for name, row in table}
    return Inspection(list(data.classes), by_domain, warnings)


def _summaries(data: Labelled) -> list[list[float]]:
    labels = (data.y[data.domain == number] for number in range(len(data.domains)))
    return [[len(y), *(float(f"{v:.4g}") for v in (y.min(), y.mean(), y.max()))] for y in labels]


def _leaks(data: Labelled, fingerprints: Mapping[int, Hashable]) -> list[str]:
    """One warning for each set of domains that share examples."""
    copies: dict[Hashable, dict[int, int]] = defaultdict(dict)  # a row for each domain
    for row, fingerprint in fingerprints.items():
        copies[fingerprint].setdefault(data.domain[row], row)
    shared = defaultdict(list)
    for rows in (rows for rows in copies.values() if len(rows) > 1):
        shared[tuple(sorted(rows))].append(" = ".join(map(data.examples.name_of, rows.values())))
    return [
        f"{len(pairs):,} duplicate(s) across {' and '.join(data.domains[d] for d in domains)} "
        f"would leak the target: {some(pairs, 9)}."
        for domains, pairs in shared.items()
    ]
