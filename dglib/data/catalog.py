"""`load`: from a name, a folder, a list or a table to `Domains`."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from dglib.data.benchmarks import BENCHMARKS
from dglib.data.domains import Domains
from dglib.data.images.folders import read_folder, subfolders
from dglib.data.images.lists import is_list, read_own_lists
from dglib.data.inspection import remarks
from dglib.errors import DataWarning, DglibError

if TYPE_CHECKING:
    import pandas as pd

    Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame


def load(
    source: "Source",
    *,
    angles: Sequence[float] | None = None,
    label: str | None = None,
    domain: str | None = None,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
) -> Domains:
    """Load a data set by name, or your own: docs/inputs.md has the formats.

    `angles` picks the domains of the rotated digits, and the other keywords name columns of a
    table. Nothing is ever downloaded here.
    """
    entry = BENCHMARKS.get(source.lower()) if isinstance(source, str) else None
    options: dict[str, Any] = {} if angles is None else {"angles": angles}
    if options and not (entry and "angles" in entry.options):
        raise DglibError("angles= is for the rotated digits only.")
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if not entry and path and not path.exists():
        raise DglibError(
            f"{str(source)!r} is neither a file, a folder nor a data set. "
            f"Choose from: {', '.join(BENCHMARKS)}."
        )
    if not entry and (path is None or (path.is_file() and not is_list(path))):
        from dglib.data.tables.reading import read_table

        several = ([each] if isinstance(each, str) else each for each in (ignore, categorical))
        return _warned(read_table(path or source, label or "label", domain or "domain", *several))
    if label or domain or ignore or categorical:
        raise DglibError(f"{source} is not a table, so it has no columns to name.")
    assert path
    return _warned(entry.load(**options) if entry else _images(path))


def as_domains(data: "Domains | Source") -> Domains:
    return data if isinstance(data, Domains) else load(data)


def _images(path: Path) -> Domains:
    if path.is_file():
        return read_own_lists([path], path.stem)
    own = path.resolve().name
    for entry in BENCHMARKS.values():
        if entry.files and own.lower() in entry.files.folders and entry.recognises(path):
            return entry.load(path)
    if not subfolders(path):
        texts = (file for file in sorted(path.iterdir()) if not file.name.startswith("."))
        if lists := list(filter(is_list, texts)):
            return read_own_lists(lists, own)
    return read_folder(path, own)


def _warned(data: Domains) -> Domains:
    for remark in remarks(data):
        warnings.warn(remark, DataWarning, stacklevel=3)
    return data
