"""What every kind of input can say of itself, before a model is chosen for it."""

from collections.abc import Hashable, Mapping
from typing import ClassVar, NamedTuple, Protocol

import numpy as np


class Rows(Protocol):
    """A network's inputs: an array, or anything that makes one for an array of row numbers."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


class Contents(NamedTuple):
    fingerprints: Mapping[int, Hashable]  # by row; copies of one example share theirs
    warnings: list[str]  # about the rows that are not among them


class Examples:
    """The examples of a data set, as they were read."""

    kind: ClassVar[str]  # names their `Preprocessor`, in `dglib.data.inputs`

    @property
    def fingerprint(self) -> object:
        """Differs for any other examples, and is the same for a copy on another machine."""
        raise NotImplementedError

    @property
    def format_1_fingerprint(self) -> object:
        """The weaker one that folders of format 1 hold."""
        return self.fingerprint

    @property
    def augmentation_fingerprint(self) -> str | None:
        """Of the transforms for training, if they are the user's own."""
        return None

    def remarks(self) -> list[str]:
        """What looks wrong, as far as can be said quickly."""
        return []

    def vectors(self) -> np.ndarray | None:
        """A row of numbers for each example, if they are of a kind that can be equal by chance."""
        return None

    def differences(self, domain: np.ndarray, names: list[str]) -> list[str]:
        """What sets a domain apart from the others, for `inspect`."""
        return []

    def contents(self, most_opened: float) -> Contents:
        raise NotImplementedError

    def name_of(self, row: int) -> str:
        return f"row {row + 1}"
