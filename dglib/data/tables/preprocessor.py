"""A table reaches the network as standardised numbers and one-hot categories."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from dglib.data.images.decoding import is_image
from dglib.data.preprocessing import Found, Preprocessor, numbered
from dglib.data.tables.columns import Columns
from dglib.errors import DglibError
from dglib.stored import ByKind

MOST_CATEGORIES = 100  # of one column that get an input: the commonest in the sources
_COLUMN = {"name": str, "flag_missing": bool}
_SCALED = _COLUMN | {"mean": float, "scale": float}
_ONE_HOT = _COLUMN | {"categories": [str]}


@dataclass
class TablePreprocessor(Preprocessor):
    kind = "table"
    preset_values = {"scaling": "shared"}  # so that a rare category stays small
    steps = [
        "Go through `columns` in order, and put the inputs that each gives side by side.",
        "A number gives (value - mean) * scale, or 0 if it is missing.",
        "A date does the same, with the days since 1970-01-01 as its value.",
        "A category gives a 0 or 1 for each of `categories`. Compare it in Unicode's NFKC, "
        "case-folded, with single spaces and none at its ends. Write a whole number without "
        "decimals.",
        "If flag_missing is true, the column gives one more input: 1 if it is missing, else 0.",
    ]
    fitted_shape = {"columns": [ByKind(number=_SCALED, date=_SCALED, category=_ONE_HOT)]}

    columns: list[dict[str, Any]]

    @classmethod
    def check_backbone(cls, x: Columns, backbone: str, needs_pixels: bool) -> None:
        if backbone != "mlp":
            raise DglibError(f"A table takes backbone=mlp, not {backbone}.")

    @classmethod
    def fit(cls, x: Columns, rows: np.ndarray, image_size: int) -> Self:
        columns, inputs = [], 0
        for (name, kind), values in zip(x.kinds.items(), x.values[rows].T, strict=True):
            known = values[~np.isnan(values)]
            column: dict[str, Any] = {"name": name, "kind": kind}
            column["flag_missing"] = len(known) < len(values)
            if kind == "category":
                counts = np.bincount(known.astype(np.int64))
                common = np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]
                column["categories"] = sorted(x.levels[name][i] for i in common if counts[i] > 1)
            else:  # a column that is constant here could only confuse the network elsewhere
                varies = len(known) and known.min() < known.max()
                column["mean"] = float(known.mean()) if varies else 0.0
                column["scale"] = float(1 / known.std()) if varies else 0.0
            inputs += len(column["categories"]) if kind == "category" else 1
            inputs += 1 if column["flag_missing"] else 0
            columns.append(column)
        if not inputs:
            raise DglibError("No column has a number, or a category that the sources have twice.")
        return cls((inputs,), columns)

    def transform(self, X: Any) -> np.ndarray:
        table, blocks = self._read(X), []
        for column, values in zip(self.columns, table.values.T[..., None], strict=True):
            if column["kind"] == "category":
                place = {level: i for i, level in enumerate(table.levels[column["name"]])}
                blocks.append(values == [place.get(each, -1) for each in column["categories"]])
            else:
                blocks.append(np.nan_to_num((values - column["mean"]) * column["scale"]))
            if column["flag_missing"]:
                blocks.append(np.isnan(values))
        return np.concatenate(blocks, axis=1, dtype=np.float32)

    def _read(self, table: Any) -> Columns:
        from dglib.data.tables.parsing import read_columns  # these need pandas
        from dglib.data.tables.sheets import read_sheet

        kinds = {column["name"]: column["kind"] for column in self.columns}
        if not isinstance(table, Columns):
            source = Path(table).expanduser() if isinstance(table, str | os.PathLike) else table
            table = read_columns(read_sheet(source, list(kinds)), kinds)
        if list(table.kinds.items()) != list(kinds.items()):
            raise DglibError(f"This run takes the columns {kinds}, not {table.kinds}.")
        return table

    def find(self, paths: Sequence[Path]) -> list[Found]:
        for path in paths:
            if path.is_dir() or is_image(path.name):
                raise DglibError(f"This run was trained on a table, and {path} is not one.")
        return [numbered(path, self.transform(path)) for path in paths]

    def fitted(self) -> dict[str, Any]:
        return {"columns": self.columns}

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> Self:
        return cls(tuple(stored["input_shape"]), stored["columns"])
