"""Image files as a data set's examples, and the one decoder that training and prediction share."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image, ImageOps

from dglib.data.cache import cache_path, cached_array, digest, partial_path
from dglib.data.examples import Contents, Examples, Rows
from dglib.errors import DglibError, note, some

Out = TypeVar("Out")
DECODER_VERSION = 1  # part of every cache key: raise it when `decode` gives other pixels
SUFFIXES = {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif"}
SUFFIXES |= {".tiff", ".webp", ".heic", ".heif"}  # Pillow cannot read the last two, and says so
CAN_HAVE_PAGES = ".tif", ".tiff", ".gif", ".webp"
MOST_PIXELS = 80_000_000
DISK_SHARE = 0.8  # a store may take this much of the free space


def is_image(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES


def decode(path: str | Path, size: int) -> np.ndarray:
    """An upright RGB image on white, as (size, size, 3) uint8."""
    try:
        with Image.open(path) as opened:
            if opened.width * opened.height > MOST_PIXELS:
                raise ValueError(f"it has over {MOST_PIXELS // 10**6} megapixels")
            image = _eight_bits(ImageOps.exif_transpose(opened))
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return np.asarray(image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise DglibError(f"Cannot read the image {path}: {error}") from None


def pages(path: Path) -> int:
    """0 if it is unreadable, which `decode` explains."""
    try:
        with Image.open(path) as opened:
            return getattr(opened, "n_frames", 1)
    except (OSError, SyntaxError, ValueError, TypeError, Image.DecompressionBombError):
        return 0


def _eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's convert() would clip 16 bits to white, and floats from 0 to 1 to black."""
    if image.mode[0] not in "IF":
        return image
    values, top = np.asarray(image), 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= top:
        raise ValueError(f"its values go from {values.min()} to {values.max()}, not 0 to {top}")
    pixels = (values * (255 / top)).round().astype(np.uint8)
    pixels[values == image.info.get("transparency")] = 255
    return Image.fromarray(pixels)


def in_threads(work: Callable[[int], Out], items: Iterable[int]) -> list[Out]:
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        return list(pool.map(work, items))


@dataclass(eq=False)
class ImageFiles(Examples):
    """Images named relative to a folder. Nothing is opened until pixels are asked for."""

    kind = "images"

    root: Path
    names: Sequence[str]

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: np.ndarray) -> "ImageFiles":
        return ImageFiles(self.root, [self.names[row] for row in rows])

    @cached_property
    def _stats(self) -> np.ndarray:
        """Each file's size and time, or -1 if it is not there."""
        stats = np.full((len(self), 2), -1, np.int64)
        for row, name in enumerate(self.names):
            with suppress(FileNotFoundError, NotADirectoryError):
                stat = os.stat(os.path.join(self.root, name))
                stats[row] = stat.st_size, stat.st_mtime_ns
        return stats

    @property
    def absent(self) -> np.ndarray:
        return np.flatnonzero(self._stats[:, 0] < 0)

    @cached_property
    def format_1_fingerprint(self) -> str:
        """Of the names and sizes."""
        if missing := [self.names[row] for row in self.absent]:
            raise DglibError(f"Images are missing from {self.root}: {some(missing)}.")
        return digest(list(self.names), self._stats[:, 0])

    @cached_property
    def cache_key(self) -> str:
        """Changes when a file is touched, so a cache never outlives its images."""
        place = str(self.root.resolve())
        return digest(DECODER_VERSION, place, self.format_1_fingerprint, self._stats)

    @cached_property
    def fingerprint(self) -> str:
        """Of the names and the bytes. The files are read once, and again only when touched."""

        def checksum(row: int) -> bytes:
            with (self.root / self.names[row]).open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest()[:8]

        def checksums(rows: np.ndarray) -> np.ndarray:
            return np.frombuffer(b"".join(in_threads(checksum, rows)), "<u8")

        path = cache_path("checksums", self.cache_key)
        found = cached_array(path, len(self), checksums, "Reading images", chunk=1024)
        return digest(list(self.names), found)

    def picture_fingerprints(self, rows: np.ndarray) -> np.ndarray:
        """For each row, a number that lossless copies of a picture share. 0 if it is unreadable."""

        def of_picture(row: int) -> int:
            try:
                return int(digest(decode(self.root / self.names[row], 64)), 16) | 1
            except DglibError:
                return 0

        parts = np.array_split(rows, 1 + len(rows) // 1000)
        return np.array([n for part in parts for n in in_threads(of_picture, part)], np.uint64)

    def _all_picture_fingerprints(self) -> np.ndarray:
        path = cache_path("contents", self.cache_key)
        return cached_array(path, len(self), self.picture_fingerprints, "Checking images", 256)

    def fault(self, row: int) -> str:
        """Why an image could not be read."""
        try:
            decode(path := self.root / self.names[row], 1)
        except DglibError as error:
            return str(error)
        return f"Could not read the image {path} before, but can now: touch it, to have it checked."

    def check(self) -> None:
        if (bad := np.flatnonzero(self._all_picture_fingerprints() == 0)).size:
            raise DglibError(
                f"{self.fault(int(bad[0]))}\nRemove or replace the unreadable images: "
                f"{some(self[bad].names, 9)}. dglib inspect lists them all."
            )

    def remarks(self) -> list[str]:
        """It opens the headers of at most 200 files."""
        able = [name for name in self.names if name.lower().endswith(CAN_HAVE_PAGES)]
        several = [name for name in able[:: len(able) // 200 + 1] if pages(self.root / name) > 1]
        if not several:
            return []
        return [f"Only the first of several pages or frames is read, as in {some(several[:3])}."]

    def contents(self, most_opened: float) -> Contents:
        if len(self) > most_opened:
            advice = "No image was opened. dglib inspect finds unreadable ones and duplicates."
            return Contents({}, [advice])
        present = np.setdiff1d(np.arange(len(self)), self.absent)
        found = np.zeros(len(self), np.uint64)
        if len(present):
            found[present] = self[present]._all_picture_fingerprints()
        readable = {row: number for row, number in enumerate(found.tolist()) if number}
        return Contents(readable, [self.fault(row) for row in np.flatnonzero(found == 0).tolist()])

    def name_of(self, row: int) -> str:
        return self.names[row]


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
