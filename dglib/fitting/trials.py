"""Running the candidates on hidden domains, within a budget, and keeping what is finished."""

import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from dglib import algorithms
from dglib.data.batches import Feed
from dglib.data.cache import digest
from dglib.data.domains import Domains
from dglib.errors import DglibError, note
from dglib.fitting.candidates import CONSTANT, LINEAR, Candidate, folds
from dglib.models import to_device
from dglib.storage import atomic, damaged
from dglib.study.search import Entry
from dglib.training import devices, evaluation
from dglib.training.inputs import model_inputs
from dglib.training.plan import Plan, make_plan
from dglib.training.train import execute

NO_TIME = "there was no time"


@dataclass
class Trials:
    data: Domains
    preset: str
    seed: int
    settings: dict[str, Any]  # of all candidates
    config: dict[str, Any]  # the user's, which has the last word
    preset_values: dict[str, Any]
    folder: Path | None
    progress: bool
    predictions: dict[str, np.ndarray] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    passed_over: dict[str, str] = field(default_factory=dict)  # with the reason

    def plan(self, candidate: Candidate, hidden: list[str]) -> Plan:
        keys = Entry.parse(candidate.algorithm).keys
        given = {key: value for key, value in self.config.items() if key in keys}
        settings = self.settings | candidate.settings | given
        if candidate.settings.get("backbone"):  # which is what makes it this candidate
            settings["backbone"] = candidate.settings["backbone"]
        settings["eval_every"] = settings.get("eval_every", self._eval_every(settings))
        how = candidate.algorithm, self.preset, self.seed, settings, self.preset_values
        return make_plan(self.data, hidden, *how)

    def _eval_every(self, settings: dict[str, Any]) -> int:
        """Small data is overfitted soon, so a quick run is validated twenty times."""
        if self.preset != "laptop":
            return self.preset_values.get("eval_every", 0)
        return max(1, int(float(settings["steps"])) // 20)

    def run(self, candidates: list[Candidate], budget: float) -> None:
        """The constant and the linear model always run. `budget` is in seconds."""
        rounds = len(folds(self.data))
        for place, candidate in enumerate(candidates, 1):
            needed = candidate.name in (CONSTANT, LINEAR)
            has_time = sum(self.seconds.values()) + self._guess_seconds(candidate) <= budget
            if self.progress and (needed or has_time):
                note(f"Trying {place} of {len(candidates)}: {candidate.name}")
            try:
                self._try(candidate, np.inf if needed else budget, rounds)
            except DglibError as error:
                if needed:
                    raise
                self.passed_over[candidate.name] = str(error).splitlines()[0].rstrip(".")

    def _try(self, candidate: Candidate, budget: float, rounds: int) -> None:
        parts, per_fold = [], self._guess_seconds(candidate) / rounds
        self.seconds[candidate.name] = 0.0
        for done, hidden in enumerate(folds(self.data)):
            if (part := self._stored(candidate, hidden)) is None:
                left = rounds - done + 1  # with the final training
                if sum(self.seconds.values()) + left * per_fold > budget:
                    raise DglibError(NO_TIME)
                part = self._fold(candidate, hidden)
            parts.append(part)
            self.seconds[candidate.name] += (per_fold := float(part["seconds"]))
        order = np.argsort(np.concatenate([part["rows"] for part in parts]))
        whole = np.concatenate([part["predictions"] for part in parts])[order]
        if not np.isfinite(whole).all():
            raise DglibError("its predictions were not finite")
        self.predictions[candidate.name] = whole

    def _guess_seconds(self, candidate: Candidate) -> float:
        """From the plain network's time, once that is known."""
        if not candidate.is_dg:
            return self.seconds.get(LINEAR, 0.0)
        if "network" not in self.predictions:
            return np.inf
        plan = self.plan(candidate, folds(self.data)[0])
        cost = algorithms.find(candidate.algorithm).cost(plan.hp, len(plan.sources))
        return self.seconds["network"] * cost

    def _path(self, candidate: Candidate, hidden: list[str]) -> Path | None:
        return self.folder and self.folder / f"{digest(candidate, hidden)}.npz"

    def _stored(self, candidate: Candidate, hidden: list[str]) -> dict[str, Any] | None:
        if not (path := self._path(candidate, hidden)) or not path.exists():
            return None
        try:
            with np.load(path) as stored:
                return {key: stored[key] for key in ("rows", "predictions", "seconds")}
        except (ValueError, KeyError, EOFError, BadZipFile) as error:
            raise damaged(path, error) from None

    def _fold(self, candidate: Candidate, hidden: list[str]) -> dict[str, Any]:
        plan, path = self.plan(candidate, hidden), self._path(candidate, hidden)
        device = devices.pick_device(plan.config.device)
        feed = Feed(model_inputs(plan, device), plan.data.y, device)  # builds any cache, untimed
        started, name = time.perf_counter(), f"{candidate.name}, hiding {hidden[0]}"
        run = execute(plan, path and path.with_suffix(""), self.progress, name)
        targets = plan.splits()[1]
        found = evaluation.predict(to_device(run.network, device), feed, {}, targets).targets
        part = {
            "rows": np.concatenate([rows for split in targets.values() for rows in split]),
            "predictions": np.concatenate([each.predictions for each in found.values()]),
            "seconds": max(time.perf_counter() - started, run.result["seconds"]),
        }
        if path:
            with atomic(path) as file:
                np.savez(file, **part)
            shutil.rmtree(path.with_suffix(""))
        return part
