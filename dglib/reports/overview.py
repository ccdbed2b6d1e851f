"""A paper's table: methods by data sets, from several sweeps."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import pandas as pd

from dglib.errors import DglibError
from dglib.reports import captions, findings, formats, tables
from dglib.study import statistics
from dglib.study.results import Results
from dglib.study.selection import CAPTIONS

Column = dict[str, tables.BySeed]  # by algorithm
NOTES = [
    "Cells are mean ± standard error (n repetitions) of the average over a data set's targets.",
    "A value is bold only if it is ahead of every other in its column, by a paired t test over "
    "the repetitions at two-sided p < 0.05.",
]


def overview(studies: Sequence[Results], selection: str) -> tables.Table:
    scale, names = studies[0]._scale, _column_names(studies)
    if other := next((study for study in studies if study._scale != scale), None):
        raise DglibError(
            f"One table has one metric. {studies[0].folder} has {scale.name}, "
            f"and {other.folder} has {other._scale.name}."
        )
    own = {
        name: tables.tabulate(s, selection).frame for name, s in zip(names, studies, strict=True)
    }
    columns: dict[str | None, Column] = {}
    for name, study in zip(names, studies, strict=True):
        rows = tables.cells(study, selection, tables.metric(study))
        columns[name] = {algorithm: tables.averages(row) for algorithm, row in rows.items()}
    algorithms = list(dict.fromkeys(name for column in columns.values() for name in column))
    columns[None] = {
        algorithm: _over_data_sets([column.get(algorithm, {}) for column in columns.values()])
        for algorithm in algorithms
    }
    best = {name: clear_winner(column, scale.sign) for name, column in columns.items()}
    lines = []
    for algorithm in algorithms:
        for header, column in columns.items():
            values = list(column.get(algorithm, {}).values())
            frames = pd.concat(own.values()) if header is None else own[header]
            runs = frames[(frames["algorithm"] == algorithm) & frames["target"].isna()]
            line: dict[str, Any] = {"algorithm": algorithm, "target": header}
            line["best"] = best[header] == algorithm
            line |= {"mean": fmean(values) if values else math.nan, "n": len(values)}
            line |= {"se": statistics.standard_error(values), **runs[findings.GAPS].sum()}
            lines.append(line)
    frame = pd.DataFrame(lines).reindex(columns=[*formats.COLUMNS[:8], "best"])
    trained = (f"{n}: {captions.what_was_trained(s)}." for n, s in zip(names, studies, strict=True))
    notes = [*NOTES, "The average is over the repetitions that every data set has.", *trained]
    caption = f"Measured target {scale.label} by data set, {CAPTIONS[selection]}."
    against = tables.against_erm(columns[None], scale.sign)
    means = [line | against.get(line["algorithm"], {}) for line in lines if line["target"] is None]
    overall = pd.DataFrame(means).reindex(columns=formats.COLUMNS)
    presets = [study.about.get("preset") for study in studies]
    behind = map(captions.no_better_than_constant, studies, own.values())
    futile = set.intersection(*map(set, behind))  # on every data set
    opening = findings.opening(overall, columns[None], scale, selection, presets, futile)
    return tables.Table(frame, caption, notes, scale, opening, overall)


def _column_names(studies: Sequence[Results]) -> list[str]:
    """A data set that comes twice is told apart by its folder."""
    sets = [study.about["dataset"] for study in studies]
    both = zip(sets, studies, strict=True)
    names = [f"{name} ({s.folder})" if sets.count(name) > 1 else name for name, s in both]
    if len(set(names)) < len(names):
        raise DglibError("A folder is given twice.")
    return names


def _over_data_sets(cells: list[tables.BySeed]) -> tables.BySeed:
    seeds = sorted(set.intersection(*map(set, cells)))
    return {seed: fmean(cell[seed] for cell in cells) for seed in seeds}


def clear_winner(column: Column, sign: int) -> str | None:
    means = {name: sign * fmean(row.values()) for name, row in column.items() if row}
    if len(means) < 2:
        return None
    best = max(means, key=means.__getitem__)
    leads = (statistics.paired(column[best], column[name]) for name in means if name != best)
    found = list(map(statistics.interval, leads))
    return best if all(sign * lead.mean > 0 and lead.p < 0.05 for lead in found) else None
