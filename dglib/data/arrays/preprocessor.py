"""Arrays reach the network as they are. It scales them itself."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from dglib.data.arrays.examples import as_inputs
from dglib.data.examples import Rows
from dglib.data.images.files import ImageFiles
from dglib.data.images.finding import find_images
from dglib.data.images.store import Decoded
from dglib.data.preprocessing import Found, Preprocessor, numbered
from dglib.errors import DglibError


class ArrayPreprocessor(Preprocessor):
    """A run that was trained on an array of square colour images takes image files too."""

    kind = "arrays"
    steps = ["None: give examples as they were given in training. The program scales them."]

    @classmethod
    def check_backbone(cls, x: np.ndarray, backbone: str, needs_pixels: bool) -> None:
        if needs_pixels and not (x.dtype == np.uint8 and x.ndim == 4 and x.shape[1] in (1, 3)):
            raise DglibError(
                f"{backbone} needs uint8 images of shape (n, 1 or 3, height, width), "
                f"not {x.dtype} of shape {x.shape}."
            )

    @classmethod
    def fit(cls, x: Any, rows: np.ndarray, image_size: int, vocabulary: int = 0) -> Self:
        return cls(x.shape[1:])

    def transform(self, X: Any) -> Rows:
        if isinstance(X, str | os.PathLike):
            X = [X]
        if isinstance(X, list | tuple) and X and isinstance(X[0], str | os.PathLike):
            X = ImageFiles(Path(), [os.fspath(path) for path in X])
        x: Rows = Decoded(X, self.shape[-1]) if isinstance(X, ImageFiles) else as_inputs(X)
        if x.shape[1:] != self.shape:
            raise DglibError(f"This run takes examples of shape {self.shape}, not {x.shape[1:]}.")
        return x

    def for_training(self, x: Any, stream: bool) -> Rows:
        return x  # `Domains` has checked it

    def find(self, paths: Sequence[Path], accept: Collection[str] = ()) -> list[Found]:
        self.check(paths, accept)
        if all(path.suffix.lower() == ".npy" for path in paths):
            return [numbered(path, self.transform(_load(path))) for path in paths]
        files = find_images(paths)
        readable = files.picture_fingerprints(np.arange(len(files))) != 0
        inputs = self.transform(files[np.flatnonzero(readable)]) if readable.any() else None
        faults = {row: files.fault(row) for row in np.flatnonzero(~readable).tolist()}
        return [Found(list(files.names), inputs, faults, list(map(Path, files.names)))]


def _load(path: Path) -> np.ndarray:
    try:
        return np.load(path, allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise DglibError(f"Cannot read {path} as an array of numbers: {error}") from None
