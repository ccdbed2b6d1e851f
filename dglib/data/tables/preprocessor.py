"""A table reaches the network as standardised numbers, one-hot categories and bags of words."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from dglib.data.images.decoding import is_image
from dglib.data.preprocessing import Found, Preprocessor, numbered
from dglib.data.tables import words
from dglib.data.tables.columns import Columns
from dglib.data.tables.files import is_parquet
from dglib.errors import DataWarning, DglibError, some
from dglib.stored import ByKind, Optional

MOST_CATEGORIES = 100  # of one column that get an input: the commonest in the sources
_COLUMN = {"name": str, "flag_missing": bool, "spelling": Optional(str)}
_SCALED = _COLUMN | {"mean": float, "scale": float}
_ONE_HOT = _COLUMN | {"categories": [str]}
_WORDS = _COLUMN | {"words": [str], "weights": [float]}
_TEXT_STEP = (
    "A text gives an input for each of `words`: its `weights` entry if the text has that word, "
    "else 0. Fold the text as a category's; a word is a match of \\w+. Divide these inputs by "
    "their Euclidean length."
)


@dataclass
class TablePreprocessor(Preprocessor):
    kind = "table"
    preset_values = {"scaling": "shared", "vocabulary": 5000}  # a rare category stays small
    steps = [
        "Go through `columns` in order, and put the inputs that each gives side by side.",
        "A number gives (value - mean) * scale, or 0 if it is missing.",
        "A date does the same, with the days since 1970-01-01 as its value.",
        "A category gives a 0 or 1 for each of `categories`. Compare it in Unicode's NFKC, "
        "case-folded, with single spaces and none at its ends. Write a whole number without "
        "decimals.",
        "If flag_missing is true, the column gives one more input: 1 if it is missing, else 0.",
    ]
    fitted_shape = {
        "columns": [ByKind(number=_SCALED, date=_SCALED, category=_ONE_HOT, text=_WORDS)],
        "separator": Optional(str | None),
    }

    columns: list[dict[str, Any]]
    separator: str | None = None  # of the training file

    @classmethod
    def check_backbone(cls, x: Columns, backbone: str, needs_pixels: bool) -> None:
        if needs_pixels or backbone.endswith("convnet"):
            raise DglibError(f"A table takes backbone=mlp, linear or your own, not {backbone}.")

    @classmethod
    def fit(cls, x: Columns, rows: np.ndarray, image_size: int, vocabulary: int = 0) -> Self:
        columns = []
        for (name, kind), values in zip(x.kinds.items(), x.values[rows].T, strict=True):
            known = values[~np.isnan(values)]
            kind = "category" if kind == "text" and not vocabulary else kind
            column: dict[str, Any] = {"name": name, "kind": kind}
            if name in x.spellings:
                column["spelling"] = x.spellings[name]
            column["flag_missing"] = len(known) < len(values)
            if kind == "text":
                column |= words.fit([x.levels[name][i] for i in known.astype(int)], vocabulary)
            elif kind == "category":
                counts = np.bincount(known.astype(np.int64))
                common = np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]
                column["categories"] = sorted(x.levels[name][i] for i in common if counts[i] > 1)
            else:  # a column that is constant here could only confuse the network elsewhere
                varies = len(known) and known.min() < known.max()
                column["mean"] = float(known.mean()) if varies else 0.0
                column["scale"] = float(1 / known.std()) if varies else 0.0
            columns.append(column)
        if not (inputs := sum(map(_width, columns))):
            raise DglibError("No column has a number, or a category that the sources have twice.")
        return cls((inputs,), columns, x.separator)

    def input_name(self, place: int) -> str:
        ends = np.cumsum(list(map(_width, self.columns)))
        return repr(self.columns[ends.searchsorted(place, "right")]["name"])

    def transform(self, X: Any) -> np.ndarray:
        table, blocks = self._read(X), []
        for column, values in zip(self.columns, table.values.T[..., None], strict=True):
            if column["kind"] == "category":
                place = {level: i for i, level in enumerate(table.levels[column["name"]])}
                blocks.append(values == [place.get(each, -1) for each in column["categories"]])
            elif column["kind"] == "text":
                blocks.append(words.transform(table.levels[column["name"]], values[:, 0], column))
            else:
                blocks.append(np.nan_to_num((values - column["mean"]) * column["scale"]))
            if column["flag_missing"]:
                blocks.append(np.isnan(values))
        return np.concatenate(blocks, axis=1, dtype=np.float32)

    def _read(self, table: Any) -> Columns:
        from dglib.data.tables.parsing import Spelling, read_columns  # these need pandas
        from dglib.data.tables.sheets import read_sheet

        kinds = {column["name"]: column["kind"] for column in self.columns}
        if not isinstance(table, Columns):
            source = Path(table).expanduser() if isinstance(table, str | os.PathLike) else table
            spelt = {c["name"]: c["spelling"] for c in self.columns if "spelling" in c}
            sheet = read_sheet(source, list(kinds))
            table = read_columns(sheet, kinds, Spelling(spelt, self.separator))
            for remark in [*sheet.notes, *self._remarks(table)]:
                warnings.warn(remark, DataWarning, stacklevel=1)
        if _as_read(table.kinds) != _as_read(kinds):
            raise DglibError(f"This run takes the columns {kinds}, not {table.kinds}.")
        return table

    def _remarks(self, table: Columns) -> Iterator[str]:
        if len(blank := 1 + np.flatnonzero(np.isnan(table.values).all(axis=1))):
            yield f"Row {some(blank.tolist())} has no value in any column that the model reads."
        for column in (column for column in self.columns if column.get("categories")):
            if new := sorted({*table.levels[column["name"]]} - {*column["categories"]}):
                yield (
                    f"Column {column['name']!r} has {some(map(repr, new))}, which training met "
                    "too seldom or never. It counts as none of the categories."
                )

    def find(self, paths: Sequence[Path]) -> list[Found]:
        for path in paths:
            if (path.is_dir() and not is_parquet(path)) or is_image(path.name):
                raise DglibError(f"This run was trained on a table, and {path} is not one.")
        return [numbered(path, self.transform(path)) for path in paths]

    def fitted(self) -> dict[str, Any]:
        return {"columns": self.columns, "separator": self.separator}

    def instructions(self) -> list[str]:
        has_text = any(column["kind"] == "text" for column in self.columns)
        return [*self.steps, _TEXT_STEP] if has_text else self.steps

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> Self:
        return cls(tuple(stored["input_shape"]), stored["columns"], stored.get("separator"))


def _width(column: dict[str, Any]) -> int:
    own = len(column.get("categories", column.get("words", [None])))
    return own + 1 if column["flag_missing"] else own


def _as_read(kinds: Mapping[str, str]) -> list[tuple[str, str]]:
    """A text and a category are read alike."""
    return [(name, "category" if kind == "text" else kind) for name, kind in kinds.items()]
