"""`fit`, on simulated sites whose truth is known."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import dglib
from dglib.fitting import candidates
from dglib.fitting.choice import Comparison
from dglib.fitting.trials import Trials
from dglib.tasks import METRICS

QUICK = {"steps": 20, "eval_every": 20, "progress": False}
TWO_CANDIDATES = {"minutes": 1e-9, "progress": False}  # the constant and the linear model


def sites(rng, count=4, n=200, signal=1.0, shortcuts=None):
    """The label follows column a. A shortcut follows the label, with each site's own sign."""
    frames = []
    for site in range(count):
        frame = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc"))
        frame["label"] = (signal * frame.a + rng.normal(size=n) > 0).astype(int)
        if shortcuts:
            frame["c"] += 2 * shortcuts[site] * (2 * frame.label - 1)
        frames.append(frame.assign(domain=f"site {site}"))
    return pd.concat(frames, ignore_index=True)


@pytest.fixture
def table():
    return sites(np.random.default_rng(0))


def test_a_linear_truth_gets_a_linear_model_and_its_page(table, tmp_path, dglib_command):
    table.replace("site 0", "<b>north").to_csv("sites.csv", index=False)
    code, out = dglib_command("fit sites.csv --out run --set steps=20 --set eval_every=20")
    assert code == 0 and out.startswith("Chosen: linear,")
    assert "No domain generalization method clearly helped" in out
    found = dglib.Run.open("run").result["fit"]
    assert len(found["scores"]) == 8 and found["beats_constant"]
    assert found["expected"] == pytest.approx(5 / 6, abs=0.03)  # the true rule's AUROC
    page = (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;north" in page and "<b>north" not in page
    assert all(part in page for part in ("By site", "By class", "Confusion", "Calibration"))
    assert dglib_command("report run")[1] in out
    assert dglib_command("predict run sites.csv --out labels.csv")[0] == 0
    assert (pd.read_csv("labels.csv").label == (table.a > 0)).mean() > 0.9


def test_a_truth_that_is_not_linear_gets_another_model(table):
    table["label"] = (table.a.abs() > 0.7).astype(int)
    found = dglib.fit(table, **QUICK).result["fit"]
    assert found["chosen"] == "boosted trees" and found["expected"] > 0.98


def test_a_shortcut_that_flips_between_sources_is_ignored():
    rng = np.random.default_rng(0)
    run = dglib.fit(sites(rng, shortcuts=[1, 1, 1, -1]), **QUICK)
    assert "ignores column 'c'" in " ".join(run.result["fit"]["sentences"])
    new = sites(rng, 1, 2000, shortcuts=[-1])
    np.testing.assert_array_equal(run.predict_proba(new), run.predict_proba(new.assign(c=0.0)))
    assert roc_auc_score(new.label, run.predict_proba(new)[:, 1]) > 0.8


@pytest.mark.parametrize("share", [0.5, 0.04])
def test_with_no_signal_it_says_so(table, share):
    table["label"] = (np.random.default_rng(1).random(len(table)) < share).astype(int)
    found = dglib.fit(table, **QUICK).result["fit"]
    assert found["chosen"] == "constant" and not found["beats_constant"]
    assert "no better than a constant" in found["sentences"][0]


def test_the_estimate_is_not_flattered_by_the_choice():
    """Every model is equally good on average, and luckier at some sites than at others."""
    rng, expected, of_the_best = np.random.default_rng(0), [], []
    domain = np.repeat(range(4), 200)
    y = rng.normal(size=len(domain))
    data = dglib.Domains.from_arrays(y[:, None], y, domain, task="regression")
    for _ in range(60):
        predictions = {"constant": np.zeros((len(y), 1))}
        for name in "abcdefg":
            errors = rng.uniform(0.2, 0.6, 4)[domain] * rng.choice([-1, 1], len(y))
            predictions[name] = (y + errors)[:, None]
        found = Comparison(data, METRICS["rmse"], predictions, list(predictions))
        expected.append(np.mean(list(found.expected.values())))
        of_the_best.append(found.scores[found.chosen].mean())
    assert np.mean(expected) == pytest.approx(0.4, abs=0.015)
    assert np.mean(of_the_best) < 0.385


def test_two_sites_say_what_cannot_be_known_and_one_is_refused(table):
    found = dglib.fit(table[table.domain < "site 2"], **TWO_CANDIDATES).result["fit"]
    assert found["dg_helped"] is None and "With two sites" in found["sentences"][2]
    with pytest.raises(dglib.DglibError, match="needs two"):
        dglib.fit(table[table.domain == "site 0"])


def test_many_sites_are_hidden_in_five_sets_and_each_is_scored():
    data = dglib.load(sites(np.random.default_rng(0), 42, 30))
    folds = candidates.folds(data)
    assert len(folds) == 5 and sorted(sum(folds, [])) == sorted(data.domains)
    found = dglib.fit(data, **TWO_CANDIDATES).result["fit"]
    assert list(found["scores"]) == ["constant", "linear"] and len(found["scores"]["linear"]) == 42
    assert any("no time for boosted trees" in note for note in found["notes"])


def test_a_stopped_fit_goes_on_from_its_folds_and_ends_the_same(table, tmp_path, monkeypatch):
    whole = dglib.fit(table, out=tmp_path / "whole", **TWO_CANDIDATES)
    fold, calls = Trials._fold, []

    def stopping_once(*arguments):
        calls.append(None)
        if len(calls) == 6:
            raise KeyboardInterrupt
        return fold(*arguments)

    monkeypatch.setattr(Trials, "_fold", stopping_once)
    with pytest.raises(KeyboardInterrupt):
        dglib.fit(table, out=tmp_path / "run", **TWO_CANDIDATES)
    for _ in range(2):
        resumed = dglib.fit(table, out=tmp_path / "run", **TWO_CANDIDATES)
        assert resumed.result["fit"] == whole.result["fit"] and len(calls) == 9
    with pytest.raises(dglib.DglibError, match="other data"):
        dglib.fit(table.assign(a=table.b), out=tmp_path / "run", **TWO_CANDIDATES)
    with pytest.raises(dglib.DglibError, match="metric"):
        dglib.fit(table, out=tmp_path / "run", metric="log-loss", **TWO_CANDIDATES)
    assert json.loads((tmp_path / "run/comparison/fit.json").read_text())["format"] == 1


def test_another_runs_folder_is_left_alone(table, tmp_path):
    dglib.train(table, None, "linear", out=tmp_path)
    before = (tmp_path / "result.json").read_bytes()
    with pytest.raises(dglib.DglibError, match="fit did not write"):
        dglib.fit(table, out=tmp_path)
    assert (tmp_path / "result.json").read_bytes() == before


@pytest.mark.parametrize("minutes", [0, -1, float("nan"), "few"])
def test_a_senseless_budget_is_refused(table, minutes):
    with pytest.raises(dglib.DglibError, match="minutes"):
        dglib.fit(table, minutes=minutes)


def test_images_are_compared_and_labelled(folder):
    run = dglib.fit(folder, preset="smoke", minutes=1e-9, progress=False)
    assert set(run.result["fit"]["scores"]["linear"]) == set("abcd")
    assert run.predict([folder / "a/cat/0.png"])[0] in ("cat", "dog")
