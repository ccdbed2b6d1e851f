"""The stages behind a verdict, and how often its rule errs."""

import json

import numpy as np
import pytest
from scipy import stats

import dglib
from dglib.reproduction import ledger
from dglib.reproduction.claims import CLAIMS, verdict
from dglib.reproduction.confirmation import Budget, seeds_needed, tuned_settings
from dglib.study import records
from dglib.study.search import Draws

ROUNDS = 400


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
    seeds = seeds_needed(min(gains), 1.0, Budget(most_seeds=200))
    none, published = shares([0] * len(gains), gains, seeds), shares(gains, gains, seeds)
    one_absent = shares([0, *gains[1:]], gains, seeds)  # the hardest case for "supported"
    assert max(none["supported"], one_absent["supported"], published["not reproduced"]) <= 0.05
    assert none["not reproduced"] > 0.8 and published["supported"] > 0.7


def test_the_planned_seeds_show_the_difference_nine_times_in_ten():
    # Cohen's tables have 13 pairs for an effect of one standard deviation, and 44 for a half.
    assert [seeds_needed(d, 1, Budget()) for d in (1, 0.5, 99, 0.01)] == [13, 44, 5, 60]
    samples = np.random.default_rng(0).normal(0.5, 1, size=(20_000, 44))
    assert np.mean(stats.ttest_1samp(samples, 0, axis=1).pvalue < 0.05) == pytest.approx(0.9, 0.02)


def test_tuning_takes_the_best_mean_of_settings_that_every_seed_tried(data, tmp_path):
    options = {"targets": "d", "trials": 4, "seeds": 3, "steps": 5, "progress": False}
    study = dglib.sweep(data, ["erm"], out=tmp_path, _draws=Draws("alike"), **options)
    runs = study.runs.assign(best=study.runs["val"].map(max), text=study.runs["drawn"].map(str))
    assert runs.groupby("trial")["text"].nunique().tolist() == [1] * 4
    assert str(tuned_settings(study)["erm"]["d"]) == runs.groupby("text")["best"].mean().idxmax()
    with pytest.raises(dglib.DglibError, match="draws is 'alike' there"):
        dglib.sweep(data, ["erm"], out=tmp_path, **options)


def test_a_verdict_waits_for_every_run_of_an_unchanged_plan(real_data, tmp_path):
    def finding():
        return ledger.findings(tmp_path / "smoke")[8]

    folder = tmp_path / "smoke/confirmations/metareg-digits"
    ledger.reproduce(tmp_path, "smoke", ["confirm-metareg-digits"], 1, None, plans_only=True)
    plan = (folder / "plan.json").read_text()
    assert finding().verdict == "not run" and not (folder / "fresh").exists()

    ledger.reproduce(tmp_path, "smoke", ["8"], 1, None)
    assert finding().confirmed and (folder / "plan.json").read_text() == plan
    fresh, earlier = records.read(folder / "fresh"), records.read(folder / "tuning")
    earlier |= records.read(folder / "pilot")
    assert not {key.seed for key in fresh} & {key.seed for key in earlier}
    settings = json.loads(plan)["settings"]
    assert all(run.drawn == settings[run.algorithm]["20,60"] for run in fresh.values())

    for log in (folder / "fresh/records.jsonl", tmp_path / "smoke/metareg-digits/records.jsonl"):
        assert finding().verdict != "not run"
        log.write_text(log.read_text().split("\n", 1)[1])
        assert not finding().confirmed
    assert finding().verdict == "not run"

    (folder / "plan.json").write_text(plan.replace('"matters": 0.8', '"matters": 8.0'))
    with pytest.raises(dglib.DglibError, match="changed after its runs began"):
        finding()
