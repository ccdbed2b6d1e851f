"""Index `domain/class/image` folders."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from dglib.data.domains import Domains, check_counts
from dglib.data.images.decoding import is_image
from dglib.data.images.files import ImageFiles
from dglib.data.naming import named
from dglib.data.spelling import comparable_name
from dglib.data.splits import PARTS, TRAINING
from dglib.errors import DglibError, some

_LITTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """What a folder holds, without the litter of operating systems and editors."""
    with os.scandir(folder) as found:
        kept = [e for e in found if not e.name.startswith(".") and e.name not in _LITTER]
    return sorted(kept, key=lambda entry: entry.name)


def subfolders(folder: Path) -> list[str]:
    return [entry.name for entry in _entries(folder) if entry.is_dir()]


def images_below(folder: Path, above: tuple[Path, ...] = ()) -> list[str]:
    """At any depth, relative to `folder`. A link back to a folder above is not followed."""
    names, above = [], (*above, folder.resolve())
    for entry in _entries(folder):
        if not entry.is_dir():
            if is_image(entry.name):
                names.append(entry.name)
        elif not any(seen.is_relative_to(Path(entry).resolve()) for seen in above):
            names += [f"{entry.name}/{name}" for name in images_below(Path(entry), above)]
    return names


def read_folder(root: Path, name: str, domains: list[str] | None = None) -> Domains:
    """Labels are aligned by the class folders' names, whichever of them a domain has."""
    candidates = domains or subfolders(root)
    labels = {domain: subfolders(root / domain) for domain in candidates}
    labels = {domain: found for domain, found in labels.items() if found}
    check_counts(
        len({comparable_name(label) for found in labels.values() for label in found}), len(labels)
    )
    below = [f"{d}/{file}" for d in candidates for file in images_below(root / d)]
    files = [file for file in below if file.count("/") >= 2]
    if not files:
        raise DglibError(f"{root} has no images laid out as domain/class/image.")
    if not domains and (deeper := _read_deeper(root, name, files)):
        return deeper
    domain, label = ([file.split("/")[level] for file in files] for level in (0, 1))

    notes, filled, classes = [], set(domain), set(map(comparable_name, set(label)))
    if empty := sorted(set(candidates) - filled):
        problem = f"{root} has no class folders with images in {some(empty)}"
        if domains:
            raise DglibError(f"{problem}.")
        notes.append(f"{problem}, which are left out.")
    if loose := [file for file in below if file.count("/") < 2 and file.split("/")[0] in filled]:
        notes.append(f"Images outside any class folder are left out: {some(loose)}.")
    if unused := [
        f"{d}/{c}" for d in sorted(filled) for c in labels[d] if comparable_name(c) not in classes
    ]:
        notes.append(f"Empty class folders are left out: {some(unused)}.")
    if all(file.count("/") > 2 for file in files):
        notes.append(
            f"All images in {root} lie deeper than domain/class/image: {files[0]} is taken to be "
            f"of the class {label[0]!r}."
        )
    return named(name, ImageFiles(root.absolute(), files), label, domain, notes)


def _read_deeper(root: Path, name: str, files: list[str]) -> Domains | None:
    """With further levels above the classes: a split, or a folder that all images share."""
    levels = list(zip(*(file.split("/")[:-1] for file in files), strict=False))
    kept: list[tuple[str, ...]] = []
    parts, notes = None, []
    for place, level in enumerate(levels):
        names = set(map(comparable_name, set(level)))
        to_spare = len(kept) + len(levels) - place > 2
        if len(kept) < 2 and to_spare and len(names) == 1:
            notes.append(f"The folder {level[0]!r} is neither a domain nor a class.")
        elif len(kept) < 2 and to_spare and names <= PARTS:
            parts = level
        else:
            kept.append(level)
    if len(kept) == len(levels):
        return None
    data = named(name, ImageFiles(root.absolute(), files), kept[1], kept[0], notes)
    if parts is None:
        return data
    validates = np.array([comparable_name(part) not in TRAINING for part in parts])
    shares = np.bincount(data.domain, validates) / np.bincount(data.domain)
    if np.isin(shares, (0, 1)).any():
        data.notes.append("Not every domain has training and other images, so all are split anew.")
        return data
    return replace(data, official_val=validates)
