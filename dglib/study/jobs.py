"""One run of a sweep as a job: carrying it out, and handing it to joblib or Ray.

Both yield records in the order that the jobs finish.
"""

import os
from collections import defaultdict
from collections.abc import Generator, Iterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from traceback import format_exc
from typing import Any

from dglib.algorithms import Algorithm
from dglib.data.domains import Domains
from dglib.errors import DglibError, Diverged, Stopped, note
from dglib.study import stopping
from dglib.study.records import Curve, Key, Record, run_folder
from dglib.tasks import METRICS, Metric
from dglib.tracking import Callback
from dglib.training.code import Digests
from dglib.training.plan import Plan, make_plan
from dglib.training.run import Run
from dglib.training.train import execute

TRACEBACK = "traceback.txt"  # from a worker on any node to the sweep, which prints it
RETRIES = 3
Records = Generator[Record, None, None]


@dataclass(frozen=True)
class Job:
    key: Key
    algorithm: type[Algorithm]
    preset: str
    inherited: dict[str, Any]  # the preset's values in this folder
    fixed: dict[str, Any]
    drawn: dict[str, Any]
    metric: str
    metrics: dict[str, Metric]  # those of the calling process, which may have added its own
    code: Digests  # from there too, since a worker has no source of a notebook's class
    callback: Callback | None

    def plan(self, data: Domains) -> Plan:
        _, held_out, seed, _ = self.key
        settings = self.fixed | self.drawn
        plan = make_plan(
            data, held_out, self.algorithm, self.preset, seed, settings, self.inherited
        )
        return replace(plan, code=self.code, callback=self.callback)

    def record(self, **outcome: Any) -> Record:
        algorithm, held_out, seed, trial = self.key
        asked: dict[str, Any] = {"drawn": self.drawn, "metric": self.metric}
        return Record(algorithm, list(held_out), seed, trial, **asked | outcome)

    def outcome(self, run: Run, plan: Plan, passes: float) -> Record:
        def curve(column: str) -> Curve:
            return [_rounded(row[column], 6) for row in run._history if column in row]

        def rounded(scores: dict[str, float | None]) -> dict[str, float | None]:
            return {name: _rounded(value, 4) for name, value in scores.items()}

        oracle = curve("oracle_val")[-1:] + curve("oracle_test")[-1:]
        metrics, alone = run.result["metrics"], len(plan.targets) == 1
        by_target = (
            {plan.targets[0]: metrics["target"]} if alone else metrics.get("each_target", {})
        )
        precision = run.result.get("frozen", run.result)["precision"]
        return self.record(
            steps=[row["step"] for row in run._history],
            val=curve(f"val_{self.metric}"),
            test={name: curve(f"target/{name}") for name in plan.targets},
            oracle={plan.targets[0]: oracle} if alone and len(oracle) == 2 else {},
            metrics={
                "val": rounded(metrics["val"]),
                "target": {name: rounded(scores) for name, scores in by_target.items()},
            },
            discrepancy=rounded(run.result.get("discrepancy", {})),
            gradient=_mean_gradient_ratios(run),
            seconds=round(run.result["seconds"], 2),
            passes=round(passes, 6),
            hardware=run.result["hardware"],
            precision="" if precision == "fp32" else precision,
        )

    def failure(self, error: BaseException) -> Record:
        status = "diverged" if isinstance(error, Diverged) else "failed"
        return self.record(status=status, error=f"{type(error).__name__}: {error}"[:300])


def _mean_gradient_ratios(run: Run) -> dict[str, float]:
    ratios = defaultdict(list)
    for row in run._history:
        for column in filter(lambda name: name.startswith("gradient/"), row):
            ratios[column.removeprefix("gradient/")].append(row[column])
    return {part: round(fmean(values), 4) for part, values in ratios.items()}


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)


def work(job: Job, data: Domains, out: Path, shown: bool = False) -> Record | None:
    """None if the sweep is stopping. What a run saved before its worker died is not repeated."""
    stop_asked = stopping.watch(out)
    if stop_asked():
        return None
    METRICS.update(job.metrics)
    try:
        plan = replace(job.plan(data), name_in_sweep=job.key.name)
        with stopping.busy():
            run = execute(plan, run_folder(out, job.key), shown, stop_asked)
    except Stopped:
        return None
    except Exception as error:  # a user's algorithm may raise anything, and the sweep goes on
        if not isinstance(error, DglibError):
            with suppress(OSError):  # as on a full disk
                (run_folder(out, job.key) / TRACEBACK).write_text(format_exc(), encoding="utf-8")
        return job.failure(error)
    sources, config = len(plan.sources), plan.config
    examples = plan.algorithm.cost(plan.hp, sources) * config.steps * sources * config.batch_size
    return job.outcome(run, plan, examples / 1e6)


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
