"""Carrying out a sweep: the runs that its folder lacks, and then its ensembles."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from dglib.errors import note
from dglib.progress import Progress
from dglib.storage.files import write_json
from dglib.storage.locks import locked
from dglib.study import ensembles, records
from dglib.study.folder import describe, earlier_work
from dglib.study.jobs import TRACEBACK, Job
from dglib.study.keeper import Keeper
from dglib.study.records import Key, Record
from dglib.study.request import Request
from dglib.study.workers import on_ray, on_this_machine
from dglib.training import devices
from dglib.training.inputs import model_inputs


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
        plan = request.plans[label]
        model_inputs(plan, devices.pick_device(plan.config.device))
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
