"""A yardstick's run, which takes no steps.

Its validation scores are from a fit on the sources' training rows. The model that is kept, and
scored on the target, is fitted again on all the sources' rows.
"""

import time
from dataclasses import replace

import numpy as np
import torch

from dglib.algorithms import Yardstick, head_name
from dglib.algorithms.yardsticks import SourceRows
from dglib.data.batches import Feed
from dglib.errors import DglibError
from dglib.models import Architecture, Network
from dglib.models.architecture import NO_BACKBONE
from dglib.training import devices, evaluation
from dglib.training.inputs import class_weights, fit_scaling, hide_columns, make_feed
from dglib.training.plan import Plan
from dglib.training.reliance import with_profile
from dglib.training.run import CPU, Run, run_metadata, selected_results
from dglib.training.trainer import saved_weights

MOST_VALUES = 2**30


def yardstick_run(plan: Plan, device: torch.device) -> Run:
    """`device` computes any frozen features."""
    from threadpoolctl import threadpool_limits  # it comes with scikit-learn

    method, data, (sources, targets) = plan.algorithm, plan.data, plan.splits()
    assert issubclass(method, Yardstick)
    feed = replace(make_feed(plan, device), device=CPU)
    x, started = feed.x, time.perf_counter()
    architecture = Architecture(NO_BACKBONE, x.shape[1:], len(data.classes), head=head_name(method))
    architecture = replace(architecture, task=data.task, label_scaling=plan.label_scaling)
    with devices.seeded(plan.seed, CPU):
        network = architecture.build(make_head=method.make_head)
    if plan.config.scaling == "feature":
        fit_scaling(network.featurizer, x, sources, by_feature=True)
    dropped = hide_columns(network.featurizer, plan, x)
    sample = _sample(plan, network, feed)
    with threadpool_limits(plan.config.threads or None), devices.threads(plan.config.threads):
        setting = method.tune(sample, plan.deadline)
        hurried = time.monotonic() > plan.deadline  # so a longer search might find another setting
        method.fit_head(network.classifier, sample[~sample.validates], setting)
        validated = evaluation.predict(network, feed, sources, {}).sources
        method.fit_head(network.classifier, sample, setting)
        predictions = replace(evaluation.predict(network, feed, {}, targets), sources=validated)
    row = {"step": 0} | predictions.history_row(plan.metric)
    result = selected_results(plan, row, predictions.all_metrics(plan.metric))
    result |= run_metadata(plan, architecture, device, "fp32", time.perf_counter() - started)
    result |= {"tuned": setting} | ({"dropped": dropped} if dropped else {})
    result |= {"hurried": True} if hurried else {}
    if plan.config.measure_discrepancy:
        result["discrepancy"] = evaluation.discrepancies(network, feed, sources, targets, plan.seed)
    return with_profile(Run(result, [row], saved_weights(network), _algorithm=method), plan)


def _sample(plan: Plan, network: Network, feed: Feed) -> SourceRows:
    data, rows = plan.data, plan.fitted_rows
    if (values := len(rows) * network.featurizer.width) > MOST_VALUES:
        raise DglibError(
            f"A yardstick holds the sources in memory: {values:,} values, and the limit is "
            f"{MOST_VALUES:,}. Set max_per_domain."
        )
    x, y = (each.numpy() for each in evaluation.sample(network, feed, rows))
    weight = np.ones(len(rows))
    if plan.config.class_weights == "balanced":
        weight = class_weights(data.y, [rows], network.outputs)[y]
    validates = np.isin(rows, np.concatenate([val for _, val in plan.splits()[0].values()]))
    return SourceRows(x, y, weight, data.domain[rows], validates, network.outputs, plan.seed)
