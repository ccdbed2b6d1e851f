"""One run of a sweep, as a worker carries it out."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from traceback import format_exc
from typing import Any

from dglib.algorithms import Algorithm
from dglib.data.domains import Domains
from dglib.errors import DglibError, Diverged, Stopped
from dglib.study import stopping
from dglib.study.records import Curve, Key, Record, run_folder
from dglib.tasks import METRICS, Metric
from dglib.tracking import Callback
from dglib.training.code import Digests
from dglib.training.plan import Plan, make_plan
from dglib.training.run import Run
from dglib.training.train import execute

TRACEBACK = "traceback.txt"  # from a worker on any node to the sweep, which prints it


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
