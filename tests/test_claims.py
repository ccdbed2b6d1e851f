from pathlib import Path

import numpy as np
import pytest

import dglib
from dglib.reproduction import hull, ledger
from dglib.reproduction.claims import CLAIMS, verdict
from dglib.reproduction.experiments import experiments

ROOT = Path(__file__).parents[1]
UP, DOWN, NOISE = [1.0, 1.1, 0.9], [-1.0, -1.1, -0.9], [1.0, -1.0, 0.5]
BARELY_DOWN = [-1.0, -1.3, -0.7]  # p = 0.029: significant alone, and not as one of two


@pytest.mark.parametrize(
    "margins, expected",
    [
        ([UP, UP], "supported"),
        ([UP, NOISE], "inconclusive"),
        ([UP, NOISE, DOWN], "contradicted"),
        ([BARELY_DOWN], "contradicted"),
        ([BARELY_DOWN, NOISE], "inconclusive"),
        ([[5.0]], "inconclusive"),
    ],
)
def test_the_verdict_follows_the_stated_rule(margins, expected):
    assert verdict(margins) == expected


@pytest.mark.parametrize("target, distance", [((1, -2), 2), ((7, -4), 5), ((1, 1), 0)])
def test_the_distance_to_a_triangle(target, distance):
    found = hull.terms(np.array(target), np.array([[0.0, 0], [4, 0], [0, 3]]))
    assert found["hull"] == pytest.approx(distance, abs=1e-9) and found["inner"] == 2 * 12 / 3


@pytest.mark.parametrize("preset", ["smoke", "laptop", "paper"])
def test_every_comparison_is_in_an_experiment(preset):
    for comparison in (c for claim in CLAIMS.values() for c in claim.comparisons):
        assert {comparison.a, comparison.b} <= {
            *experiments(preset)[comparison.experiment].algorithms
        }


def test_a_claim_is_not_run_until_all_its_runs_are_there(real_data, tmp_path):
    ledger.reproduce(tmp_path, "smoke", ["8"], workers=1, ray=None)
    assert ledger.page(tmp_path, "smoke").count("**Verdict: not run.**") == 9
    log = tmp_path / "smoke/metareg-digits/records.jsonl"
    log.write_text(log.read_text().split("\n", 1)[1])
    assert ledger.page(tmp_path, "smoke").count("**Verdict: not run.**") == 10


def test_the_page_in_the_docs_is_what_the_records_give():
    assert (ROOT / "docs/claims.md").read_text("utf-8") == ledger.page(ROOT / "results", "laptop")


def test_doml_lowers_the_discrepancy_among_sources_and_keeps_their_accuracy(digits):
    def mean(name):
        options = {"measure_discrepancy": True, "steps": 300, "progress": False}
        runs = [dglib.train(digits, "75", name, seed=seed, **options) for seed in range(5)]
        return np.mean([(r.result["discrepancy"]["sources"], r.val_accuracy) for r in runs], axis=0)

    (erm, erm_accuracy), (doml, doml_accuracy) = mean("erm"), mean("doml")
    assert doml < erm - 0.02 and doml_accuracy > erm_accuracy - 0.005


@pytest.mark.parametrize("name", ["recipes-pacs", "recipes-dinov2", "recipes-digits"])
def test_each_recipe_and_its_ensemble_are_recorded_in_full(name):
    asked = experiments("laptop")[name]
    frame = dglib.Study.open(ROOT / "results/laptop" / name).table().frame
    rows = {spec + more for spec in asked.algorithms for more in ("", " ensemble")}
    assert set(frame["algorithm"]) == rows and set(frame["n"]) == {asked.seeds}
    assert not frame[["missing_runs", "failed_runs"]].to_numpy().any()
