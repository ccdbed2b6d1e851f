import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import dglib
from dglib.reproduction import hull, page
from dglib.reproduction.claims import CLAIMS, verdict
from dglib.reproduction.experiments import experiments
from dglib.reproduction.plans import plans
from tools import draw_findings, write_claims

ROOT = Path(__file__).parents[2]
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


def test_every_comparison_is_in_a_plan():
    for number, claim in CLAIMS.items():
        rows = [plan.rows.keys() for plan in plans().values() if number in plan.claims]
        assert all(any({c.a, c.b} <= each for each in rows) for c in claim.comparisons)


def test_the_link_is_within_targets_and_can_hold_validation_equal():
    rng = np.random.default_rng(0)
    skill, level = rng.normal(size=4000), np.repeat([0, 50], 2000)
    noisy = [skill + rng.normal(size=4000) for _ in range(2)]
    runs = pd.DataFrame({"group": level, "validation": skill, "accuracy": noisy[0] + level})
    runs["sources"] = noisy[1] - level  # across targets it would seem to fall with accuracy
    plain, held = page.correlations(runs, "sources")
    assert plain == pytest.approx(6 / np.pi * np.arcsin(0.25), abs=0.04) and abs(held) < 0.06


def test_the_page_in_the_docs_is_what_the_records_give():
    assert (ROOT / "docs/claims.md").read_text("utf-8") == write_claims.text()


def read_off(path):
    """Each point of a drawn panel, as a reader takes it from the vertical axis."""

    def height(element):
        return float(re.fullmatch(r"translate\(.*,(.*)\)", element.get("transform"))[1])

    picture = ElementTree.parse(path).getroot()
    ticks = picture.findall(".//*[@class='ytick']/*")
    axis = np.polyfit([height(tick) for tick in ticks], [float(tick.text) for tick in ticks], 1)
    top = height(picture.find(".//*[@class='overplot']/*"))
    points = picture.iterfind(".//*[@class='point']")
    return np.polyval(axis, [top + height(point) for point in points])


def test_the_plots_in_the_docs_are_what_the_records_give():
    pictures = write_claims.pictures()
    assert {path.name for path in (ROOT / "docs").glob("strengths-*.svg")} == set(pictures)
    for name, picture in pictures.items():
        values = [y for trace in picture.data if "markers" in trace.mode for y in trace.y]
        assert read_off(ROOT / "docs" / name) == pytest.approx(values, abs=np.ptp(values) / 1000)


def test_the_readmes_picture_is_what_the_records_give():
    picture = ElementTree.parse(ROOT / "docs/found.svg").getroot()
    drawn = [each.text for each in picture.iterfind(".//*[@class='annotation-text']")]
    found = draw_findings.gains(ROOT / "results").values()
    assert drawn == [f"{gain.mean:+z.1f}" for gain in found]


@pytest.mark.long
def test_the_closed_form_lowers_the_discrepancy_among_sources_and_keeps_their_accuracy(digits):
    def mean(name, **own):
        options = {"measure_discrepancy": True, "steps": 300, "progress": False} | own
        runs = [dglib.train(digits, "75", name, seed=seed, **options) for seed in range(5)]
        return np.mean([(r.result["discrepancy"]["sources"], r.val_accuracy) for r in runs], axis=0)

    (erm, erm_accuracy), (doml, doml_accuracy) = mean("erm"), mean("doml", estimator="closed-form")
    assert doml < erm - 0.02 and doml_accuracy > erm_accuracy - 0.005


@pytest.mark.parametrize("name", ["recipes-pacs", "recipes-dinov2", "recipes-digits"])
def test_each_recipe_and_its_ensemble_are_recorded_in_full(name):
    asked = experiments("laptop")[name]
    frame = dglib.Study.open(ROOT / "results/laptop" / name).table().frame
    rows = {spec + more for spec in asked.algorithms for more in ("", " ensemble")}
    assert set(frame["algorithm"]) == rows and set(frame["n"]) == {asked.seeds}
    assert not frame[["missing_runs", "failed_runs"]].to_numpy().any()
