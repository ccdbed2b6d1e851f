"""Source batches. Batch number t depends on the seed and t alone, so resuming needs no state."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from dglib.data.examples import Rows
from dglib.data.images import augment
from dglib.seeding import stream

AHEAD = 3  # batches gathered before the step asks for them
In = TypeVar("In")
Out = TypeVar("Out")


class Batch(NamedTuple):
    """n examples from each source: x is (sources, n, ...) and y is (sources, n)."""

    x: Tensor
    y: Tensor

    def pick(self, domains: Sequence[int]) -> "Batch":
        """The given sources, in the given order."""
        return Batch(*(torch.stack([part[d] for d in domains]) for part in self))


@dataclass
class Feed:
    """Examples and labels, and the way from the host to the device."""

    x: Rows
    y: np.ndarray
    device: torch.device
    label_scaling: tuple[float, float] = (0.0, 1.0)

    def labels(self, rows: np.ndarray) -> Tensor:
        """As a network learns them: in regression, standardised."""
        y, (mean, spread) = self.y[rows], self.label_scaling
        return torch.from_numpy(
            ((y - mean) / spread).astype(np.float32) if y.dtype.kind == "f" else y
        )

    @property
    def large(self) -> bool:
        """Whether an example is the size of a picture rather than of a digit or a row."""
        return math.prod(self.x.shape[1:]) > 10_000

    def __call__(self, row_sets: Iterable[np.ndarray]) -> Iterator[tuple[Tensor, Tensor]]:
        # For small examples on a CPU, handing over to a thread costs more than it hides.
        heavy = self.device.type != "cpu" or self.large
        pinned = self.device.type == "cuda"
        for x, y in (_ahead if heavy else map)(self._gather, row_sets):
            yield x.to(self.device, non_blocking=pinned), y.to(self.device, non_blocking=pinned)

    def _gather(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        x, y = torch.from_numpy(self.x[rows]), self.labels(rows)
        return (x.pin_memory(), y.pin_memory()) if self.device.type == "cuda" else (x, y)


def _ahead(work: Callable[[In], Out], items: Iterable[In]) -> Iterator[Out]:
    with ThreadPoolExecutor(2) as pool:
        pending: deque[Future[Out]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > AHEAD:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def batches(
    feed: Feed,
    sources: Sequence[np.ndarray],
    batch_size: int,
    augmented: bool,
    address: tuple[int | str, ...],
    start: int = 0,
) -> Iterator[Batch]:
    """Endless batches from number `start` on. Each source is shuffled anew for each epoch."""

    @lru_cache(2 * len(sources))
    def shuffled(source: int, epoch: int) -> np.ndarray:
        return stream(*address, "order", source, epoch).permutation(sources[source])

    def rows(number: int) -> np.ndarray:
        parts = []
        for source, pool in enumerate(sources):
            at, end = number * batch_size, (number + 1) * batch_size
            while at < end:
                epoch, offset = divmod(at, len(pool))
                parts.append(shuffled(source, epoch)[offset : offset + end - at])
                at += len(parts[-1])
        return np.concatenate(parts)

    shape = len(sources), batch_size
    for number, (x, y) in enumerate(feed(map(rows, count(start))), start):
        if augmented:
            rng = stream(*address, "augment", number)
            x = augment.augment(x, augment.draw(rng, len(x), x.shape[-1]))
        yield Batch(x.unflatten(0, shape), y.view(shape))
