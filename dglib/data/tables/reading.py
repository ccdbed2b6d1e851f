"""From a sheet to examples: a table of features, or a manifest of images."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from dglib.data.domains import Domains, check_counts
from dglib.data.images.decoding import is_image
from dglib.data.images.manifests import PATH_COLUMNS, image_files
from dglib.data.naming import named
from dglib.data.spelling import comparable_name
from dglib.data.tables.parsing import read_columns, read_names
from dglib.data.tables.sheets import NoHeader, read_sheet
from dglib.errors import DglibError


def read_table(
    source: Path | pd.DataFrame,
    label: str,
    domain: str,
    ignore: Sequence[str],
    categorical: Sequence[str],
) -> Domains:
    if comparable_name(label) == comparable_name(domain):
        raise DglibError(f"The column {label!r} cannot be both the label and the domain.")
    try:
        sheet = read_sheet(source, [label, domain])
    except NoHeader as error:
        raise DglibError(f"{error} Name others with --label and --domain.") from None
    sheet.frame = sheet.frame.dropna(how="all")
    label, domain = sheet.find(label), sheet.find(domain)
    labels, domains = read_names(sheet, label), read_names(sheet, domain)
    check_counts(
        *(len({comparable_name(str(name)) for name in set(each)}) for each in (labels, domains))
    )
    name, unused = Path(sheet.name).stem, {label, domain, *map(sheet.find, ignore)}
    features = [column for column in sheet.frame.columns if column not in unused]
    for column in (column for column in features if comparable_name(column) in PATH_COLUMNS):
        if any(is_image(str(value)) for value in sheet.frame[column]):
            folder = source.parent if isinstance(source, Path) else Path()
            return named(name, image_files(sheet, column, folder), labels, domains)

    unnamed = [column for column in features if re.fullmatch(r"(Unnamed: \d+)?", column)]
    filled = sheet.frame[unnamed].fillna("").ne("").any(axis=None)
    notes = ["A column with no name, such as row numbers, is left out."] if filled else []
    forced = set(map(sheet.find, categorical))
    kinds = {c: "category" if c in forced else None for c in features if c not in unnamed}
    if not kinds:
        raise DglibError(f"{sheet.name} has neither a column of features nor one of image paths.")
    return named(name, read_columns(sheet, kinds), labels, domains, notes)
