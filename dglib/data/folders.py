"""Index `domain/class/image` folders."""

import os
import warnings
from pathlib import Path

import numpy as np

from dglib.data.domains import Domains
from dglib.data.images import SUFFIXES, ImageFiles
from dglib.errors import DglibError, some


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """What a folder holds, without the litter of operating systems and editors."""
    with os.scandir(folder) as found:
        kept = [e for e in found if not e.name.startswith(".") and e.name != "__MACOSX"]
    return sorted(kept, key=lambda entry: entry.name)


def _subfolders(folder: Path) -> list[str]:
    return [entry.name for entry in _entries(folder) if entry.is_dir()]


def _images(root: Path, below: str) -> list[str]:
    names = []
    for entry in _entries(root / below):
        if entry.is_dir():
            names += _images(root, f"{below}/{entry.name}")
        elif os.path.splitext(entry.name)[1].lower() in SUFFIXES:
            names.append(f"{below}/{entry.name}")
    return names


def read_folder(root: Path, name: str, domains: list[str] | None = None) -> Domains:
    """Labels are aligned by the class folders' names, whichever of them a domain has."""
    candidates = domains or _subfolders(root)
    found = {
        (domain, label): _images(root, f"{domain}/{label}")
        for domain in candidates
        for label in _subfolders(root / domain)
    }
    filled = {key: names for key, names in found.items() if names}
    if not filled:
        raise DglibError(f"{root} has no images laid out as domain/class/image.")
    if empty := sorted(set(candidates) - {domain for domain, _ in filled}):
        problem = f"{root} has no class folders with images in {some(empty)}"
        if domains:
            raise DglibError(f"{problem}.")
        warnings.warn(f"{problem}, which are left out.", stacklevel=3)
    if all(file.count("/") > 2 for names in filled.values() for file in names):
        file = next(iter(filled.values()))[0]
        warnings.warn(
            f"All images in {root} lie deeper than domain/class/image: {file} is taken to be "
            f"of the class {file.split('/')[1]!r}.",
            stacklevel=3,
        )
    domains = sorted({domain for domain, _ in filled})
    classes = sorted({label for _, label in filled})
    expected = {(d, c) for d in domains for c in classes} | {k for k in found if k[0] in domains}
    if gaps := sorted(f"{d}/{c}" for d, c in expected - set(filled)):
        warnings.warn(f"{root} has no images for {some(gaps)}.", stacklevel=3)
    sizes = [len(names) for names in filled.values()]
    return Domains(
        name,
        ImageFiles(root.absolute(), [file for names in filled.values() for file in names]),
        np.repeat([classes.index(label) for _, label in filled], sizes),
        np.repeat([domains.index(domain) for domain, _ in filled], sizes),
        classes,
        domains,
    )
