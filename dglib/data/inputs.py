"""The kinds of input. A new kind is an `Examples`, a `Preprocessor`, and a place in this list."""

from pathlib import Path
from typing import Any

from dglib.data.arrays.preprocessor import ArrayPreprocessor
from dglib.data.datasets.preprocessor import DatasetPreprocessor
from dglib.data.images.preprocessor import ImagePreprocessor
from dglib.data.preprocessing import Preprocessor
from dglib.data.tables.preprocessor import TablePreprocessor
from dglib.storage.files import damaged
from dglib.storage.formats import check_shape

PREPROCESSORS: dict[str, type[Preprocessor]] = {
    each.kind: each
    for each in (ArrayPreprocessor, ImagePreprocessor, TablePreprocessor, DatasetPreprocessor)
}


def restore_preprocessor(result: dict[str, Any], path: Path) -> Preprocessor:
    """From what `Preprocessor.stored` put into the result at `path`."""
    kind = result["input_kind"]
    if kind not in PREPROCESSORS:
        raise damaged(path, f"{kind!r} is no kind of input.")
    check_shape(result, PREPROCESSORS[kind].fitted_shape, path)
    return PREPROCESSORS[kind].restore(result)
