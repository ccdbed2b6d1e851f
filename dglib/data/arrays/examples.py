"""An array as a data set's examples."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dglib.data.cache import digest
from dglib.data.examples import Contents, Examples
from dglib.errors import DglibError, some


@dataclass(eq=False)
class Arrays(Examples):
    kind = "arrays"

    values: np.ndarray

    @property
    def fingerprint(self) -> np.ndarray:
        return self.values

    def vectors(self) -> np.ndarray | None:
        return self.values if self.values.ndim == 2 else None

    def contents(self, most_opened: float) -> Contents:
        return Contents(dict(enumerate(map(digest, self.values))), [])


def as_inputs(X: Any) -> np.ndarray:
    """Examples as uint8 if they are bytes, else as finite float32."""
    try:
        x = np.asarray(X.detach().cpu() if isinstance(X, torch.Tensor) else X)
        if x.dtype != np.uint8:
            with np.errstate(over="ignore"):
                x = x.astype(np.float32, copy=False)
    except (TypeError, ValueError) as error:
        raise DglibError(f"X must be an array of numbers: {error}") from None
    if x.ndim < 2 or x.size == 0:
        raise DglibError(f"X must hold one row or image per example, but its shape is {x.shape}.")
    if x.dtype != np.uint8 and not np.isfinite(x).all():
        bad = np.flatnonzero(~np.isfinite(x).reshape(len(x), -1).all(axis=1))
        raise DglibError(f"X has NaN or infinite values in rows {some(bad)}.")
    return x
