"""A timm backbone's weights from a local file, for a cluster with no network."""

import hashlib
import pickle
from functools import cache
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from dglib.errors import DglibError, some


def weights_digest(file: str) -> str:
    if not (path := Path(file)).is_file():
        raise DglibError(f"There is no file of weights {file}.")
    return _digest(path, path.stat().st_size, path.stat().st_mtime_ns)


@cache
def _digest(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]


def load_weights(body: nn.Module, file: str, backbone: str) -> None:
    """Every weight must be there. Others, such as a classifier's, are passed over."""
    state = {key.removeprefix("module."): value for key, value in _tensors(file).items()}
    needed = body.state_dict()
    unfit = [
        key
        for key, own in needed.items()
        if getattr(state.get(key), "shape", None) != own.shape and "num_batches_tracked" not in key
    ]
    if unfit:
        raise DglibError(f"{file} does not fit {backbone}: {some(unfit)} is absent or misshapen.")
    body.load_state_dict({key: state.get(key, own) for key, own in needed.items()})


def _tensors(file: str) -> dict[str, Tensor]:
    """No code in the file is run."""
    try:
        if file.endswith(".safetensors"):
            return safetensors.torch.load_file(file)
        state = torch.load(file, map_location="cpu", weights_only=True)
        return dict(state.get("state_dict", state.get("model", state)))
    except (
        *(safetensors.SafetensorError, pickle.UnpicklingError, EOFError, KeyError, IndexError),
        *(RuntimeError, AttributeError, TypeError),
    ):
        raise DglibError(f"{file} is neither safetensors nor a saved state_dict.") from None
