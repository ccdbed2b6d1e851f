"""`fit`, from a request to a run with its page."""

import math
import os
from contextlib import nullcontext
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dglib.algorithms import ERM
from dglib.data.catalog import as_domains
from dglib.data.domains import Domains
from dglib.data.inspection import MOST_OPENED, inspect
from dglib.errors import DglibError, note, unknown
from dglib.fitting import candidates, page
from dglib.fitting.candidates import LINEAR, Candidate
from dglib.fitting.choice import Comparison
from dglib.fitting.summary import summarise
from dglib.fitting.trials import Trials
from dglib.locks import locked
from dglib.storage import atomic, write_json
from dglib.stored import Optional, read_stored, refuse_another, refuse_other_data
from dglib.study.search import Entry
from dglib.tasks import find_metric
from dglib.training import devices
from dglib.training.config import OPERATIONAL, Config
from dglib.training.folder import MARKER
from dglib.training.inputs import model_inputs
from dglib.training.presets import find_preset, preset_values
from dglib.training.resolving import located
from dglib.training.reversal import reversing_inputs
from dglib.training.run import RESULT, Run
from dglib.training.train import execute

if TYPE_CHECKING:
    from dglib.data.catalog import Source

FORMAT, FOLDER, REQUEST = 1, "comparison", "fit.json"
MINUTES = {"images": 10.0}  # and 2 for any other kind
_SHAPE = {
    **dict.fromkeys(("asked", "settings", "preset_values"), dict),
    "fingerprint": str,
    "passed_over": Optional({str: str}),  # once the comparison is over
}


def fit(
    data: "Domains | Source",
    *,
    out: str | os.PathLike[str] | None = None,
    metric: str | None = None,
    minutes: float | None = None,
    preset: str = "laptop",
    seed: int = 0,
    progress: bool = True,
    **config: Any,
) -> Run:
    """Compare a short list of models by hiding each domain in turn, and train the choice on all.

    `result["fit"]` of the run says what was chosen, and what to expect in a new domain. With
    `out`, the run and its page are saved there, and the same call again resumes or returns it.
    """
    data, preset = as_domains(data), find_preset(preset)
    if len(data.domains) < 2:
        raise DglibError(
            f"fit hides each domain in turn, so it needs two, and {data.name} has one."
        )
    minutes = MINUTES.get(data.examples.kind, 2.0) if minutes is None else minutes
    if not isinstance(minutes, Real) or not 0 < minutes < math.inf:
        raise DglibError(f"minutes must be a number above 0, not {minutes!r}.")
    config = located(config, ERM)
    known = {key for name in ("doml", "coral", "groupdro") for key in Entry.parse(name).keys}
    if strange := config.keys() - known:
        raise unknown("config key", min(strange), sorted(known))
    if most := Config.parse(config).max_per_domain or preset_values(preset, data).get(
        "max_per_domain"
    ):
        data = data.sample(most)
    metric = find_metric(metric or candidates.default_metric(data), data.task).scale.name
    lasting = {key: str(value).lower() for key, value in config.items() if key not in OPERATIONAL}
    request = {
        "format": FORMAT,
        "asked": {"metric": metric, "preset": preset, "seed": seed, "config": lasting},
        "fingerprint": data.fingerprint,
        "settings": candidates.shared_settings(data, preset, metric) | {"max_per_domain": 0},
        "preset_values": preset_values(preset, data),
    }
    config = {key: value for key, value in config.items() if key != "max_per_domain"}
    folder = None if out is None else Path(out).expanduser()
    if folder and not (folder / FOLDER).exists():
        _refuse_other_work(folder)
    with locked(folder / FOLDER / ".lock") if folder else nullcontext():
        request = _as_begun(request, folder)
        if folder and (folder / RESULT).exists() and "fit" in (run := Run.open(folder)).result:
            run.result["classes"], run._factory = data.classes, config.get("backbone", "")
            return run
        shared = request["settings"], config, request["preset_values"]
        trials = Trials(data, preset, seed, *shared, folder and folder / FOLDER, progress)
        return _carry_out(trials, request, 60 * minutes, folder)


def _refuse_other_work(folder: Path) -> None:
    for name in RESULT, MARKER, "sweep.json", page.REPORT:
        if (folder / name).exists():
            raise DglibError(
                f"{folder} has a {name} that fit did not write. Choose another folder."
            )


def _as_begun(request: dict[str, Any], folder: Path | None) -> dict[str, Any]:
    """A folder keeps the settings that it began with. With no result yet, it starts anew."""
    if not folder or not (folder / FOLDER / REQUEST).exists():
        return request
    if not any((folder / FOLDER).glob("*.npz")) and not (folder / RESULT).exists():
        return request
    stored = read_stored(folder / FOLDER / REQUEST, FORMAT, _SHAPE)
    refuse_another(stored["asked"], request["asked"], folder)
    if stored["fingerprint"] != request["fingerprint"]:
        raise refuse_other_data(folder)
    return stored


def _carry_out(trials: Trials, request: dict[str, Any], budget: float, folder: Path | None) -> Run:
    def save_request() -> None:
        if folder:
            write_json(folder / FOLDER / REQUEST, request)

    data = trials.data
    warnings = inspect(data, MOST_OPENED).warnings
    listed = _shortlist(trials)
    save_request()
    if "passed_over" in request:  # the choice is made, and its training may have begun
        trials.passed_over, budget = dict(request["passed_over"]), math.inf
    trials.run([each for each in listed if each.name not in trials.passed_over], budget)
    request["passed_over"] = trials.passed_over
    save_request()

    tried = {each.name: each for each in listed if each.name in trials.predictions}
    eligible = [name for name, each in tried.items() if each.may_be_chosen]
    metric = find_metric(request["asked"]["metric"], data.task)
    found = Comparison(data, metric, trials.predictions, eligible)
    if trials.progress:
        note(f"Training the choice on all domains: {found.chosen}")
    run = execute(trials.plan(tried[found.chosen], []), folder, trials.progress)
    dropped = run.result.get("dropped", []) if found.chosen != candidates.CONSTANT else []
    run.result["fit"] = summarise(found, listed, trials.passed_over, dropped, warnings)
    if folder:
        with atomic(folder / page.REPORT) as file:
            file.write(page.as_html(found, run.result["fit"]).encode(errors="replace"))
        write_json(folder / RESULT, run.result)
    return run


def _shortlist(trials: Trials) -> list[Candidate]:
    plan = trials.plan(Candidate(LINEAR, "linear"), [])
    x = model_inputs(plan, devices.pick_device(plan.config.device))
    vectors = len(x.shape) == 2 and not plan.config.freeze
    reversing = plan.config.drop_reversing and len(reversing_inputs(plan, x)) > 0
    return candidates.shortlist(trials.data, x.shape[1], vectors, reversing)
