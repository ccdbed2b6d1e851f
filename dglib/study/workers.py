"""Handing jobs to joblib or to Ray. Both yield records in the order that they finish."""

import os
from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from dglib.data.domains import Domains
from dglib.errors import DglibError, note
from dglib.study.jobs import Job, work
from dglib.study.records import Record

RETRIES = 3


def on_this_machine(jobs: list[Job], data: Domains, out: Path, workers: int) -> Iterator[Record]:
    if workers == 1:  # needs no joblib, which a bare GPU server may lack
        yield from (work(job, data, out) for job in jobs)
        return
    from joblib import Parallel, delayed

    left, deaths = {job.key: job for job in jobs}, 0
    while left:
        # After two deaths in a row the next run goes alone, to learn whether it is the cause.
        turn = list(left.values())[: 1 if deaths >= 2 else None]
        pool = Parallel(workers, return_as="generator_unordered", batch_size=1)
        try:
            for record in pool(delayed(work)(job, data, out) for job in turn):
                del left[record.key]
                deaths = 0
                yield record
        except BrokenProcessPool:
            note("A worker died. Starting new ones.")
            if (deaths := deaths + 1) > 2:
                deaths = 0
                cause = DglibError("its worker died, most likely for lack of memory")
                yield left.pop(turn[0].key).failure(cause)


def on_ray(
    jobs: list[Job], data: Domains, out: Path, address: str, gpus: float
) -> Iterator[Record]:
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
        shared = ray.put(data)
        pending = {task.remote(job, shared, out): job for job in jobs}
        while pending:
            (done,), _ = ray.wait(list(pending))
            job = pending.pop(done)
            try:
                yield ray.get(done)
            except ray.exceptions.RayError as error:
                yield job.failure(error)
    finally:
        if ours:
            ray.shutdown()
