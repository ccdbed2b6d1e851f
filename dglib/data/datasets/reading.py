"""Reading examples from torch Datasets, so that their random transforms repeat."""

import random
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from dglib.errors import DglibError

Request = tuple[np.ndarray, int | None]  # rows, and a training batch's seed or None to evaluate


@contextmanager
def borrowed_generators() -> Iterator[None]:
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])


def read(dataset: Any, index: int, seed: int, name: str) -> tuple[np.ndarray, Any]:
    """One example and its label. It seeds the global generators, so borrow them first."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    item = dataset[index]
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise DglibError(f"The Dataset {name!r} must give (x, y), not a {type(item).__name__}.")
    x = item[0].detach().cpu().numpy() if isinstance(item[0], torch.Tensor) else item[0]
    if not isinstance(x, np.ndarray) or not x.ndim or x.dtype.kind not in "biuf":
        raise DglibError(
            f"The Dataset {name!r} must give x as a tensor or an array of numbers, not a "
            f"{type(x).__name__}. For images, end its transform with ToTensor."
        )
    return x if x.dtype == np.uint8 else x.astype(np.float32, copy=False), item[1]


@dataclass(eq=False)
class DatasetRows:
    """A network's inputs. Row r is example `index[r]` of the Dataset `part[r]`."""

    names: list[str]
    training: Sequence[Any]
    evaluation: Sequence[Any]
    part: np.ndarray
    index: np.ndarray
    example: np.ndarray  # any one, for its shape and type
    workers: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.example.shape

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.batch((rows, None)).numpy()

    def batch(self, request: Request) -> torch.Tensor:
        rows, seed = request
        datasets = self.evaluation if seed is None else self.training
        found = np.empty((len(rows), *self.example.shape), self.example.dtype)
        with borrowed_generators():
            for place, row in enumerate(rows):
                part, index = self.part[row], int(self.index[row])
                own_seed = index if seed is None else seed + place
                x, _ = read(datasets[part], index, own_seed, self.names[part])
                self.check(x, self.names[part], index)
                found[place] = x
        return torch.from_numpy(found)

    def check(self, x: np.ndarray, name: str, index: int) -> None:
        where, first = f"Example {index} of the Dataset {name!r}", self.example
        if (x.shape, x.dtype) != (first.shape, first.dtype):
            raise DglibError(
                f"{where} is {x.dtype} {x.shape}, and the first is {first.dtype} {first.shape}."
            )
        if x.dtype != np.uint8 and not np.isfinite(x).all():
            raise DglibError(f"{where} has NaN or infinite values.")

    def batches(self, requests: Iterable[Request]) -> Iterator[torch.Tensor]:
        """The same, whatever the number of workers."""
        if not self.workers:
            return map(self.batch, requests)
        how: dict[str, Any] = {"num_workers": self.workers, "generator": torch.Generator()}
        # Named, because in a sweep's worker the default is joblib's, which torch cannot use.
        how["multiprocessing_context"] = "fork" if sys.platform == "linux" else "spawn"
        return iter(DataLoader(_ByRequest(self), None, sampler=requests, **how))


class _ByRequest(torch.utils.data.Dataset):
    def __init__(self, rows: DatasetRows) -> None:
        self.rows = rows

    def __getitem__(self, request: Request) -> torch.Tensor:
        return self.rows.batch(request)
