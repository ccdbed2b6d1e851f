"""Manifests: tables with a column of image paths."""

from pathlib import Path

from dglib.data.images.files import ImageFiles
from dglib.data.tables.parsing import read_names
from dglib.data.tables.sheets import NoHeader, Sheet, read_sheet
from dglib.errors import DglibError

PATH_COLUMNS = ("path", "file", "filename", "filepath", "image", "image_path")


def image_files(sheet: Sheet, column: str, folder: Path) -> ImageFiles:
    """Paths are relative to the manifest's folder."""
    paths = [str(path).replace("\\", "/") for path in read_names(sheet, column)]
    return ImageFiles(folder.absolute(), paths)


def manifest_images(path: Path) -> ImageFiles:
    """The images of a manifest that need have no labels."""
    problems = []
    for column in PATH_COLUMNS:
        try:
            sheet = read_sheet(path, [column])
            return image_files(sheet, sheet.find(column), path.parent)
        except NoHeader as error:
            problems.append(error)
    raise DglibError(f"This run was not trained on a table. {problems[0]}")
