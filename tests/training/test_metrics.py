"""The metrics against scikit-learn's, and their way through a run, a sweep and a report."""

import math
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as theirs

import dglib
from dglib.tasks import METRICS
from dglib.viz.pages import report_page

QUICK = {"steps": 30, "eval_every": 3, "progress": False}


def scikit_learn(p, y):
    guess, present = p.argmax(1), np.unique(y)
    areas = [theirs.roc_auc_score(y == c, p[:, c]) for c in present] if len(present) > 1 else []
    with warnings.catch_warnings(action="ignore"):
        return {
            "accuracy": theirs.accuracy_score(y, guess),
            "balanced-accuracy": theirs.balanced_accuracy_score(y, guess),
            "macro-f1": theirs.f1_score(y, guess, average="macro"),
            "auroc": np.mean(areas[-1:] if p.shape[1] == 2 else areas) if areas else math.nan,
            "log-loss": theirs.log_loss(y, p, labels=range(p.shape[1])),
        }


@given(st.integers(0, 999), st.integers(2, 5), st.integers(1, 40))
def test_classification_metrics_with_ties_zeros_and_absent_classes(seed, classes, n):
    rng = np.random.default_rng(seed)
    p = rng.multinomial(4, np.ones(classes) / classes, size=n) / 4
    y = rng.integers(classes, size=n)
    for name, expected in scikit_learn(p, y).items():
        assert METRICS[name].score(p, y) == pytest.approx(expected, nan_ok=True), name


@given(st.integers(0, 999), st.integers(2, 40))
def test_regression_metrics(seed, n):
    p, y = np.random.default_rng(seed).normal(3, 2, size=(2, n))
    expected = theirs.root_mean_squared_error, theirs.mean_absolute_error, theirs.r2_score
    for name, score in zip(("rmse", "mae", "r2"), expected, strict=True):
        assert METRICS[name].score(p[:, None], y) == pytest.approx(score(y, p))


@pytest.mark.parametrize("metric, best", [("auroc", "idxmax"), ("Log_Loss", "idxmin")])
def test_the_metric_selects_and_every_metric_is_recorded(data, metric, best):
    run = dglib.train(data, ["c", "d"], metric=metric, lr=0.05, **QUICK)
    curve = run.history.set_index("step")[f"val_{run.result['metric']['name']}"]
    assert run.result["selected_step"] == getattr(curve, best)() < 30
    found = run.result["metrics"]
    val = np.concatenate([data.split(name, 0)[1] for name in "ab"])
    target = np.flatnonzero(data.domain >= 2)
    parts = (
        (found["val"], val),
        (found["target"], target),
        (found["each_target"]["c"], data.rows("c")),
    )
    for scores, rows in parts:
        expected = scikit_learn(run.predict_proba(data.x[rows]), data.y[rows])
        assert scores == pytest.approx(expected, abs=1e-3)


def test_a_sweep_on_a_loss_picks_the_lowest_and_calls_a_fall_a_gain(data, tmp_path):
    entries = ["erm", "erm:steps=1"]
    study = dglib.sweep(
        data, entries, targets="d", trials=3, metric="log-loss", out=tmp_path, **QUICK
    )
    runs, table = study.runs.query("algorithm == 'erm'"), study.table()
    chosen = runs.loc[runs["val"].map(min).groupby(runs["seed"]).idxmin()]
    losses = [each["target"]["d"]["log-loss"] for each in chosen["metrics"]]
    erm, untrained = table.frame[table.frame["target"].isna()].itertuples()
    assert erm.mean == pytest.approx(np.mean(losses), abs=1e-4)
    assert untrained.gain == pytest.approx(erm.mean - untrained.mean) and untrained.gain < 0
    kept = study.best_run("erm", "d").result["metrics"]["val"]["log-loss"]
    assert kept == pytest.approx(min(chosen["val"].iloc[0]), abs=1e-6)
    assert f"{erm.mean:.3f} ±" in table.render() and "target log loss on" in table.caption
    assert "accuracy" not in report_page([table]).partition("<h1>")[2].lower()
    with pytest.raises(dglib.DglibError, match="metric is 'log-loss' there and 'accuracy' here"):
        dglib.sweep(data, ["coral"], targets="d", out=tmp_path, **QUICK)


def test_a_metric_that_is_undefined_leaves_a_gap_or_is_refused(data, tmp_path):
    data.y[data.rows("d")] = 0
    study = dglib.sweep(
        data, ["erm"], targets=["c", "d"], seeds=1, metric="auroc", out=tmp_path, **QUICK
    )
    for rule in ("training-domain", "oracle"):
        assert list(study.table(rule).frame["n"]) == [1, 0, 0]
    assert "undefined on some targets" in study.table().render()
    with pytest.raises(dglib.DglibError, match="auroc is undefined on the 12 validation"):
        dglib.train(data, list("abc"), metric="auroc")
    with pytest.raises(dglib.DglibError, match="Unknown metric for classification: 'rmse'"):
        dglib.train(data, "d", metric="rmse")
    with pytest.raises(dglib.DglibError, match="one metric"):
        dglib.sweep(data, ["erm", "erm:metric=auroc"], out=tmp_path / "other")
