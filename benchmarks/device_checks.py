"""Checks of a device, on generated images. They need no test runner; tests/ calls them too."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from PIL import Image

import dglib
from benchmarks.harness import trainer_for
from dglib.algorithms import find
from dglib.data.images import augment
from dglib.models.small import convnet
from dglib.training import checkpoints, devices
from dglib.training.trainer import Trainer

CPU = torch.device("cpu")


@contextmanager
def coloured_images() -> Iterator[dglib.Domains]:
    """Four domains of noise, in which one class is dark and the other bright."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as root:
        for i in range(160):
            path = Path(root, "images", f"domain{i % 4}", f"class{i // 4 % 2}", f"{i}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            low = 10 * (i % 4) + 150 * (i // 4 % 2)
            Image.fromarray(rng.integers(low, low + 60, (32, 32, 3), np.uint8)).save(path)
        with mock.patch.dict("os.environ", DGLIB_CACHE=root):
            yield dglib.load(Path(root, "images"))


def _small_factory(shape: tuple[int, ...]) -> torch.nn.Module:
    return convnet(shape, 128, 0.0).body


def _small(data: dglib.Domains, name: str, device: torch.device, **config: Any) -> Trainer:
    config = {"backbone": "convnet", "image_size": 32, "batch_size": 8, "steps": 4} | config
    if find(name).needs_pretraining:
        config |= {"backbone": _small_factory}
    return trainer_for(data, name, device, **config)


def _gradients(trainer: Trainer) -> torch.Tensor:
    """The network's gradient in the last of a short run's steps."""
    rand = torch.rand  # devices have different generators: draw on the CPU for all of them

    def on_cpu(*size: int, device: torch.device) -> torch.Tensor:
        return rand(*size).to(device)

    with devices.seeded(0, trainer.device), mock.patch("torch.rand", on_cpu):
        while trainer.step < 2:
            trainer.advance()
    found = [p.grad for p in trainer.algorithm.network.parameters() if p.grad is not None]
    return torch.cat([gradient.flatten().cpu() for gradient in found])


def gradient_error(data: dglib.Domains, name: str, device: torch.device, **config: Any) -> float:
    """The relative distance from the CPU's fp32 gradient."""
    expected = _gradients(_small(data, name, CPU, precision="fp32"))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found = _gradients(_small(data, name, device, **config))
    return float((found - expected).norm() / expected.norm())


def check_algorithm(data: dglib.Domains, name: str, device: torch.device) -> dict[str, Any]:
    """It agrees with the CPU in fp32, and learns in both half precisions without a host sync."""
    figures = {"fp32_gradient_error": gradient_error(data, name, device, precision="fp32")}
    assert figures["fp32_gradient_error"] < 0.01, figures
    for precision in ("bf16", "fp16"):
        trainer = _small(data, name, device, precision=precision, steps=30, eval_every=30)
        trainer.advance()
        with _no_sync(device):
            while trainer.step < 30:
                with mock.patch.object(trainer, "read_losses"):
                    trainer.advance()
        trainer.evaluate()  # raises if any loss was not finite
        figures[f"{precision}_mean_task_loss"] = trainer.best["loss/task"]
        assert trainer.best["val_accuracy"] > 0.9, (precision, trainer.best)
    return figures


@contextmanager
def _no_sync(device: torch.device) -> Iterator[None]:
    if device.type == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        if device.type == "cuda":
            torch.cuda.set_sync_debug_mode("default")


def check_augmentation(device: torch.device) -> dict[str, Any]:
    images = torch.randint(256, (48, 3, 224, 224), dtype=torch.uint8)
    parameters = augment.draw(np.random.default_rng(0), 48, 224)
    found = augment.augment(images.to(device), parameters).cpu()
    error = float((found - augment.augment(images, parameters)).abs().max())
    assert error < 0.05, error
    return {"grey_levels_from_cpu": error}


def check_resume(data: dglib.Domains, device: torch.device) -> dict[str, Any]:
    """A checkpoint written on the device goes on to the same weights."""
    with tempfile.TemporaryDirectory() as folder, devices.seeded(0, device):
        first, second = (_small(data, "doml", device, dropout=0.5, precision="fp16") for _ in "12")
        with torch.backends.cudnn.flags(enabled=True, deterministic=True):
            first.advance()
            checkpoints.save(Path(folder), first.state_dict())
            first.advance()
            saved = checkpoints.load(Path(folder))
            assert saved
            second.load_state_dict(saved[1])
            second.advance()
    torch.testing.assert_close(first.algorithm.state_dict(), second.algorithm.state_dict())
    return {"same_weights": True}


def check_resnet(
    data: dglib.Domains,
    name: str,
    device: torch.device,
    backbone: str,
    batch_size: int,
    **options: Any,
) -> dict[str, Any]:
    """Two steps of the `paper` preset move the backbone's first layer, and not its statistics."""
    options |= {"backbone": backbone, "batch_size": batch_size, "steps": 2}
    trainer = trainer_for(data, name, device, **options)
    body = trainer.algorithm.network.featurizer.body
    weight, statistics = next(body.parameters()), next(body.buffers())
    before = weight.clone(), statistics.clone()
    while trainer.step < 2:
        trainer.advance()
    trainer.read_losses()
    assert weight.isfinite().all() and not torch.equal(weight, before[0])
    assert torch.equal(statistics, before[1])
    return {"backbone": backbone, "batch_size": batch_size, "precision": trainer.precision}
