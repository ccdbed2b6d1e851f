"""Image files, and the one decoder that training and prediction share."""

import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from dglib.data.cache import cache_path, cached_array, digest, partial_path
from dglib.errors import DglibError, note, some

DECODER_VERSION = 1  # part of every cache key: raise it when `decode` gives other pixels
SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
DISK_SHARE = 0.8  # a store may take this much of the free space


def decode(path: str | Path, size: int) -> np.ndarray:
    """An upright RGB image on white, as (size, size, 3) uint8."""
    try:
        with Image.open(path) as opened:
            image = ImageOps.exif_transpose(opened)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise DglibError(f"Cannot read the image {path}: {error}") from None
    if image.mode.startswith("I"):  # 16 bits, which convert() would clip to white
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR))


@dataclass(eq=False)
class ImageFiles:
    """Images named relative to a folder. Nothing is opened until pixels are asked for."""

    root: Path
    names: Sequence[str]

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: np.ndarray) -> "ImageFiles":
        return ImageFiles(self.root, [self.names[row] for row in rows])

    @cached_property
    def _stats(self) -> np.ndarray:
        stats = np.zeros((len(self), 2), np.int64)
        missing = []
        for row, name in enumerate(self.names):
            try:
                stat = os.stat(os.path.join(self.root, name))
                stats[row] = stat.st_size, stat.st_mtime_ns
            except FileNotFoundError:
                missing.append(name)
        if missing:
            raise DglibError(f"Images are missing from {self.root}: {some(missing)}.")
        return stats

    @cached_property
    def fingerprint(self) -> str:
        """Names and sizes: the same for a copy on another machine, so a run can move."""
        return digest(list(self.names), self._stats[:, 0])

    @cached_property
    def cache_key(self) -> str:
        """Changes when a file is touched, so a cache never outlives its images."""
        return digest(DECODER_VERSION, str(self.root.resolve()), self.fingerprint, self._stats)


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

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        pixels = np.empty((len(rows), *self.shape[1:]), np.uint8)

        def fill(place: int) -> None:
            path = self.files.root / self.files.names[rows[place]]
            pixels[place] = decode(path, self.size).transpose(2, 0, 1)

        with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
            list(pool.map(fill, range(len(rows))))
        return pixels


Rows = np.ndarray | Decoded  # examples that an array of row numbers can index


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
            f"{len(files):,} images at {size} px take {needed / 1e9:.2f} GB decoded, "
            f"and {path.parent} has {free / 1e9:.1f} GB free"
        )
        if needed > DISK_SHARE * free:
            note(f"{report}: streaming from the files, which is slower.")
            return decoded
        note(f"{report}: building the store.")
    return cached_array(path, len(files), decoded.__getitem__, "Decoding images", chunk=256)
