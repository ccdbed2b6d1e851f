"""`load`: from a name or a folder to `Domains`."""

import os
from collections.abc import Sequence
from pathlib import Path

from dglib.data import benchmarks, digits
from dglib.data.cache import cache_root
from dglib.data.domains import Domains
from dglib.data.folders import read_folder
from dglib.errors import DglibError

NAMES = ("rotated-mnist-5k", "rotated-mnist", "pacs", "domainnet", "amazon")
_FOLDERS = {
    "mnist": ("mnist",),
    "pacs": ("pacs", "kfold"),
    "domainnet": ("domainnet", "domain_net"),
    "amazon": ("amazon",),
}
_READERS = {
    "pacs": benchmarks.read_pacs,
    "domainnet": benchmarks.read_domainnet,
    "amazon": benchmarks.read_amazon,
}


def download_root() -> Path:
    return cache_root() / "data"


def locate(name: str) -> Path:
    """A data set's folder, in any letter case: under DGLIB_DATA, or else downloaded."""
    roots = [download_root()]
    if chosen := os.environ.get("DGLIB_DATA"):
        roots.insert(0, Path(chosen).expanduser())
    for root in filter(Path.is_dir, roots):
        for folder in sorted(root.iterdir()):
            if folder.name.lower() in _FOLDERS[name] and folder.is_dir():
                return folder
    raise DglibError(
        f"{name} is not in {' or '.join(map(str, roots))}. "
        f"Set DGLIB_DATA to the folder above your copy, or run: dglib download {name}"
    )


def load(source: str | os.PathLike[str], *, angles: Sequence[float] | None = None) -> Domains:
    """Load a data set by name, or a folder laid out as domain/class/image.

    `angles` picks the domains of the rotated digits. Nothing is ever downloaded here.
    """
    name = source.lower() if isinstance(source, str) else None
    if name in ("rotated-mnist-5k", "rotated-mnist"):
        embedded = name == "rotated-mnist-5k"
        found = digits.embedded_digits() if embedded else digits.mnist_digits(locate("mnist"))
        return digits.rotated(name, *found, digits.ANGLES if angles is None else angles)
    if angles is not None:
        raise DglibError(f"angles= is for the rotated digits, not for {source}.")
    if name in _READERS:
        return _READERS[name](locate(name))
    folder = Path(source).expanduser()
    if not folder.is_dir():
        raise DglibError(
            f"{str(source)!r} is neither a folder nor a data set. Choose from: {', '.join(NAMES)}."
        )
    for name, domains in (("pacs", benchmarks.PACS), ("domainnet", benchmarks.DOMAINNET)):
        named = folder.resolve().name.lower() in _FOLDERS[name]
        if named and benchmarks.image_root(folder, domains):
            return _READERS[name](folder)
    return read_folder(folder, folder.resolve().name)
