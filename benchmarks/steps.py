"""Batches per second, and seconds per training step, on real PACS."""

import gc
from pathlib import Path
from typing import Any

import torch

import dglib
from benchmarks.harness import seconds_per_call, trainer_for
from benchmarks.peers import peer_for
from dglib.data.images import ImageFiles

CPU = torch.device("cpu")


def _pacs() -> tuple[dglib.Domains, Path]:
    data = dglib.load("pacs")
    assert isinstance(data.x, ImageFiles)
    return data, data.x.root


def loader(checkout: Path | None) -> dict[str, Any]:
    """Augmented and normalised 224 px batches of 3 × 32 images, on the CPU."""
    data, root = _pacs()
    trainer = trainer_for(data, "erm", CPU, backbone="convnet")
    batches, featurizer = trainer.source_batches("train"), trainer.algorithm.network.featurizer
    ours = seconds_per_call(
        lambda: next(batches).x.mul_(featurizer.scale).add_(featurizer.shift), CPU, 3, 16
    )
    peer = peer_for(checkout, root, 32)
    theirs = seconds_per_call(lambda: next(peer.batches), CPU, 24, 16)  # first empty its queues
    return {
        "peer": peer.name,
        "batches_per_second": 1 / ours,
        "peer_batches_per_second": 1 / theirs,
        "speed_up": theirs / ours,
    }


def step(
    checkout: Path | None, device: torch.device, backbone: str, compiled: bool = False
) -> dict[str, Any]:
    """ERM and DOML steps with their data, ERM on a fixed batch, and the peer's ERM step."""
    data, root = _pacs()
    batch_size, warm_up, calls = (8, 1, 1) if device.type == "cpu" else (32, 20, 32)
    config = {"backbone": backbone, "batch_size": batch_size, "compile": compiled}

    erm = trainer_for(data, "erm", device, **config)
    ours = seconds_per_call(erm.advance, device, warm_up, calls)
    batch = next(erm.source_batches("train"))
    bare = seconds_per_call(lambda: erm.algorithm.update(batch), device, 1, calls)

    doml = trainer_for(data, "doml", device, **config)
    meta = seconds_per_call(doml.advance, device, -(-warm_up // 4), -(-calls // 4), min(3, calls))
    passes, precision = doml.algorithm.cost(doml.plan.hp, 3), erm.precision
    del doml
    gc.collect()

    peer = peer_for(checkout, root, batch_size)
    peer.build(backbone, device)
    theirs = seconds_per_call(peer.step, device, warm_up, calls)
    return config | {
        "precision": precision,
        "peer": peer.name,
        "erm_seconds": ours,
        "bare_seconds": bare,
        "peer_seconds": theirs,
        "doml_seconds": meta,
        "speed_up": theirs / ours,
        "over_bare": ours / bare,
        "doml_in_erm_steps": meta / ours,
        "doml_passes": passes,
    }
