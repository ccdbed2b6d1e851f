"""Image files as a data set's examples, and the folder that their paths start from."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from dglib.data.cache import cache_path, cached_array, digest
from dglib.data.examples import Contents, Examples
from dglib.data.images.decoding import CAN_HAVE_PAGES, DECODER_VERSION, decode, in_threads, pages
from dglib.errors import DglibError, some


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
        stats = np.full((len(self), 2), -1)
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
                f"{self.fault(bad[0])}\nRemove or replace the unreadable images: "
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
