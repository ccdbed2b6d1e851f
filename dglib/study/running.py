"""Carrying out a sweep: the runs that its folder lacks, the weights to keep, and its ensembles."""

import shutil
from collections import defaultdict
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dglib.errors import note
from dglib.progress import Progress
from dglib.storage.files import write_json
from dglib.storage.locks import locked
from dglib.study import ensembles, records
from dglib.study.folder import describe, earlier_work
from dglib.study.jobs import TRACEBACK, Job, on_ray, on_this_machine
from dglib.study.records import Key, Record, run_folder
from dglib.study.request import Request
from dglib.study.selection import best_trial
from dglib.training.inputs import make_feed


class Keeper:
    """Keeps each repetition's best by source validation, or with `keep=False` nothing new.

    Weights from an earlier call are deleted only if this call keeps better ones in their place.
    """

    def __init__(self, request: Request, keep: bool, earlier: Iterable[Record]) -> None:
        self.request = request
        self.targets = {tuple(target) for target in request.grid["targets"]} if keep else set()
        self.made: set[Key] = set()  # by this call
        self.trials: dict[tuple[Any, ...], list[Record]] = defaultdict(list)
        for record in earlier:
            self.trials[record.key[:3]].append(record)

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
            self._drop([key, *self.made.intersection(members)])

    def _drop(self, keys: Iterable[Key]) -> None:
        for key in keys:
            shutil.rmtree(run_folder(self.request.out, key), ignore_errors=True)


@dataclass(frozen=True)
class Where:
    workers: int
    ray: str | None
    gpus_per_run: float


def run_sweep(request: Request, where: Where, keep_weights: bool, shown: bool) -> None:
    out = request.out
    with locked(out / ".lock"):
        earlier, done = earlier_work(out)
        write_json(out / records.SWEEP, describe(request, earlier, done))
        records.rewrite(out, done.values())
        shown_errors: set[str] = set()
        keeper = Keeper(request, keep_weights, done.values())
        jobs, total = request.jobs_left(done), len(request.keys)
        with (
            closing(_finishing(request, jobs, where, shown)) as finishing,
            Progress(out.name, "run", total, total - len(jobs), shown=shown) as progress,
        ):
            for record in finishing:
                records.append(out, record)
                done[record.key] = record
                keeper.add(record)
                progress.advance()
                if record.error:
                    _show_traceback(out, record, shown_errors)
                    note(f"{record.key.name}: {record.error}")
        _build_ensembles(request, done, keeper)
        records.rewrite(out, done.values())


def _show_traceback(out: Path, record: Record, shown: set[str]) -> None:
    """Once for each error."""
    if (file := records.run_folder(out, record.key) / TRACEBACK).exists():
        if record.error not in shown:
            note(file.read_text(encoding="utf-8").rstrip())
        shown.add(record.error)
        file.unlink()


def _finishing(
    request: Request, jobs: list[Job], where: Where, shown: bool
) -> Generator[Record, None, None]:
    if where.ray:
        return on_ray(jobs, request.data, request.out, where.ray, where.gpus_per_run)
    for label in {job.key.algorithm for job in jobs}:
        # Caches are built here, with every core, and not by one worker while others wait.
        make_feed(request.plans[label])
    return on_this_machine(jobs, request.data, request.out, where.workers, shown)


def _build_ensembles(request: Request, done: dict[Key, Record], keeper: Keeper) -> None:
    """An ensemble's record takes the place of any that has fewer of the same trials."""
    for key, members in request.ensembles_left(done).items():
        if any(member not in done or done[member].status == "failed" for member in members):
            continue
        job = replace(request.job(members[0]), key=key)
        record = ensembles.build(job, [done[each] for each in members], request.data, request.out)
        records.append(request.out, record)
        superseded = [each for each in done if each[:3] == key[:3]]
        for each in superseded:
            del done[each]
        done[key] = record
        keeper.add_ensemble(key, members, superseded)
