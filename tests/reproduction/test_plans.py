"""From a plan's records to a verdict, and how often the rule errs."""

import json
import shutil
from collections import Counter
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import blobs

import dglib
from dglib import discrepancy
from dglib.course import shipped
from dglib.course.files import RESULTS
from dglib.reproduction import ledger, page
from dglib.reproduction.claims import CLAIMS, Comparison, verdict
from dglib.reproduction.ledger import Evidence
from dglib.reproduction.plans import plans
from dglib.study import records, statistics
from dglib.study.records import Record
from dglib.study.request import Entry
from dglib.training.config import PRESETS, Config
from dglib.viz import views
from tools import draw_findings, write_claims

ROUNDS, MAIN = 400, plans()["doml-resnet18"]
DOML_MINUS_ERM = Comparison("doml", "erm")
DOML_CURVE = "doml: beta = 0.02, 0.15, 1"


def shares(effects, matters, seeds):
    """Of each verdict, when the rivals' runs are independent and DOML's are shared."""
    rng, found = np.random.default_rng(0), []
    for _ in range(ROUNDS):
        ours, theirs = rng.normal(size=seeds), rng.normal(size=(len(effects), seeds))
        margins = np.array(effects)[:, None] + (ours - theirs) / 2**0.5
        found.append(verdict(margins.tolist(), matters))
    return {name: found.count(name) / ROUNDS for name in ("supported", "not reproduced")}


@pytest.mark.parametrize("number", [1, 6])
def test_the_rule_seldom_errs_on_simulated_results(number):
    gains = [c.matters for c in CLAIMS[number].comparisons]
    seeds = statistics.fewest_with_power(min(gains), 1.0, range(5, 200))
    none, published = shares([0] * len(gains), gains, seeds), shares(gains, gains, seeds)
    one_absent = shares([0, *gains[1:]], gains, seeds)  # the hardest case for "supported"
    assert max(none["supported"], one_absent["supported"], published["not reproduced"]) <= 0.05
    assert none["not reproduced"] > 0.8 and published["supported"] > 0.7


def test_the_seeds_for_a_difference_are_those_of_cohens_tables():
    assert [statistics.fewest_with_power(d, 1, range(2, 99)) for d in (1, 0.5)] == [13, 44]


def simulated(plan, scores):
    """`scores(label, seed, target)` gives a run's validation and target accuracy, or None."""
    for label in Evidence(plan, None).labels:
        for seed in range(plan.seeds):
            for (target,) in plan.held_out:
                run = Record(label, [target], seed, 0, status="diverged")
                if found := scores(label, seed, target):
                    curves = {"steps": [1], "val": [found[0]], "test": {target: [found[1]]}}
                    gaps = {"sources": 0.7, "target": 0.6, "floor": 0.1}
                    measured = {"discrepancy": gaps, "gradient": {"featurizer": 0.5}}
                    run = replace(run, status="ok", **curves, **measured)
                yield run


def test_luck_in_tuning_does_not_become_a_verdict():
    """DOML's strengths tie in validation, and differ by points on each target, with no net gain."""
    rng, plan = (
        np.random.default_rng(0),
        replace(MAIN, rows={"erm": MAIN.rows["erm"], "doml": MAIN.rows["doml"]}),
    )
    labels, targets = Evidence(plan, None).labels[1:], [target for (target,) in plan.held_out]
    anew, once = Counter(), Counter()
    for _ in range(ROUNDS):
        offsets = rng.normal(0, 0.02, (len(labels), len(targets)))
        offsets -= offsets.mean(0)

        def scores(label, seed, target, offsets=offsets):
            own = offsets[labels.index(label), targets.index(target)] if label in labels else 0
            return rng.binomial(800, 0.9) / 800, 0.7 + own + rng.normal(0, 0.01)

        evidence = Evidence(plan, None)
        evidence.study = SimpleNamespace(records={run.key: run for run in simulated(plan, scores)})
        anew[verdict([evidence.differences(DOML_MINUS_ERM)])] += 1
        tuned = {target: evidence.chosen("doml", (0, target)) for target in plan.held_out}
        evidence.chosen = lambda row, cell, tuned=tuned: tuned[cell[1]] if row == "doml" else None
        once[verdict([evidence.differences(DOML_MINUS_ERM)])] += 1
    false_anew, false_once = ((c["supported"] + c["contradicted"]) / ROUNDS for c in (anew, once))
    assert false_anew <= 0.07  # 5%, and two standard errors of 400 rounds
    assert false_once > 0.4  # tuning once, which the rule replaces


def by_hand(label, seed, target):
    """Validation prefers β = 0.15 on photos, and ties elsewhere. CORAL's weight 10 diverges."""
    if label == "coral:weight=10":
        return None
    gain = {"doml:beta=1": -0.02, "doml:beta=0.15": 0.04, "doml:beta=0.02": 0.01}.get(label, 0)
    leads = (label, target) == ("doml:beta=0.15", "photo")
    return 0.9 + leads / 100, 0.7 + gain + ("doml" in label) * (-1) ** seed / 1000


def really_run(out, labels, steps=1):
    """Add rows to the main plan's sweep, and return their runs on blobs. Its records stay."""
    folder, data = MAIN.path(out), blobs([target for (target,) in MAIN.held_out])
    kept = records.read(folder)
    records.rewrite(folder, [])
    dglib.sweep(data, labels, out=folder, seeds=1, steps=steps, progress=False)
    runs = list(records.read(folder).values())
    records.rewrite(folder, kept.values())
    return runs


@pytest.fixture
def recorded(tmp_path):
    MAIN.path(tmp_path).mkdir(parents=True)
    really_run(tmp_path, ["erm"])
    records.rewrite(MAIN.path(tmp_path), simulated(MAIN, by_hand))
    return tmp_path


def test_validation_chooses_for_each_target_and_a_tie_goes_to_the_default(recorded):
    evidence = Evidence(MAIN, recorded)
    assert evidence.times_chosen("doml") == {1: 24, 0.15: 8, 0.02: 0}
    assert evidence.times_chosen("coral")[10] == 0
    assert evidence.differences(DOML_MINUS_ERM) == pytest.approx([-0.4, -0.6] * 4)
    later = Evidence(plans()["ablations-resnet18"], recorded)
    assert "doml:inner_steps=0:beta=1" in later.labels and not later.complete
    constant = json.loads((MAIN.path(recorded) / records.SWEEP).read_text())["constant"]
    assert evidence.by_seed("coral", domain="photo", strength=10)[0] == 100 * constant["photo"]


def test_the_report_gives_the_verdict_with_its_scale_and_its_parts(recorded):
    text = " ".join(page.page(recorded, "desktop").split())
    assert (
        "contradicted with a ResNet-18 at 112 px, where the only rivals were ERM and CORAL"
        in text[:200]
    )
    assert "With a ResNet-18 at 112 px and 8 seeds, DOML minus ERM is -0.50 points" in text
    assert "| doml − erm | accuracy on photo | 74.00 | 70.00 | +4.00 |" in text
    assert "| doml | beta=0.15 | 8 | 90.25 | 74.00 | 0.50 | 0.700 | 0.600 | 0.100 |" in text
    assert "would have +4.00 points over erm" in text
    curves = views.strength_figure(ledger.findings(recorded)[1].answers[0]).data
    on_target = {trace.name: list(trace.y) for trace in curves if trace.yaxis == "y2"}
    assert on_target[DOML_CURVE] == [71, 74, 68] and on_target["erm"] == [70, 70]


def add_runs(evidence, values):
    """For each seed and target. `values` has a row's target accuracy and discrepancy, by label."""
    folder = evidence.plan.path(evidence.out)
    runs = records.read(folder)
    for label, (accuracy, level) in values.items():
        for seed, (target,) in evidence.cells:
            wobble = (-1) ** seed / 1000
            curves = {"steps": [1], "val": [0.9], "test": {target: [accuracy + wobble]}}
            measured = {"sources": level + wobble, "target": level - 0.1 + wobble, "floor": 0.1}
            run = Record(label, [target], seed, 0, status="ok", discrepancy=measured, **curves)
            runs[run.key] = run
    records.rewrite(folder, runs.values())


def test_a_claim_on_the_discrepancy_shows_the_floor_and_the_accuracy_once(recorded):
    evidence = Evidence(plans()["discrepancy-resnet18"], recorded)
    new = {"doml:outer=none:beta=1": (0.5, 0.3), "doml:estimator=closed-form": (0.72, 0.65)}
    add_runs(evidence, {"erm": (0.7, 0.7)} | new)
    text = " ".join(page.page(recorded, "desktop").split())
    fourth, fifth = (text.split(f"## {n}. ")[1].split("## ")[0] for n in (4, 5))
    assert "| erm − disc/none | discrepancy among sources | 0.700 | 0.300 | +0.400 |" in fourth
    assert "| closed form − erm | accuracy | 72.00 | 70.00 | +2.00 |" in fourth
    assert "| disc/none | beta=1 | | 90.00 | 50.00 | | 0.300 | 0.200 | 0.100 |" in fourth
    assert "oracle" not in fourth
    assert "under claim 4" in fifth and "Floor" not in fifth and "| accuracy |" not in fifth


def test_a_plans_caption_tells_of_its_own_runs_and_not_of_its_folders(recorded):
    folder = MAIN.path(recorded)
    runs = list(records.read(folder).values())
    others = really_run(recorded, ["metareg:phi_lr=0.01"], steps=2)
    foreign = [replace(run, hardware="another machine") for run in others]
    halved = [replace(run, precision="bf16" if run.seed < 4 else "") for run in runs]
    records.rewrite(folder, halved + foreign)
    text = page.page(recorded, "desktop")
    assert "bf16 in 96 of 192 runs" in text  # six rows that did not diverge, 4 targets, 8 seeds
    assert "steps=1" in text and "steps=2" not in text and "another machine" not in text


def test_the_docs_show_each_panel_of_the_main_plan_as_a_picture_of_its_own(recorded):
    answer = ledger.findings(recorded)[1].answers[0]
    panels, shown = write_claims.panels(answer), write_claims.shown(answer)
    stem = "strengths-doml-resnet18"
    assert [*panels] == [f"{stem}-{each}.svg" for each in ("validation", "accuracy", "sources")]
    curves = {trace.name: list(trace.y) for trace in panels[f"{stem}-accuracy.svg"].data}
    assert curves[DOML_CURVE] == [71, 74, 68] and curves["erm"] == [70, 70]
    assert shown.startswith("Mean ± standard error of 8 seeds, with a ResNet-18 at 112 px:")
    assert all(f"]({name})" in shown for name in panels)


def test_a_complete_plan_takes_the_place_of_frozen_features_in_the_readmes_picture(recorded):
    for folder in "laptop/recipes-pacs", "laptop/recipes-dinov2", "laptop/pacs", "desktop/pacs":
        shutil.copytree(RESULTS / folder, recorded / folder)
    found = draw_findings.gains(recorded)
    assert found["DOML\nfine-tuning a ResNet-18"].mean == pytest.approx(-0.5)
    assert "MetaReg\non frozen features" in found and "closed form" not in "".join(found)


def test_of_plans_that_settle_nothing_the_one_with_most_seeds_is_shown_first():
    answers = ledger.findings(RESULTS, [11])[11].answers
    assert [(each.verdict, each.evidence.plan.seeds) for each in answers] == [
        ("inconclusive", 8),
        ("inconclusive", 2),
    ]


def test_a_notebooks_table_leaves_out_the_methods_of_an_unfinished_plan(tmp_path, monkeypatch):
    monkeypatch.setattr(shipped, "RESULTS", tmp_path)
    shutil.copytree(RESULTS / "desktop", tmp_path / "desktop")
    evidence = Evidence(plans()["resnet50"], tmp_path)
    runs = [
        Record(label, [target], seed, 0, status="ok", steps=[1], val=[0.9], test={target: [0.8]})
        for label in evidence.labels
        for seed, (target,) in evidence.cells
    ]
    records.rewrite(evidence.plan.path(tmp_path), runs)
    assert set(shipped.desktop_table("pacs").frame["algorithm"]) == set(evidence.labels)
    records.rewrite(evidence.plan.path(tmp_path), runs[:-1])
    table = shipped.desktop_table("pacs")
    assert set(table.frame["algorithm"]) == {"erm"} and "doml" not in table.render("md")


def test_an_unfinished_plan_hides_only_its_own_rows_in_a_shared_folder(recorded):
    waiting = "doml:estimator=closed-form"
    really_run(recorded, ["doml:beta=1", waiting])
    add_runs(Evidence(MAIN, recorded), {waiting: (0.7, 0.123)})
    assert ledger.readable_rows(Evidence(MAIN, recorded).study, recorded) == ["erm", "doml:beta=1"]
    measured = page.measured_runs(recorded, "desktop")
    assert list(measured["sources"]) == [0.7] * 8  # two rows and four targets, on the sweeps' seed


def test_nothing_is_read_while_a_run_is_missing(recorded):
    log = MAIN.path(recorded) / records.RECORDS
    log.write_text(log.read_text().split("\n", 1)[1])
    text = page.page(recorded, "desktop")
    assert ledger.findings(recorded)[1].verdict == "not tested"
    assert "223 of its 224 runs" in text and "doml − erm" not in text and "`desktop` |" not in text
    with pytest.raises(dglib.DglibError, match="takes its strengths from doml-resnet18"):
        Evidence(plans()["resnet50"], recorded).run(blobs())


@pytest.mark.parametrize("plan", plans().values(), ids=plans())
def test_a_row_sets_only_its_methods_own_keys_and_has_something_to_compare(plan):
    shared = {*Config.fields(), *dglib.Hparams.fields()} - {"measure_gradient"}
    for row in plan.rows.values():
        entry = Entry.parse(row.label(1 if row.key else None))
        assert entry.own.keys() <= entry.keys - shared
    for number in plan.claims:
        assert any({c.a, c.b} <= plan.rows.keys() for c in CLAIMS[number].comparisons)


def test_a_claim_runs_the_plans_that_it_needs_and_refuses_another_recipe(
    real_data, tmp_path, monkeypatch
):
    """It tests the plumbing of 72 runs, so their images and measurements are tiny."""
    monkeypatch.setitem(PRESETS["smoke"]["images"], "image_size", 8)
    monkeypatch.setattr(discrepancy, "measure", partial(discrepancy.measure, steps=2))
    with pytest.raises(dglib.DglibError, match="fixes its settings, so lr"):
        ledger.reproduce(tmp_path, "smoke", ["4"], 1, None, lr=0.1)
    ledger.reproduce(tmp_path, "smoke", ["4"], 1, None)
    found = ledger.findings(tmp_path, preset="smoke")
    assert [n for n, each in found.items() if each.answers] == [1, 4, 5]
    assert "means nothing" in found[4].sentence
    assert not any(each.answers for each in ledger.findings(tmp_path).values())
    assert "closed form − erm" in page.page(tmp_path, "smoke")
