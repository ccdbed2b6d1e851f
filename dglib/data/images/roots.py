"""The folder that the paths in a list or a manifest start from."""

import os
from collections.abc import Sequence
from pathlib import Path


def images_root(folder: Path, files: Sequence[str]) -> Path | None:
    """The list's own folder, the one above, or a folder in either, such as `images`."""
    folder, sample = folder.absolute(), files[:: len(files) // 100 + 1]

    def holding(places: Sequence[Path]) -> list[Path]:
        return [place for place in places if any(os.path.exists(place / file) for file in sample)]

    if near := holding([folder, folder.parent]):
        return near[0]
    for above in folder, folder.parent:
        if len(inside := holding([each for each in above.glob("*") if each.is_dir()])) == 1:
            return inside[0]
    return None
