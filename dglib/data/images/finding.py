"""The images that some paths stand for, when no labels are needed."""

from collections.abc import Sequence
from pathlib import Path

from dglib.data.images.decoding import is_image
from dglib.data.images.files import ImageFiles
from dglib.data.images.folders import images_below
from dglib.data.images.lists import is_list, listed_images
from dglib.errors import DglibError


def find_images(paths: Sequence[Path]) -> ImageFiles:
    """Each path is an image, a folder, a list or a manifest."""
    return ImageFiles(Path(), [str(image) for path in paths for image in _images(path)])


def _images(path: Path) -> list[Path]:
    if path.is_dir():
        if not (names := images_below(path)):
            raise DglibError(f"{path} holds no images.")
        return [path / name for name in names]
    if is_image(path.name):
        return [path]
    if is_list(path):
        files = listed_images([path])
        return [files.root / name for name in files.names]

    from dglib.data.images.manifests import manifest_images  # needs pandas

    files = manifest_images(path)
    root = path.parent if files.root == path.parent.absolute() else files.root
    return [root / name for name in files.names]
