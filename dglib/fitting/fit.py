"""`fit`, from a request to a run with its page."""

import math
import os
from contextlib import nullcontext
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dglib.algorithms import ERM
from dglib.data.catalog import as_domains
from dglib.data.domains import Domains
from dglib.data.inspection import MOST_OPENED, inspect
from dglib.errors import DglibError, note, unknown
from dglib.fitting import candidates, sites
from dglib.fitting import folder as folders
from dglib.fitting.candidates import LINEAR, Candidate
from dglib.fitting.choice import Standings
from dglib.fitting.summary import Summary
from dglib.fitting.trials import Budget, Trials
from dglib.hparams import Settings, hparam
from dglib.storage.locks import locked
from dglib.study.search import Entry
from dglib.tasks import find_metric
from dglib.training.config import OPERATIONAL, Config, load_user_references
from dglib.training.inputs import columns_of, reversing_inputs
from dglib.training.presets import find_preset, preset_values
from dglib.training.run import Run

if TYPE_CHECKING:
    from dglib.data.catalog import Source

MINUTES = {"images": 10.0}  # and 2 for any other kind
FOR_THE_TRIALS = 0.93  # of the budget. The rest is for the choice and the page.


class _Reversing(Settings):
    drop_reversing: bool | None = hparam(None)  # None leaves it to the hidden sites


def fit(
    data: "Domains | Source",
    *,
    out: str | os.PathLike[str] | None = None,
    metric: str | None = None,
    minutes: float | None = None,
    threshold: float | None = None,
    preset: str = "laptop",
    seed: int = 0,
    progress: bool = True,
    _has_sites: bool = True,
    **config: Any,
) -> Run:
    """Compare a short list of models by hiding each domain in turn, and train the choice on all.

    Args:
        data: `Domains`, or anything that `dglib.load` reads.
        out: A folder for the run and its page. The same call again resumes it, or returns it.
        metric: The metric that chooses. By default AUROC, balanced accuracy or RMSE.
        minutes: The budget: by default 2, or 10 for images.
        threshold: For two classes, the second's probability from which on an example gets its
            label. By default it is chosen on the hidden domains.
        preset: "smoke", "laptop", "desktop" or "paper".
        seed: Decides the splits, the initial weights and the batches.
        progress: Whether to show progress on stderr.
        **config: Keys of docs/training.md. Each goes to the candidates that have it.

    Returns:
        The run. Its `result["fit"]` says what was chosen, and what to expect in a new domain.
    """
    whole, preset, config = as_domains(data), find_preset(preset), load_user_references(config, ERM)
    minutes = MINUTES.get(whole.examples.kind, 2.0) if minutes is None else minutes
    _check(whole, minutes, threshold, config)
    budget = Budget(math.inf)
    if most := Config.parse(config).max_per_domain or preset_values(preset, whole).get(
        "max_per_domain"
    ):
        whole = whole.sample(most)
    kept, small_sites = sites.without_small_sites(whole)
    data = sites.with_groups_at_one_site(kept)
    scored_by = find_metric(metric or candidates.default_metric(data), data.task)
    trained_on, name = sites.for_training(data), scored_by.scale.name
    lasting = {key: str(value).lower() for key, value in config.items() if key not in OPERATIONAL}
    request: folders.Request = {
        "format": folders.FORMAT,
        "asked": {"metric": name, "preset": preset, "seed": seed, "config": lasting},
        "fingerprint": whole.fingerprint,
        "settings": candidates.shared_settings(trained_on, preset, name),
        "preset_values": preset_values(preset, data),
        "minutes": float(minutes),
        "threshold": threshold and float(threshold),
    }
    config = {key: value for key, value in config.items() if key != "max_per_domain"}
    folder = None if out is None else Path(out).expanduser()
    if folder:
        folders.refuse_other_run(folder)
    with locked(folder / folders.FOLDS / ".lock") if folder else nullcontext():
        request = folders.going_on(request, folder) if folder else request
        if folder and request.get("finished"):
            run = Run.open(folder)
            run.result["classes"], run._factory = data.classes, config.get("backbone", "")
            return run
        budget.seconds = FOR_THE_TRIALS * 60 * request["minutes"]
        shared = request["settings"], config, request["preset_values"], budget
        where = folder and folder / folders.FOLDS
        trials = Trials(trained_on, scored_by, preset, seed, *shared, where, progress)
        listed = _shortlist(trials, has_sites=_has_sites and trained_on is data)
        _compare(trials, listed, request, folder)

        found = Standings(data, scored_by, trials.predictions, request["threshold"])
        if progress:
            note(f"Training the choice on all domains: {found.chosen}")
        chosen = next(each for each in listed if each.name == found.chosen)
        run = replace(trials, data=sites.for_training(kept)).final_run(chosen)
        notes = [each for each in inspect(whole, MOST_OPENED).warnings if each not in data.caveats]
        summary = Summary(found, trials, listed, run, small_sites, notes)
        run.result |= summary.decision | {"fit": summary.as_stored()}
        if folder:
            from dglib.fitting import page  # which loads plotly

            page.write(summary, run.result["fit"], folder / folders.REPORT)
            folders.save_run(run, request, folder)
        return run


def _check(data: Domains, minutes: object, threshold: object, config: dict[str, Any]) -> None:
    if len(data.domains) < 2:
        raise DglibError(
            f"fit hides each domain in turn, so it needs two, and {data.name} has one."
        )
    if not isinstance(minutes, Real) or not 0 < float(minutes) < math.inf:
        raise DglibError(f"minutes must be a number above 0, not {minutes!r}.")
    if threshold is not None and len(data.classes) != 2:
        raise DglibError(f"A threshold needs two classes, and {data.name} has {len(data.classes)}.")
    if threshold is not None and not (isinstance(threshold, Real) and 0 < float(threshold) < 1):
        raise DglibError(f"threshold must be a probability between 0 and 1, not {threshold!r}.")
    known = {key for name in ("doml", "coral", "groupdro") for key in Entry.parse(name).keys}
    if strange := config.keys() - known:
        raise unknown("config key", min(strange), sorted(known))
    if Config.parse(config).class_weights != "none":
        raise DglibError(
            "fit takes no class weights, which would distort its probabilities. Its labels allow "
            "for rare classes already, and --threshold moves them."
        )


def _shortlist(trials: Trials, has_sites: bool) -> list[Candidate]:
    """Without `has_sites` the domains are mere folds or pools, which no method can learn from."""
    plan, data = trials.plan(Candidate(LINEAR, "linear"), []), trials.data
    x = trials.feed(plan).x
    vectors = len(x.shape) == 2 and not plan.config.freeze
    is_open = vectors and has_sites and _Reversing.parse(trials.config).drop_reversing is None
    reversing = columns_of(plan, reversing_inputs(plan, x)) if is_open else ()
    sources = len(data.domains) - len(sites.folds(data)[0]) if has_sites else 0
    return candidates.shortlist(data, x.shape[1], vectors, reversing, sources)


def _compare(
    trials: Trials, listed: list[Candidate], request: folders.Request, folder: Path | None
) -> None:
    folders.save_request(request, folder)
    trials.passed_over = dict(request.get("passed_over", {}))  # if it was over once, it stays so
    trials.run(listed)
    request |= {"passed_over": trials.passed_over, "hurried": trials.hurried}
    folders.save_request(request, folder)
