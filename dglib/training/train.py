"""`train`: carry a plan out, in memory or in a folder that it can resume."""

import json
import os
import shutil
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dglib import algorithms
from dglib.algorithms import Algorithm
from dglib.data import reliance
from dglib.data.batches import Feed
from dglib.data.catalog import as_domains
from dglib.data.domains import Domains
from dglib.errors import DglibError, Stopped, note
from dglib.models import Network
from dglib.storage.files import locked, write_json
from dglib.storage.formats import read_stored, refuse_other_work
from dglib.storage.progress import Callback, Progress
from dglib.storage.signals import deferred_signals
from dglib.training import checkpoints, devices, evaluation
from dglib.training.checkpoints import Checkpointer, Unresumable
from dglib.training.config import find_preset, identifying, newer_keys, values_in_folder
from dglib.training.inputs import make_feed
from dglib.training.plan import Plan, make_plan, refuse_edits
from dglib.training.run import (
    FIRST_RUN,
    FORMAT,
    HISTORY,
    MARKER,
    REQUEST_SHAPE,
    RESULT,
    WEIGHTS,
    Run,
    run_metadata,
    selected_results,
)
from dglib.training.trainer import Trainer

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
    feed: Feed | None = None,
) -> Run:
    """Carry a plan out. With a `path`, resume the run there, or return it if it is finished."""
    device = devices.pick_device(plan.config.device)
    with locked(path / ".lock") if path else nullcontext(), devices.memory_advice(plan.config):
        folder = RunFolder(path, plan) if path else None
        if folder and (finished := folder.finished_run()):
            return finished
        precision = folder.claim() if folder else None
        feed = feed or make_feed(plan, device)
        with devices.borrowed(plan.config, device, plan.seed):
            if run := plan.solve(feed):
                return folder.save_run(run) if folder else run
            if plan.config.refit:  # an ordinary run comes first, and selects the step
                first = replace(plan, config=replace(plan.config, refit=False), is_profiled=False)
                where = path and path / FIRST_RUN
                plan = replace(plan, first_run=execute(first, where, progress, stop_asked, feed))
            trainer = Trainer(plan, feed, precision)
            if not folder:
                with _progress(trainer, progress) as bar:
                    trainer.train(bar)
                return _trained_run(trainer)
            if folder.resume(trainer) and progress:
                note(f"Resuming {plan.label or path} after step {trainer.steps_done}.")
            while not run:  # again only if the program's own signal handler let it live
                run = _train_in_folder(trainer, folder, progress, stop_asked)
            return run


def earlier_request(folder: Path) -> dict[str, Any] | None:
    """What the folder's work was begun with, if it has any."""
    if (folder / RESULT).exists():
        return read_stored(folder / RESULT, FORMAT, REQUEST_SHAPE)
    has_work = any(folder.glob("checkpoint*.pt")) or _has_first_run(folder)
    if not (folder / MARKER).exists() or not has_work:
        return None
    if (folder / MARKER).stat().st_size:
        return read_stored(folder / MARKER, FORMAT, REQUEST_SHAPE)
    saved = checkpoints.load(folder)
    return json.loads(saved[1]["request"]) if saved else None


def _has_first_run(folder: Path) -> bool:
    return (folder / FIRST_RUN).is_dir() and earlier_request(folder / FIRST_RUN) is not None


class RunFolder:
    """Use it while holding the folder's lock."""

    def __init__(self, path: Path, plan: Plan) -> None:
        self.path, self.plan = path, plan
        self._saved: tuple[Path, dict[str, Any]] | None = None

    def finished_run(self) -> Run | None:
        if not (self.path / RESULT).exists():
            return None
        run = Run.open(self.path)
        self._refuse_other_work(run.result)
        run._algorithm = self.plan.algorithm
        run._reconnect(self.plan.data.classes, self.plan.config)
        self._tidy()
        return run

    def claim(self) -> str | None:
        """Make the folder this run's. Returns the precision of its checkpoint, if it has one."""
        names = HISTORY, WEIGHTS, checkpoints.NEWEST, checkpoints.PREVIOUS
        taken = [name for name in names if (self.path / name).exists()]
        if taken and not (self.path / MARKER).exists():
            raise DglibError(
                f"{self.path} has a {taken[0]} that is not this run's. Choose another folder."
            )
        self._saved = checkpoints.load(self.path)
        if self._saved:
            self._refuse_other_work(json.loads(self._saved[1]["request"]))
            return self._saved[1]["precision"]
        if _has_first_run(self.path) and (earlier := earlier_request(self.path)):
            self._refuse_other_work(earlier)
        write_json(self.path / MARKER, {"format": FORMAT, **self.plan.request()})
        return None

    def resume(self, trainer: Trainer) -> bool:
        if not self._saved:
            return False
        (path, saved), self._saved = self._saved, None
        try:
            trainer.load_state_dict(saved["trainer"])
        except Unresumable as error:
            raise DglibError(
                f"{self.path} cannot be resumed: {error}.\nDelete that folder to start anew. A "
                "checkpoint keeps numbers, lists, tensors, and what `setup` made with a state_dict."
            ) from None
        except (KeyError, RuntimeError, ValueError) as error:
            name = self.plan.algorithm.__name__
            raise DglibError(
                f"{path} does not fit what {name}.setup makes now. Was the class edited?\n"
                "Undo the edit to go on, or choose another folder to start anew."
            ) from error
        trainer.seconds = saved["seconds"]
        return True

    def save_run(self, run: Run) -> Run:
        run._save(self.path)
        self._tidy()
        return run

    def _tidy(self) -> None:
        if (self.path / MARKER).exists():
            checkpoints.remove(self.path)
            shutil.rmtree(self.path / FIRST_RUN, ignore_errors=True)
            (self.path / MARKER).unlink()

    def _refuse_other_work(self, stored: dict[str, Any]) -> None:
        def identity(request: dict[str, Any]) -> dict[str, Any]:
            named = {key: request[key] for key in ("dataset", "algorithm", "target", "seed")}
            return named | identifying(request["config"], self.plan.algorithm)

        plan = self.plan
        is_same_data = plan.data.has_fingerprint(stored["fingerprint"])
        refuse_other_work(self.path, identity(stored), identity(plan.request()), is_same_data)
        refuse_edits(stored.get("code", {}), plan.code, plan.algorithm, plan.config, self.path)


def _train_in_folder(
    trainer: Trainer, folder: RunFolder, progress: bool, stop_asked: Callable[[], bool]
) -> Run | None:
    """Train with checkpoints. A signal takes effect once the work so far is saved."""
    plan = trainer.plan
    with deferred_signals() as signals, _progress(trainer, progress) as bar:
        checkpointer = Checkpointer(
            folder.path,
            plan.request(),
            plan.config.checkpoint_seconds,
            lambda: bool(signals) or stop_asked(),
        )
        try:
            trainer.train(bar, checkpointer)
        except Stopped:
            if signals:
                return None
            raise
        return folder.save_run(_trained_run(trainer))


def _progress(trainer: Trainer, shown: bool) -> Progress:
    plan = trainer.plan
    name = plan.label or algorithms.title_of(plan.algorithm)
    preparation, done = trainer.algorithm.preparation_steps, trainer.steps_done
    stages = {preparation: "the preparation"}
    if plan.head_steps:
        stages[preparation + plan.head_steps] = "the head's own steps"
    total = preparation + plan.last_step
    return Progress(name, "step", total, done, shown=shown, bar=not plan.label, stages=stages)


def _trained_run(trainer: Trainer) -> Run:
    plan = trainer.plan
    metrics = trainer.selected_predictions().all_metrics(plan.metric)
    result = selected_results(plan, trainer.best, metrics) | run_metadata(
        plan, trainer.architecture, trainer.device, trainer.precision, trainer.seconds
    )
    history = trainer.history
    if first := plan.first_run:  # its validation scores are held out, and a refit's are not
        metrics["val"] = first.result["metrics"]["val"]
        result["seconds"] = round(result["seconds"] + first.result["seconds"], 3)
        history = [trainer.best if r["step"] == plan.last_step else r for r in first._history]
    run = Run(result, history, trainer.best_weights, _algorithm=plan.algorithm)
    return finish_run(run, plan, trainer.selected_network, trainer.feed, trainer.dropped)


def finish_run(
    run: Run, plan: Plan, network: Callable[[], Network], feed: Feed, dropped: list[str]
) -> Run:
    """Add the hidden columns, the discrepancies, and what `predict` compares a new site with."""
    data, preprocessor = plan.data, plan.preprocessor

    def shares() -> dict[str, float]:
        rows = reliance.sample_rows(plan.fitted_rows, preprocessor.shape[0], run.network.outputs)
        x = np.asarray(preprocessor.transform(data.x[rows]))
        return reliance.variance_shares(run._predictions, x, preprocessor.blocks())

    if plan.config.drop_reversing or dropped:
        run.result["dropped"] = dropped
    if plan.config.measure_discrepancy:
        splits = plan.splits()
        run.result["discrepancy"] = evaluation.discrepancies(network(), feed, *splits, plan.seed)
    if plan.is_profiled:
        learnt = data.x, plan.fitted_rows, data.domain, data.group
        run.result |= preprocessor.profile(*learnt, shares)
    return run
