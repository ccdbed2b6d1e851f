"""Adding a request to a sweep's folder. What the folder says already must stay true."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

from dglib.errors import DglibError
from dglib.storage.formats import refuse_other_settings, refuse_other_work
from dglib.study import grids, records
from dglib.study.records import Key, Record
from dglib.study.request import Request
from dglib.tasks import METRICS, stored_scale
from dglib.training import devices
from dglib.training.code import refuse_edits
from dglib.training.config import OPERATIONAL, identifying
from dglib.training.run import RESULT


def earlier_work(out: Path) -> tuple[dict[str, Any] | None, dict[Key, Record]]:
    """The description and the records. If no run got anywhere, corrected data may start anew."""
    about, done = grids.read_description(out), records.read(out)
    saved = any(out.glob("runs/*/checkpoint*.pt")) or any(out.glob(f"runs/*/{RESULT}"))
    if saved or any(run.status != "failed" for run in done.values()):
        return about, done
    return None, {}


def describe(
    request: Request, earlier: dict[str, Any] | None, done: dict[Key, Record]
) -> dict[str, Any]:
    """sweep.json with this request added."""
    data, asked = request.data, next(iter(request.plans.values())).request()
    identity = {key: asked[key] for key in ("dataset", "preset", "split")}
    identity |= {"domains": data.domains, "metric": request.scale.name}
    if "draws" in (earlier or {}):
        raise DglibError(
            f"{request.out} holds runs whose settings were not drawn by their own search, so a "
            "sweep cannot add to them. Choose another folder."
        )
    about = earlier or {"versions": devices.versions(), "grids": [], "algorithms": {}}
    if earlier:
        stored = earlier | {"metric": stored_scale(earlier).name}
        is_same_data = data.has_fingerprint(earlier["fingerprint"])
        refuse_other_work(request.out, stored, identity, is_same_data)
    about = {"format": records.FORMAT, **identity} | about
    about = deepcopy(about) | {"format": records.FORMAT, "fingerprint": data.fingerprint}
    about |= {"metric": request.scale.stored(), "preset_values": request.preset_values}
    settled = {key.algorithm for key, run in done.items() if run.status != "failed"}
    for label in request.entries:
        _add_entry(about, request, label, label in settled)
    about["grids"] = grids.with_grid(about["grids"], request.grid, done, data.domains)
    groups = {tuple(target) for grid in about["grids"] for target in grid["targets"]}
    if len({name for group in groups for name in group}) < sum(map(len, groups)):
        raise DglibError("A domain can be in only one of a sweep's targets.")
    return about | {"constant": _constant_scores(request, sorted(groups))}


def _constant_scores(request: Request, targets: list[tuple[str, ...]]) -> dict[str, float | None]:
    data, metric, scores = request.data, METRICS[request.scale.name], {}
    for target in targets:
        learnt = np.delete(data.y, np.concatenate([data.rows(name) for name in target]))
        for name in target:
            scores[name] = metric.of_constant(learnt, data.y[data.rows(name)], len(data.classes))
    return scores


def _add_entry(about: dict[str, Any], request: Request, label: str, settled: bool) -> None:
    """Until an entry has a run that did not fail, its settings can be corrected."""
    entry, stored = request.entries[label], about["algorithms"].get(label)
    settings = identifying(request.plans[label].settings, entry.algorithm)
    settings["searched"] = sorted(request.drawn(label, 0, 1))
    try:
        before = identifying(stored, entry.algorithm) if stored else {}
        refuse_other_settings(before, settings, f"{request.out}, under {label},")
    except DglibError:
        if settled and stored:
            raise
        about["algorithms"][label] = settings
    plan, known = request.plans[label], about.get("code", {})
    before = known.get(label, {}) if settled else {}
    transforms = next((code["transforms"] for code in known.values() if "transforms" in code), None)
    shared = {"transforms": transforms} if transforms and request.earlier else {}  # by all rows
    refuse_edits(shared | before, plan.code, entry.algorithm, plan.config, request.out)
    if plan.code:
        about["code"] = known | {label: plan.code | before}
    if request.grid.get("ensemble"):
        own = about["algorithms"][label]
        about["algorithms"][records.ensemble_label(label)] = own | {"ensemble": True}
    overrides = {key: settings[key] for key in sorted(entry.shared) if key not in OPERATIONAL}
    about["overrides"] = about.get("overrides", {}) | {label: overrides}
