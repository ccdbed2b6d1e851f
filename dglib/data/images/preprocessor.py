"""Image files reach the network as square arrays of bytes."""

from typing import Any, Self

import numpy as np

from dglib.data.arrays.preprocessor import ArrayPreprocessor
from dglib.data.examples import Rows
from dglib.data.images.files import ImageFiles
from dglib.data.images.store import pixel_store


class ImagePreprocessor(ArrayPreprocessor):
    kind = "images"
    can_augment = has_store = True
    dtype = "uint8"
    steps = [
        "Turn the image upright, as its EXIF orientation says.",
        "Divide 16-bit values by 257, and lay transparent parts on white.",
        "Convert to RGB, and resize the whole image to the input's size with Pillow's BILINEAR.",
        "Put the channels first. Keep the values from 0 to 255: the program normalises them.",
    ]

    @classmethod
    def check_backbone(cls, x: Any, backbone: str, needs_pixels: bool) -> None:
        """Every backbone reads images."""

    @classmethod
    def fit(cls, x: Any, rows: np.ndarray, image_size: int, vocabulary: int = 0) -> Self:
        return cls((3, image_size, image_size))

    def for_training(self, x: ImageFiles, stream: bool) -> Rows:
        if not stream:
            return pixel_store(x, self.shape[-1])
        x.check()
        return self.transform(x)
