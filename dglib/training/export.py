"""A run as a `torch.export` program, and the description of what to feed it."""

import io
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import nn

from dglib.data.preprocessing import Preprocessor
from dglib.errors import DglibError
from dglib.models import Network
from dglib.storage import atomic, write_json
from dglib.tasks import Task

FORMAT = 1


class _Predictions(nn.Module):
    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task

    def forward(self, outputs: torch.Tensor) -> torch.Tensor:
        return self.task.predict(outputs)


def export(
    backbone: nn.Module | None,
    network: Network,
    preprocessor: Preprocessor,
    result: dict[str, Any],
    path: Path,
) -> Path:
    """Write the program to `path`, and return where its description is. `backbone` is frozen."""
    if path.suffix != ".pt2":
        raise DglibError(f"torch expects a program's name to end in .pt2, which {path} does not.")
    dtype, shape = preprocessor.dtype, preprocessor.shape
    layers = [network] if backbone is None else [backbone, network]
    model = (
        deepcopy(nn.Sequential(*layers, _Predictions(network.task))).eval().requires_grad_(False)
    )
    for weight in model.parameters():
        weight.data = weight.data.clone(memory_format=torch.contiguous_format)
    example = torch.zeros(2, *shape, dtype=getattr(torch, dtype))
    batch = {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(model, (example,), dynamic_shapes=(batch,))
    buffer = io.BytesIO()
    torch.export.save(program, buffer)

    output = "(n, classes): the probability of each of `classes`."
    if getattr(network.classifier, "reads_whole_batch", False):
        output += " It depends on the whole batch, so give one domain's examples at a time."
    description = {
        "format": FORMAT,
        "use": "probabilities = torch.export.load(path).module()(inputs)",
        "input": {"shape": ["n", *shape], "dtype": dtype},
        "preprocessing": preprocessor.steps,
        **preprocessor.fitted(),
        "output": output,
        **{key: result[key] for key in ("classes", "algorithm", "sources", "val_accuracy")},
        "validation": result["metrics"]["val"],
        "torch": torch.__version__,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as file:
        file.write(buffer.getbuffer())
    write_json(beside := path.with_name(path.name + ".json"), description)
    return beside
