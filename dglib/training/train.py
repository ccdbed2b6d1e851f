"""`train`: carry a plan out, in memory or in a folder that it can resume."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from dglib import algorithms
from dglib.algorithms import Algorithm, Yardstick
from dglib.data.catalog import as_domains
from dglib.data.domains import Domains
from dglib.errors import Stopped, note
from dglib.progress import Progress
from dglib.storage.locks import locked
from dglib.storage.signals import deferred_signals
from dglib.tracking import Callback
from dglib.training import devices, evaluation
from dglib.training.checkpoints import Checkpointer
from dglib.training.config import newer_keys
from dglib.training.folder import RunFolder, earlier_request
from dglib.training.inputs import make_feed
from dglib.training.plan import Plan, make_plan
from dglib.training.presets import find_preset, values_in_folder
from dglib.training.reliance import with_profile
from dglib.training.run import Run, run_metadata, selected_results
from dglib.training.trainer import Trainer
from dglib.training.yardstick_run import yardstick_run

if TYPE_CHECKING:
    from dglib.data.catalog import Source


def train(
    data: "Domains | Source",
    target: Any = None,
    algorithm: str | type[Algorithm] = "erm",
    *,
    preset: str = "laptop",
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    progress: bool = True,
    callback: Callback | None = None,
    **config: Any,
) -> Run:
    """Train on every domain but `target`, and select the weights by source validation.

    Args:
        data: `Domains`, or anything that `dglib.load` reads.
        target: One domain, several, or None to train on all.
        algorithm: A method's name, or your own subclass of `Algorithm`.
        preset: "smoke", "laptop", "desktop" or "paper".
        seed: Decides the splits, the initial weights and the batches.
        out: A folder for the run. The same call again resumes it, or returns it.
        progress: Whether to show progress on stderr.
        callback: Is called with the run's name and each new row of its history.
        **config: Any key of the loop or of the method. docs/training.md lists them.
    """
    folder = None if out is None else Path(out).expanduser()
    plan = plan_for(folder, as_domains(data), target, algorithm, preset, seed, config)
    return execute(replace(plan, callback=callback), folder, progress)


def plan_for(
    folder: Path | None,
    data: Domains,
    target: Any,
    algorithm: str | type[Algorithm],
    preset: str,
    seed: int,
    config: dict[str, Any],
) -> Plan:
    """As `make_plan`, with the values that the folder began with if it has any work."""
    method, preset = algorithms.find(algorithm), find_preset(preset)
    earlier = earlier_request(folder) if folder else None
    values = values_in_folder(earlier, preset, data)
    if earlier:
        values = values | newer_keys(earlier["config"], method)
    return make_plan(data, target, method, preset, seed, config, values)


def execute(
    plan: Plan,
    path: Path | None,
    progress: bool,
    stop_asked: Callable[[], bool] = lambda: False,
) -> Run:
    """Carry a plan out. With a `path`, resume the run there, or return it if it is finished."""
    device = devices.pick_device(plan.config.device)
    is_yardstick = issubclass(plan.algorithm, Yardstick)
    if path is None and is_yardstick:
        return yardstick_run(plan, device)
    if path is None:
        with _started(plan, device) as trainer:
            with _progress(trainer, progress) as bar:
                trainer.train(bar)
            return _finished_run(trainer)
    with locked(path / ".lock"):
        folder = RunFolder(path, plan)
        if run := folder.finished_run():
            return run
        if is_yardstick:
            folder.claim()
            return folder.save_run(yardstick_run(plan, device))
        with _started(plan, device, folder.claim()) as trainer:
            if folder.resume(trainer) and progress:
                note(f"Resuming {plan.name_in_sweep or path} after step {trainer.step}.")
            while not run:  # again only if the program's own signal handler let it live
                run = _train_in_folder(trainer, folder, progress, stop_asked)
            return run


@contextmanager
def _started(plan: Plan, device: torch.device, precision: str | None = None) -> Iterator[Trainer]:
    with devices.memory_advice(plan.config):
        feed = make_feed(plan, device)
        with devices.threads(plan.config.threads), devices.seeded(plan.seed, device):
            yield Trainer(plan, feed, precision)


def _train_in_folder(
    trainer: Trainer, folder: RunFolder, progress: bool, stop_asked: Callable[[], bool]
) -> Run | None:
    """Train with checkpoints. A signal takes effect once the work so far is saved."""
    plan = trainer.plan
    with deferred_signals() as signals, _progress(trainer, progress) as bar:
        checkpoints = Checkpointer(
            folder.path,
            plan.request(),
            plan.config.checkpoint_seconds,
            lambda: bool(signals) or stop_asked(),
        )
        try:
            trainer.train(bar, checkpoints)
        except Stopped:
            if signals:
                return None
            raise
        return folder.save_run(_finished_run(trainer))


def _progress(trainer: Trainer, shown: bool) -> Progress:
    plan, preparation = trainer.plan, trainer.algorithm.preparation_steps
    label = plan.name_in_sweep or plan.algorithm.__name__
    total, done = preparation + plan.config.steps, preparation + trainer.step
    return Progress(label, "step", total, done, shown=shown, bar=not plan.name_in_sweep)


def _finished_run(trainer: Trainer) -> Run:
    plan = trainer.plan
    metrics = trainer.selected_predictions().all_metrics(plan.metric)
    result = selected_results(plan, trainer.best, metrics) | run_metadata(
        plan, trainer.architecture, trainer.device, trainer.precision, trainer.seconds
    )
    if plan.config.drop_reversing or trainer.dropped:
        result["dropped"] = trainer.dropped
    if plan.config.measure_discrepancy:
        network, splits = trainer.selected_network(), (trainer.sources, trainer.targets)
        result["discrepancy"] = evaluation.discrepancies(network, trainer.feed, *splits, plan.seed)
    run = Run(result, trainer.history, trainer.best_weights, _algorithm=plan.algorithm)
    return with_profile(run, plan)
