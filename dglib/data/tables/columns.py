"""A table's feature columns as a data set's examples."""

from dataclasses import dataclass, field, replace

import numpy as np

from dglib.data.cache import digest
from dglib.data.examples import Contents, Examples
from dglib.data.spelling import comparable_name
from dglib.data.tables import doubts


@dataclass(eq=False)
class Columns(Examples):
    """`values` has a number, a date in days, or a text's place in `levels`. NaN is missing."""

    kind = "table"

    values: np.ndarray  # (rows, columns)
    kinds: dict[str, str]  # by name: "number", "date", "category" or "text"
    levels: dict[str, list[str]]
    spellings: dict[str, str] = field(default_factory=dict)  # a decimal mark, or a date's format
    separator: str | None = None  # of its file
    declared: frozenset[str] = frozenset()  # the columns whose kind the user gave

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: np.ndarray) -> "Columns":
        return replace(self, values=self.values[rows])

    @property
    def format_1_fingerprint(self) -> str:
        """Of everything but the columns' names. Text was a category then."""
        kinds = ["category" if kind == "text" else kind for kind in self.kinds.values()]
        return digest(self.values, kinds, list(self.levels.values()))

    @property
    def fingerprint(self) -> str:
        names = [(comparable_name(name), kind) for name, kind in self.kinds.items()]
        return digest(self.format_1_fingerprint, names)

    def remarks(self, domain: np.ndarray, grouped: bool) -> list[str]:
        columns = zip(self.kinds.items(), self.values.T, strict=True)
        return doubts.about_columns(
            doubts.Column(name, kind, values, self.levels.get(name, []), domain, grouped)
            for (name, kind), values in columns
            if name not in self.declared
        )

    def differences(self, domain: np.ndarray, names: list[str]) -> list[str]:
        return doubts.about_domains(self.values, list(self.kinds), domain, names)

    def contents(self, most_opened: float) -> Contents:
        return Contents(dict(enumerate(map(digest, self.values))), [])
