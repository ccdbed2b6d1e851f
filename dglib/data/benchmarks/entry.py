"""What a named data set declares, and finding its files in the layouts that users have."""

import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from dglib.data.cache import cache_root
from dglib.data.domains import Domains
from dglib.errors import DglibError


class Remote(NamedTuple):
    url: str
    checksum: str  # SHA-256, or "md5:..."

    @property
    def name(self) -> str:
        return self.url.rsplit("/", 1)[-1]


def remotes(base: str, table: str) -> list[Remote]:
    """From lines of a path below `base` and a checksum."""
    return [Remote(base + path, sum_) for path, sum_ in map(str.split, table.strip().splitlines())]


def download_root() -> Path:
    return cache_root() / "data"


@dataclass(frozen=True)
class Files:
    """A data set as it is published."""

    name: str  # for `dglib download`, and of the folder that it makes
    remotes: Sequence[Remote]
    terms: str
    unpack: Callable[[Path, Path], object] = shutil.copy  # a fetched file, into that folder
    other_folders: tuple[str, ...] = ()  # further names of users' copies, in lower case

    @property
    def folders(self) -> tuple[str, ...]:
        return self.name, *self.other_folders

    @property
    def how_to_get(self) -> str:
        return f"run: dglib download {self.name}" if self.remotes else "get one as DomainBed does."

    @property
    def replace_advice(self) -> str:
        return f"Complete that copy, or move it away and {self.how_to_get}"

    def locate(self) -> Path:
        """Its folder, in any letter case: under DGLIB_DATA, or else downloaded."""
        roots = [download_root()]
        if chosen := os.environ.get("DGLIB_DATA"):
            roots.insert(0, Path(chosen).expanduser())
        for root in filter(Path.is_dir, roots):
            for folder in sorted(root.iterdir()):
                if folder.name.lower() in self.folders and folder.is_dir():
                    return folder
        raise DglibError(
            f"{self.name} is not in {' or '.join(map(str, roots))}. "
            f"Set DGLIB_DATA to the folder above your copy, or {self.how_to_get}"
        )


@dataclass(frozen=True)
class Benchmark:
    """`read` gives the examples and their splits. It is handed the folder of `files`, if any."""

    name: str
    read: Callable[..., Domains]
    files: Files | None = None
    options: tuple[str, ...] = ()  # the keywords of `load` that `read` takes
    preset_values: dict[str, dict[str, Any]] = field(default_factory=dict)  # by preset, or "all"
    # Whether a folder with the name of its files, given by its path, has its layout too.
    recognises: Callable[[Path], object] = lambda folder: False

    def load(self, folder: Path | None = None, **options: Any) -> Domains:
        data = self.read(*([folder or self.files.locate()] if self.files else []), **options)
        as_published = {"leak_guards": False} | self.preset_values.get("all", {})
        data.name, data.preset_values = self.name, self.preset_values | {"all": as_published}
        return data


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
