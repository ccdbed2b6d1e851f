"""Manifests: tables with a column of image paths."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from dglib.data.images.decoding import is_image
from dglib.data.images.files import ImageFiles, images_root
from dglib.data.spelling import comparable_name
from dglib.data.tables.parsing import read_names
from dglib.data.tables.sheets import NoHeader, Sheet, read_sheet
from dglib.errors import DglibError

PATH_COLUMNS = ("path", "file", "filename", "filepath", "image", "image_path")
MOST_LOOKED_AT = 20_000  # files around a table


def image_column(sheet: Sheet, columns: Sequence[str], folder: Path) -> str | None:
    """The first that has a usual name and holds images' names, or else that leads to images."""
    for column in (column for column in columns if comparable_name(column) in PATH_COLUMNS):
        if any(is_image(str(value)) for value in sheet.frame[column]):
            return column
    first = sheet.frame[columns].iloc[:5]
    for column, values in zip(columns, first.to_numpy(object).T, strict=True):
        names = [v.replace("\\", "/") for v in values if isinstance(v, str) and is_image(v)]
        if names and images_root(folder, names):
            return column
    return None


def names_images(sheet: Sheet, columns: Sequence[str], folder: Path) -> str | None:
    """A column whose cells are the names, without their endings, of images in or below `folder`."""
    near = chain.from_iterable(folder.glob("*/" * depth + "*.*") for depth in range(4))
    stems = {path.stem for path in islice(near, MOST_LOOKED_AT) if is_image(path.name)}
    for column in columns if stems else []:
        cells = set(map(str, sheet.frame[column]))
        matches = cells & stems
        are_names = not all(map(str.isdecimal, matches))  # small numbers match by chance
        if len(matches) >= max(3, 0 if are_names else len(sheet.frame) / 2):
            return column
    return None


def image_files(sheet: Sheet, column: str, folder: Path) -> ImageFiles:
    paths = [str(path).replace("\\", "/") for path in read_names(sheet, column)]
    return ImageFiles(images_root(folder, paths) or folder.absolute(), paths)


def manifest_images(path: Path) -> ImageFiles:
    """The images of a manifest that need have no labels."""
    for column in PATH_COLUMNS:
        with suppress(NoHeader):
            sheet = read_sheet(path, [column])
            return image_files(sheet, sheet.find(column), path.parent)
    sheet = read_sheet(path, [])
    if found := image_column(sheet, [name for name in sheet.frame.columns if name], path.parent):
        return image_files(sheet, found, path.parent)
    raise DglibError(f"This run was not trained on a table, and no column of {path} has images.")
