"""Random streams addressed by name, so that no draw depends on the draws made before it."""

import zlib

import numpy as np


def stream(*address: int | str) -> np.random.Generator:
    """The generator at an address such as (seed, "split", domain)."""
    words = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in address]
    return np.random.default_rng([len(words), *words])
