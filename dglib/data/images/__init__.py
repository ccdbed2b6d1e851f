"""Image files: folders, lists and manifests; decoding, the store and augmentation."""

from functools import partial

from dglib.moved import moved_name

__getattr__ = partial(moved_name, __name__)
