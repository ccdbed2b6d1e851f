"""The training loop, and the `Run` that it ends in."""

import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import torch

from dglib.errors import OutOfTime
from dglib.models import Architecture
from dglib.progress import Progress
from dglib.training import devices, evaluation
from dglib.training.plan import Plan
from dglib.training.reliance import with_profile
from dglib.training.run import Run, selected_results
from dglib.training.trainer import Trainer


def steps(trainer: Trainer, shown: bool, name_in_sweep: str = "") -> Iterator[None]:
    """Take the remaining steps. It yields after each, when the trainer can be saved."""
    config, scale = trainer.plan.config, trainer.plan.metric.scale
    preparation = trainer.algorithm.preparation_steps
    label = name_in_sweep or trainer.plan.algorithm.__name__
    total, done = preparation + config.steps, preparation + trainer.step
    started = time.perf_counter() - trainer.seconds
    with Progress(label, "step", total, done, shown=shown, bar=not name_in_sweep) as progress:
        while trainer.step < config.steps:
            if time.monotonic() > trainer.plan.deadline:
                raise OutOfTime
            trainer.advance()
            step = trainer.step
            if step > 0 and (step % config.eval_every == 0 or step == config.steps):
                trainer.evaluate()
                score = trainer.history[-1][f"val_{scale.name}"]
                if trainer.plan.callback:
                    trainer.plan.callback(
                        name_in_sweep or trainer.plan.name, {**trainer.history[-1]}
                    )
                progress.describe(f"validation {scale.text(score)}")
            progress.advance()
            trainer.seconds = time.perf_counter() - started
            yield


def finished(trainer: Trainer) -> Run:
    plan = trainer.plan
    metrics = trainer.selected_predictions().all_metrics(plan.metric)
    result = selected_results(plan, trainer.best, metrics) | circumstances(
        plan, trainer.architecture, trainer.device, trainer.precision, trainer.seconds
    )
    if plan.config.drop_reversing or trainer.dropped:
        result["dropped"] = trainer.dropped
    if plan.config.measure_discrepancy:
        network, splits = trainer.selected_network(), (trainer.sources, trainer.targets)
        result["discrepancy"] = evaluation.discrepancies(network, trainer.feed, *splits, plan.seed)
    run = Run(result, trainer.history, trainer.best_weights, _algorithm=plan.algorithm)
    return with_profile(run, plan)


def circumstances(
    plan: Plan, architecture: Architecture, device: torch.device, precision: str, seconds: float
) -> dict[str, Any]:
    """The part of result.json that says how a run was carried out."""
    found = {
        "seconds": round(seconds, 3),
        "architecture": asdict(architecture),
        "precision": precision,
        "hardware": devices.hardware(device),
        "versions": devices.versions(),
    }
    if plan.config.freeze:
        of_features = devices.feature_precision(plan.config, device)
        found["frozen"] = {"layers": plan.config.frozen_layers, "precision": of_features}
    return found
