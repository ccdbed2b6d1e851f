"""Handing jobs to joblib or to Ray. Both yield records in the order that they finish."""

import os
from collections.abc import Generator, Iterator
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

from dglib.data.domains import Domains
from dglib.errors import DglibError, note
from dglib.study import stopping
from dglib.study.jobs import Job, work
from dglib.study.records import Key, Record

RETRIES = 3
Records = Generator[Record, None, None]


def on_this_machine(
    jobs: list[Job], data: Domains, out: Path, workers: int, shown: bool
) -> Records:
    if workers == 1:  # needs no joblib, which a bare GPU server may lack
        (out / stopping.STOP).unlink(missing_ok=True)
        yield from filter(None, (work(job, data, out, shown) for job in jobs))
        return
    from joblib.externals.loky import get_reusable_executor

    left = {job.key: job for job in jobs}
    while left:  # again only if the program's own signal handler let it live
        with stopping.relayed_signals(out) as signals:
            yield from _in_pool(left, (data, out, shown), workers, signals)
            if signals:
                get_reusable_executor(reuse=True).shutdown(wait=True)


def _in_pool(
    left: dict[Key, Job], shared: tuple[Any, ...], workers: int, signals: list[int]
) -> Iterator[Record]:
    from joblib import Parallel, delayed

    start = {"initializer": stopping.start_worker, "initargs": (os.getpid(),)}
    deaths = 0
    while left and not signals:
        # After two deaths in a row the next run goes alone, to learn whether it is the cause.
        turn = list(left.values())[: 1 if deaths >= 2 else None]
        pool = Parallel(workers, "loky", "generator_unordered", batch_size=1, **start)
        try:
            tasks = (delayed(work)(job, *shared) for job in turn if not signals)
            for record in filter(None, pool(tasks)):
                del left[record.key]
                deaths = 0
                yield record
        except BrokenProcessPool:
            note("A worker died." if signals else "A worker died. Starting new ones.")
            if (deaths := deaths + 1) > 2:
                deaths = 0
                cause = DglibError("its worker died, most likely for lack of memory")
                yield left.pop(turn[0].key).failure(cause)


def on_ray(jobs: list[Job], data: Domains, out: Path, address: str, gpus: float) -> Records:
    """`gpus` is per run, and counts only on a cluster that has any."""
    try:
        import ray
    except ImportError:
        raise DglibError("Ray is not installed. In the checkout: pip install '.[ray]'") from None
    ours = not ray.is_initialized()
    if ours:
        cache = {k: os.environ[k] for k in ("DGLIB_CACHE",) if k in os.environ}
        try:
            ray.init(address=address, runtime_env={"env_vars": cache}, log_to_driver=False)
        except (ConnectionError, ValueError) as error:
            raise DglibError(f"No Ray cluster answers at {address}: {error}") from None
    try:
        gpus = gpus if ray.cluster_resources().get("GPU") else 0
        task = ray.remote(num_cpus=1, num_gpus=gpus, max_retries=RETRIES)(work)
        shared, left = ray.put(data), {job.key: job for job in jobs}
        while left:
            with stopping.relayed_signals(out):  # after init, which sets a handler of its own
                pending = {task.remote(job, shared, out): job for job in left.values()}
                for record in _as_they_finish(ray, pending):
                    del left[record.key]
                    yield record
    finally:
        if ours:
            ray.shutdown()


def _as_they_finish(ray: Any, pending: dict[Any, Job]) -> Iterator[Record]:
    while pending:
        finished, _ = ray.wait(list(pending), timeout=1)  # so that a signal's handler gets to run
        for reference in finished:
            job = pending.pop(reference)
            try:
                record = ray.get(reference)
            except ray.exceptions.RayError as error:
                record = job.failure(error)
            if record:
                yield record
