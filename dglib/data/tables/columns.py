"""A table's feature columns as a data set's examples."""

import re
from dataclasses import dataclass, replace

import numpy as np

from dglib.data.cache import digest
from dglib.data.examples import Contents, Examples
from dglib.data.spelling import comparable_name


@dataclass(eq=False)
class Columns(Examples):
    """`values` has a number, a date in days, or a category's place in `levels`. NaN is missing."""

    kind = "table"

    values: np.ndarray  # (rows, columns)
    kinds: dict[str, str]  # by name: "number", "date" or "category"
    levels: dict[str, list[str]]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: np.ndarray) -> "Columns":
        return replace(self, values=self.values[rows])

    @property
    def format_1_fingerprint(self) -> str:
        """Of everything but the columns' names."""
        return digest(self.values, list(self.kinds.values()), list(self.levels.values()))

    @property
    def fingerprint(self) -> str:
        return digest(self.format_1_fingerprint, list(map(comparable_name, self.kinds)))

    def remarks(self) -> list[str]:
        found = []
        for (name, kind), values in zip(self.kinds.items(), self.values.T, strict=True):
            suspect = kind == "category" or re.search(r"(?i:(^|[\W_])id)$|[a-z]I[dD]$", name)
            if suspect and len(np.unique(values)) == len(self):
                found.append(f"{name!r} differs in every row, like an identifier: --ignore it.")
        return found

    def contents(self, most_opened: float) -> Contents:
        return Contents(dict(enumerate(map(digest, self.values))), [])
