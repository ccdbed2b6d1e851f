"""Curves in TensorBoard. Any other tracker is a function with the same two arguments."""

import os
import re
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dglib.errors import DglibError

Callback = Callable[[str, Mapping[str, Any]], object]  # a run's name, and a new row of its history


class TensorBoard:
    """A `callback` that writes each run's curves into a folder of its own, below `folder`."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if not find_spec("tensorboard"):
            raise DglibError(
                "TensorBoard is not installed. In the checkout: pip install '.[tensorboard]'"
            )
        self.folder = Path(folder).expanduser().absolute()

    def __call__(self, run: str, row: Mapping[str, Any]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        with SummaryWriter(self.folder / re.sub(r"[^\w=+%.-]+", "_", run)) as writer:
            for name, value in row.items():
                if name != "step" and value is not None:
                    writer.add_scalar(name, value, row["step"])
