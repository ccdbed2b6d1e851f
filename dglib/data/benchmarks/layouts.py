"""Finding a data set's folders and lists, in the layouts that users already have."""

from collections.abc import Sequence
from pathlib import Path

from dglib.data.benchmarks.entry import Files
from dglib.errors import DglibError


def image_root(folder: Path, domains: Sequence[str]) -> Path | None:
    """The place in `folder` that holds a folder for every one of the domains."""
    for root in (folder, folder / "images", folder / "kfold"):
        if all((root / domain).is_dir() for domain in domains):
            return root
    return None


def _find_file(name: str, places: Sequence[Path]) -> Path | None:
    paths = (place / spelling for place in places for spelling in (name, f"{name}.gz"))
    return next((path for path in paths if path.is_file()), None)


def find_pairs(
    domains: Sequence[str], endings: tuple[str, str], places: Sequence[Path]
) -> tuple[dict[str, tuple[Path, Path]], list[str]]:
    """Each domain's training and validation file, and the names of the absent files."""
    pairs, absent = {}, []
    for domain in domains:
        train, val = found = [_find_file(domain + ending, places) for ending in endings]
        absent += [domain + e for e, path in zip(endings, found, strict=True) if path is None]
        if train and val:
            pairs[domain] = train, val
    return pairs, absent


def need_root(folder: Path, domains: Sequence[str], files: Files) -> Path:
    if root := image_root(folder, domains):
        return root
    raise DglibError(
        f"{folder} lacks some of the folders {', '.join(domains)}. {files.replace_advice}"
    )
