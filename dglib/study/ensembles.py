"""Ensembles: the trials of one repetition, as one run that averages their logits.

Arpit et al., Ensemble of averages, NeurIPS 2022. A repetition's trials share their validation
examples, so the ensemble can be validated on them too.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path

from dglib.data.domains import Domains
from dglib.models import Architecture, to_device
from dglib.models.factories import is_user_backbone
from dglib.models.network import side_by_side
from dglib.study.jobs import Job
from dglib.study.records import Key, Record, ensemble_label, run_folder
from dglib.training import devices, evaluation
from dglib.training.inputs import make_feed
from dglib.training.run import Run, selected_results
from dglib.training.trainer import saved_weights


def unbuilt(keys: Iterable[Key], done: dict[Key, Record]) -> dict[Key, list[Key]]:
    """Each ensemble that is not recorded, with its members.

    An ensemble is recorded under the trial number of its last member.
    """
    groups = defaultdict(list)
    for key in keys:
        groups[key._replace(algorithm=ensemble_label(key.algorithm), trial=0)].append(key)
    recorded = {key[:3]: key.trial for key in done}
    return {
        key._replace(trial=members[-1].trial): members
        for key, members in groups.items()
        if recorded.get(key[:3], -1) < members[-1].trial
    }


def build(job: Job, members: list[Record], data: Domains, out: Path) -> Record:
    """Save and score the ensemble whose key `job` has. Trials that diverged are left out."""
    members = [member for member in members if member.status == "ok"]
    if not members:
        return job.record(status="diverged", error="Diverged: every trial of this ensemble did.")
    plan = job.plan(data)
    factory = plan.config.backbone if is_user_backbone(plan.config.backbone) else None
    folders = (run_folder(out, each.key) for each in members)
    runs = [Run.open(folder, algorithm=job.algorithm, backbone=factory) for folder in folders]
    feed = make_feed(plan)
    architecture = replace(Architecture.parse(runs[0].result["architecture"]), members=len(runs))
    network = to_device(side_by_side([run.network for run in runs]), feed.device)
    with devices.threads(plan.config.threads):
        predictions = evaluation.predict(network, feed, *plan.splits())
    row = {"step": plan.config.steps} | predictions.history_row(plan.metric)
    result = {key: value for key, value in runs[0].result.items() if key != "discrepancy"} | {
        **selected_results(plan, row, predictions.all_metrics(plan.metric)),
        "algorithm": job.key.algorithm,
        "architecture": asdict(architecture),
        "seconds": sum(run.result["seconds"] for run in runs),
    }
    ensemble = Run(result, [row], saved_weights(network))
    folder = run_folder(out, job.key)
    folder.mkdir(exist_ok=True)
    ensemble._save(folder)
    return job.outcome(ensemble, plan, sum(member.passes or 0 for member in members))
