"""The way from a user's examples to a network's inputs, shared by training, predict and export."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from dglib.data.examples import Rows
from dglib.errors import DglibError


@dataclass
class Found:
    """Examples in the files that were given to `dglib predict`."""

    names: list[str]
    inputs: Rows | None  # of those that could be read; None if none could
    faults: dict[int, str] = field(default_factory=dict)  # by the place in `names`
    files: list[Path] = field(default_factory=list)  # read besides the ones that were given
    remarks: list[str] = field(default_factory=list)  # how they differ from training's


@dataclass
class Preprocessor:
    """Fitted on the sources, and stored with the run. Each kind of input has a subclass."""

    kind: ClassVar[str]
    preset_values: ClassVar[dict[str, Any]] = {}  # what suits this kind, in every preset
    can_augment: ClassVar[bool] = False
    can_freeze: ClassVar[bool] = True
    has_store: ClassVar[bool] = False  # whether training keeps a decoded copy in the cache
    dtype: ClassVar[str] = "float32"  # of an exported program's input
    steps: ClassVar[list[str]]  # `transform` in words, for those who use an export without dglib
    fitted_shape: ClassVar[dict[str, Any]] = {}  # of `fitted`, as `dglib.storage.formats` checks it

    shape: tuple[int, ...]  # of one example's inputs

    @classmethod
    def check_backbone(cls, x: Any, backbone: str, needs_pixels: bool) -> None:
        """Refuse a backbone that cannot read `x`."""

    @classmethod
    def fit(cls, x: Any, rows: np.ndarray, image_size: int, vocabulary: int = 0) -> Self:
        """`rows` are the sources' training rows. Nothing may be learnt from any other."""
        raise NotImplementedError

    def transform(self, X: Any) -> Rows:
        """From a data set's `x`, or from whatever a user may give in its place."""
        raise NotImplementedError

    def for_training(self, x: Any, stream: bool) -> Rows:
        """As `transform`, for examples that will be read many times."""
        return self.transform(x)

    def check(self, X: Any, accept: Collection[str] = ()) -> tuple[Any, list[str]]:
        """New examples as `transform` takes them, and how they differ from the training sites'.

        It refuses a difference that would spoil the predictions, unless `accept` names its column.
        """
        if accept:
            raise DglibError("This run was not trained on a table, so it has no column to accept.")
        return X, []

    def profile(
        self,
        x: Any,
        rows: np.ndarray,
        domain: np.ndarray,
        group: np.ndarray | None,
        reliance: Callable[[], dict[str, float]],
    ) -> dict[str, Any]:
        """What `check` needs to know of the training rows, as further keys of result.json."""
        return {}

    def find(self, paths: Sequence[Path], accept: Collection[str] = ()) -> list[Found]:
        """A method that reads a whole batch sees the examples of each item together."""
        raise NotImplementedError

    def blocks(self) -> dict[str, slice]:
        """The places of each column's inputs, by what a user calls it. Only vectors have any."""
        places = range(self.shape[0]) if len(self.shape) == 1 else ()
        return {f"number {place}": slice(place, place + 1) for place in places}

    def instructions(self) -> list[str]:
        """How to prepare an export's inputs without dglib."""
        return self.steps

    def fitted(self) -> dict[str, Any]:
        """What `fit` learnt, as plain data. result.json and an export's description hold it."""
        return {}

    def stored(self) -> dict[str, Any]:
        return {"input_kind": self.kind, "input_shape": self.shape} | self.fitted()

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> Self:
        return cls(tuple(stored["input_shape"]))


def numbered(path: Path, inputs: Rows, remarks: Sequence[str] = ()) -> Found:
    """The rows of one file."""
    return Found([f"{path}:{n}" for n in range(1, len(inputs) + 1)], inputs, remarks=[*remarks])
