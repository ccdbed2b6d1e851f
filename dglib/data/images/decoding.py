"""The one decoder that training and prediction share."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image, ImageOps

from dglib.errors import DglibError

Out = TypeVar("Out")
DECODER_VERSION = 1  # part of every cache key: raise it when `decode` gives other pixels
SUFFIXES = {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif"}
SUFFIXES |= {".tiff", ".webp", ".heic", ".heif"}  # Pillow cannot read the last two, and says so
CAN_HAVE_PAGES = ".tif", ".tiff", ".gif", ".webp"
MOST_PIXELS = 80_000_000


def is_image(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES


def decode(path: str | Path, size: int) -> np.ndarray:
    """An upright RGB image on white, as (size, size, 3) uint8."""
    try:
        with Image.open(path) as opened:
            if opened.width * opened.height > MOST_PIXELS:
                raise ValueError(f"it has over {MOST_PIXELS // 10**6} megapixels")
            image = _eight_bits(ImageOps.exif_transpose(opened))
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return np.asarray(image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise DglibError(f"Cannot read the image {path}: {error}") from None


def pages(path: Path) -> int:
    """0 if it is unreadable, which `decode` explains."""
    try:
        with Image.open(path) as opened:
            return getattr(opened, "n_frames", 1)
    except (OSError, SyntaxError, ValueError, TypeError, Image.DecompressionBombError):
        return 0


def _eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's convert() would clip 16 bits to white, and floats from 0 to 1 to black."""
    if image.mode[0] not in "IF":
        return image
    values, top = np.asarray(image), 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= top:
        raise ValueError(f"its values go from {values.min()} to {values.max()}, not 0 to {top}")
    pixels = (values * (255 / top)).round().astype(np.uint8)
    pixels[values == image.info.get("transparency")] = 255
    return Image.fromarray(pixels)


def in_threads(work: Callable[[int], Out], items: Iterable[int]) -> list[Out]:
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        return list(pool.map(work, items))
