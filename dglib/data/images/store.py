"""Pixels for training: decoded at each use, or once into a memory-mapped store."""

import shutil
from dataclasses import dataclass

import numpy as np

from dglib.data.cache import cache_path, cached_array, partial_path
from dglib.data.examples import Rows
from dglib.data.images.decoding import decode, in_threads
from dglib.data.images.files import ImageFiles
from dglib.errors import DglibError, note

DISK_SHARE = 0.8  # a store may take this much of the free space


@dataclass
class Decoded:
    """The pixels of image files, decoded in parallel each time that they are indexed."""

    files: ImageFiles
    size: int

    def __len__(self) -> int:
        return len(self.files)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), 3, self.size, self.size

    @property
    def cache_key(self) -> str:
        return self.files.cache_key

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        pixels = np.empty((len(rows), *self.shape[1:]), np.uint8)

        def fill(place: int) -> None:
            path = self.files.root / self.files.names[rows[place]]
            pixels[place] = decode(path, self.size).transpose(2, 0, 1)

        in_threads(fill, range(len(rows)))
        return pixels


def pixel_store(files: ImageFiles, size: int) -> Rows:
    """Decode once into a memory-mapped store, or stream from the files if that would not fit."""
    decoded = Decoded(files, size)
    path = cache_path("pixels", files.cache_key, size)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        needed = len(files) * 3 * size * size
        begun = sum(file.stat().st_size for file in path.parent.glob(partial_path(path).name))
        free = shutil.disk_usage(path.parent).free + begun
        report = (
            f"{len(files):,} images at {size} px take {needed / 1e6:,.0f} MB decoded, "
            f"and {path.parent} has {free / 1e9:.1f} GB free"
        )
        if needed > DISK_SHARE * free:
            note(f"{report}: streaming from the files, which is slower.")
            files.check()
            return decoded
        note(f"{report}: building the store.")
    try:
        return cached_array(path, len(files), decoded.__getitem__, "Decoding images", chunk=256)
    except DglibError:
        files.check()  # names the other unreadable images too
        raise
