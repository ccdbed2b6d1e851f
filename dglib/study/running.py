"""Carrying out a sweep: the runs that its folder lacks, the weights to keep, and its ensembles."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from dglib.errors import note
from dglib.models import Architecture, to_device
from dglib.models.factories import is_user_backbone
from dglib.models.network import side_by_side
from dglib.storage.files import locked, write_json
from dglib.storage.progress import Progress
from dglib.study import records
from dglib.study.records import Key, Record, run_folder
from dglib.study.request import Request, describe, earlier_work
from dglib.study.results import best_trial
from dglib.study.workers import TRACEBACK, Records, record_of
from dglib.training import devices, evaluation
from dglib.training.inputs import make_feed
from dglib.training.run import RESULT, Run, selected_results
from dglib.training.trainer import saved_weights


class Keeper:
    """Keeps each repetition's best by source validation, or with `keep=False` nothing new.

    Weights from an earlier call are deleted only if this call keeps better ones in their place.
    """

    def __init__(self, request: Request, keep: bool, earlier: dict[Key, Record]) -> None:
        self.request = request
        self.targets = {tuple(target) for target in request.grid["targets"]} if keep else set()
        self.made: set[Key] = set()  # by this call
        self.remember(earlier)

    def remember(self, done: dict[Key, Record], but: Key | None = None) -> None:
        self.trials: dict[tuple[Any, ...], list[Record]] = defaultdict(list)
        for key in done.keys() - {but}:
            self.trials[key[:3]].append(done[key])

    def add(self, record: Record) -> None:
        if record.status == "failed":  # its checkpoint serves the next try
            return
        self.made.add(record.key)
        if self.request.grid.get("ensemble"):  # which needs every trial
            return
        sign, group = self.request.scale.sign, record.key[:3]
        if record.key.held_out not in self.targets:
            self._drop([record.key])
            return
        before = best_trial(self.trials[group], sign)
        best = best_trial([before, record] if before else [record], sign)
        self.trials[group] = [best] if best else []
        self._drop(each.key for each in (before, record) if each and each is not best)

    def add_ensemble(self, key: Key, members: list[Key], superseded: list[Key]) -> None:
        if key.held_out in self.targets:
            self._drop(superseded)
        else:
            self._drop([key, *(members if self.request.shard else self.made & {*members})])

    def _drop(self, keys: Iterable[Key]) -> None:
        for key in keys:
            shutil.rmtree(run_folder(self.request.out, key), ignore_errors=True)


def run_sweep(
    request: Request, carry_out: Callable[[list[Key]], Records], keep_weights: bool, shown: bool
) -> None:
    """`carry_out` takes the runs that are left, and yields each one's record.

    A sweep holds the folder's lock throughout. A shard holds its own, and takes the folder's only
    while it reads what the others have added, and writes.
    """
    out, shard = request.out, request.shard

    def turn() -> AbstractContextManager[None]:
        return locked(out / ".lock") if shard else nullcontext()

    with locked(request.own_file(".lock")):
        with turn():
            done = _describe(request, records.read(out))
            records.rewrite(out, done.values())  # with no torn line
        follower = records.Follower(out)
        shown_errors: set[str] = set()
        keeper = Keeper(request, keep_weights, done)
        left, total = request.keys_left(done), len(request.own_keys)
        with (
            closing(carry_out(left)) as finishing,
            Progress(out.name, "run", total, total - len(left), shown=shown) as progress,
        ):
            for record in finishing:
                with turn():
                    if shard:
                        done = follower.catch_up()
                        _describe(request, done)  # another shard may have changed it
                        keeper.remember(done, but=record.key)
                    records.append(out, record)
                    done[record.key] = record
                    keeper.add(record)
                progress.advance()
                if record.error:
                    _show_traceback(out, record, shown_errors)
                    note(f"{record.key.name}: {record.error}")
        with turn():
            done = records.read(out)
            _build_ensembles(request, done, keeper)
            records.rewrite(out, done.values())


def _describe(request: Request, recorded: dict[Key, Record]) -> dict[Key, Record]:
    """Add the request to the folder's description, and return the records that it builds on."""
    earlier, done = earlier_work(request.out, recorded)
    write_json(request.out / records.SWEEP, describe(request, earlier, done))
    return done


def _show_traceback(out: Path, record: Record, shown: set[str]) -> None:
    """Once for each error."""
    if (file := records.run_folder(out, record.key) / TRACEBACK).exists():
        if record.error not in shown:
            note(file.read_text(encoding="utf-8").rstrip())
        shown.add(record.error)
        file.unlink()


def _build_ensembles(request: Request, done: dict[Key, Record], keeper: Keeper) -> None:
    """An ensemble's record takes the place of any that has fewer of the same trials."""
    for key, members in request.ensembles_left(done).items():
        if any(member not in done or done[member].status == "failed" for member in members):
            continue
        trained = (run_folder(request.out, each) for each in members if done[each].status == "ok")
        if not all((folder / RESULT).exists() for folder in trained):  # another shard's to redo
            continue
        record = _ensemble(request, key, [done[each] for each in members])
        records.append(request.out, record)
        superseded = [each for each in done if each[:3] == key[:3]]
        for each in superseded:
            del done[each]
        done[key] = record
        keeper.add_ensemble(key, members, superseded)


def _ensemble(request: Request, key: Key, members: list[Record]) -> Record:
    """Save and score a repetition's trials as one run that averages their logits.

    They share their validation examples, so it can be validated on them too. Trials that diverged
    are left out. Arpit et al., Ensemble of averages, NeurIPS 2022.
    """
    first, out = members[0].key, request.out
    renamed: dict[str, Any] = {"algorithm": key.algorithm, "trial": key.trial}
    members = [member for member in members if member.status == "ok"]
    if not members:
        error = "Diverged: every trial of this ensemble did."
        return replace(request.record(first, status="diverged", error=error), **renamed)
    plan = request.plan(first)
    factory = plan.config.backbone if is_user_backbone(plan.config.backbone) else None
    folders = (run_folder(out, each.key) for each in members)
    runs = [Run.open(folder, algorithm=plan.algorithm, backbone=factory) for folder in folders]
    feed = make_feed(plan)
    architecture = replace(Architecture.parse(runs[0].result["architecture"]), members=len(runs))
    network = to_device(side_by_side([run.network for run in runs]), feed.device)
    with devices.borrowed(plan.config, feed.device, plan.seed):
        predictions = evaluation.predict(network, feed, *plan.splits())
    row = {"step": plan.config.steps} | predictions.history_row(plan.metric)
    result = {name: part for name, part in runs[0].result.items() if name != "discrepancy"} | {
        **selected_results(plan, row, predictions.all_metrics(plan.metric)),
        "algorithm": key.algorithm,
        "architecture": asdict(architecture),
        "seconds": sum(run.result["seconds"] for run in runs),
    }
    ensemble = Run(result, [row], saved_weights(network))
    folder = run_folder(out, key)
    folder.mkdir(exist_ok=True)
    ensemble._save(folder)
    passes = sum(member.passes or 0 for member in members)
    return replace(record_of(request, first, ensemble, passes), **renamed)
