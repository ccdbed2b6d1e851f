"""A Dataset's examples reach the network as its own transforms leave them."""

from typing import Any, Self

import numpy as np
from torch.utils.data import Dataset

from dglib.data.arrays.preprocessor import ArrayPreprocessor
from dglib.data.datasets.examples import DatasetRows, Datasets, borrowed_generators, read
from dglib.data.examples import Rows
from dglib.errors import DglibError


class DatasetPreprocessor(ArrayPreprocessor):
    kind = "datasets"
    can_augment = True
    can_freeze = False
    steps = ["Apply the transforms that the Datasets had for evaluation."]

    @classmethod
    def check_backbone(cls, x: Any, backbone: str, needs_pixels: bool) -> None:
        shape = x.rows.shape[1:]
        if needs_pixels and not (len(shape) == 3 and shape[0] in (1, 3)):
            raise DglibError(f"{backbone} needs images (1 or 3, height, width), not {shape}.")

    @classmethod
    def fit(cls, x: Datasets, rows: np.ndarray, image_size: int, vocabulary: int = 0) -> Self:
        return cls(x.rows.shape[1:])

    def transform(self, X: Any) -> Rows:
        """Of tensors, of a Dataset of (x, y), or of some of a data set's `x`."""
        if isinstance(X, Datasets):
            rows = X.rows
        elif isinstance(X, Dataset):
            with borrowed_generators():
                first, count = read(X, 0, 0, "given")[0], len(X)  # type: ignore[arg-type]
            rows = DatasetRows(["given"], [X], [X], np.zeros(count, int), np.arange(count), first)
        else:
            return super().transform(X)
        if rows.shape[1:] != self.shape:
            raise DglibError(f"This run takes examples {self.shape}, not {rows.shape[1:]}.")
        return rows

    def for_training(self, x: Datasets, stream: bool) -> Rows:
        return x.rows
