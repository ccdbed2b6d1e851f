"""From a sheet to examples: a table of features, or a manifest of images."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from dglib.data.domains import Domains, check_counts
from dglib.data.examples import Examples
from dglib.data.images.manifests import image_column, image_files
from dglib.data.naming import named
from dglib.data.spelling import comparable_name
from dglib.data.tables import cells
from dglib.data.tables.parsing import read_columns, read_names, read_numbers
from dglib.data.tables.sheets import NoHeader, Sheet, read_sheet
from dglib.errors import DglibError, some

MOST_NUMBERED_CLASSES = 20  # with decimals, before they are taken for a measurement


@dataclass(frozen=True)
class Roles:
    """What the user said of the columns."""

    label: str
    domain: str
    group: str | None
    ignore: Sequence[str]
    categorical: Sequence[str]
    text: Sequence[str]


def read_table(source: Path | pd.DataFrame, roles: Roles, task: str | None) -> Domains:
    """With no `task` it is classification, unless the labels are plainly measurements."""
    needed = [roles.label, roles.domain, *filter(None, [roles.group])]
    if len(set(map(comparable_name, needed))) < len(needed):
        raise DglibError(f"The label, the domain and any group need a column each, not {needed}.")
    try:
        sheet = read_sheet(source, needed)
    except NoHeader as error:
        raise DglibError(f"{error} Name others with --label and --domain.") from None
    sheet.frame = sheet.frame.dropna(how="all")
    label, domain, *group = map(sheet.find, needed)
    labels = read_numbers(sheet, label) if task == "regression" else _classes(sheet, label, task)
    domains, groups = read_names(sheet, domain), read_names(sheet, *group) if group else None
    classes = 0 if task == "regression" else _distinct(labels)
    check_counts(classes, _distinct(domains))

    unused = {label, domain, *group, *map(sheet.find, roles.ignore)}
    features = [column for column in sheet.frame.columns if column not in unused]
    x = _examples(sheet, features, roles, source.parent if isinstance(source, Path) else Path())
    name = Path(sheet.name).stem
    return named(name, x, labels, domains, sheet.notes, task or "classification", groups)


def _distinct(names: Sequence[Any]) -> int:
    return len({comparable_name(str(name)) for name in set(names)})


def _classes(sheet: Sheet, column: str, task: str | None) -> list[Any]:
    labels = read_names(sheet, column)
    distinct = {str(label) for label in set(labels)}
    missing = {text for text in distinct if cells.is_missing(text)}
    readings = cells.numbers(sorted(distinct - missing)).values()
    numbers = next((values for values in readings if not pd.isna(values).any()), None)
    if task is None and numbers is not None:
        if len(numbers) > MOST_NUMBERED_CLASSES and (numbers % 1).any():
            raise DglibError(
                f"{sheet.name}, column {column!r}, holds {len(numbers):,} different numbers.\n"
                "To predict a number, give --task regression. For classes, --task classification."
            )
        if missing and len(numbers) > 1:
            row = next(row for row, label in enumerate(labels) if str(label) in missing)
            raise DglibError(
                f"{sheet.place(row, column)} is {labels[row]!r}, among labels that are numbers.\n"
                "Remove such rows. If it is a class of its own, give --task classification."
            )
    if missing and task is None:
        words = some(map(repr, sorted(missing)))
        sheet.notes.append(f"The label {words} is a class. If it means unknown, remove those rows.")
    return labels


def _examples(sheet: Sheet, features: list[str], roles: Roles, folder: Path) -> Examples:
    unnamed = [column for column in features if re.fullmatch(r"(Unnamed: \d+)?", column)]
    features = [column for column in features if column not in unnamed]
    if paths := image_column(sheet, features, folder):
        if others := [repr(column) for column in features if column != paths]:
            sheet.notes.append(f"The images in {paths!r} are used, and not {some(others)}.")
        return image_files(sheet, paths, folder)
    if sheet.frame[unnamed].fillna("").ne("").any(axis=None):
        sheet.notes.append("A column with no name, such as row numbers, is left out.")
    if not features:
        raise DglibError(f"{sheet.name} has neither a column of features nor one of image paths.")
    given = dict.fromkeys(map(sheet.find, roles.categorical), "category")
    given |= dict.fromkeys(map(sheet.find, roles.text), "text")
    return read_columns(sheet, {column: given.get(column) for column in features})
