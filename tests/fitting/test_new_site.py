"""`predict` checks a new site's table, and `evaluate` scores it once its labels arrive."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import clinics, run_command
from sklearn import metrics

import dglib

pytestmark = pytest.mark.filterwarnings("ignore::dglib.errors.DataWarning")
TABLE, NEW = clinics(), clinics([300], seed=1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return dglib.fit(TABLE, out=tmp_path_factory.mktemp("fit"), minutes=1e-9, progress=False)


def remarks(run, table, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run.predict(table, **options)
    return [str(each.message) for each in caught]


@pytest.mark.parametrize(
    "level, message",
    [
        (NEW.level / 18, r"runs from 3\.\d+ to \d\.\d+, and ran from \d\d\.\d to 1\d\d"),
        (NEW.level * 2.2, "runs from"),
        (NEW.level / 2.2, "runs from"),
        (100.0, "is constant"),
        (NEW.level.mask(NEW.index < 100, NEW.level * 1000), "runs from"),
        (NEW.level * 0, "runs from 0 to 0"),
        (np.nan, "is empty in 100%"),
        ("n/a", "is empty in 100%"),
        (NEW.level.where(NEW.index < 15), "is empty in 95%"),
    ],
)
def test_a_main_column_that_no_site_prepared_for_is_refused_unless_accepted(run, level, message):
    with pytest.raises(dglib.DglibError, match=f"'level' {message}.*\n.*--accept 'level'"):
        run.predict(NEW.assign(level=level))
    (said,) = remarks(run, NEW.assign(level=level), accept=["Level"])
    assert said.startswith("Column 'level', which the model leans on,")


@pytest.mark.parametrize(
    "trained, new",
    [
        (np.exp(TABLE.level / 10), np.exp(NEW.level / 10) / 10),
        (np.where(TABLE.level > 100, "high", "low"), np.where(NEW.level > 100, "haut", "bas")),
        (np.where(TABLE.level > 100, "male", "female"), np.where(NEW.level > 100, "man", "female")),
        (1 * (TABLE.level > 100), 1 + (NEW.level > 100)),
    ],
    ids=["a skewed column in other units", "other words", "one other word", "recoded"],
)
def test_so_are_its_relatives_for_any_run(trained, new):
    run = dglib.train(TABLE.assign(level=trained), None, "trees")
    with pytest.raises(dglib.DglibError, match="leans on it"):
        run.predict(NEW.assign(level=new))


def test_ordinary_shift_and_unimportant_columns_are_reported_and_predicted(run):
    assert remarks(run, NEW) == [] and remarks(run, NEW[:1].assign(level=150)) == []
    first, second = remarks(run, NEW.assign(other=np.nan, level=NEW.level + 30)[["other", "level"]])
    assert "'level', which the model leans on, is higher" in first and "'other' is empty" in second
    assert "'other' runs from" in remarks(run, NEW.assign(other=NEW.other / 18))[0]
    with pytest.raises(dglib.DglibError, match="Unknown column to accept 'lvl'"):
        run.predict(NEW, accept=["lvl"])


def test_a_training_site_can_prepare_the_model():
    gaps = TABLE.assign(level=TABLE.level.mask(TABLE.domain == "clinic 0"))
    (said,) = remarks(dglib.train(gaps, None, "linear"), NEW.assign(level=np.nan))
    assert "leans on, is empty in 100%" in said


def test_columns_that_go_together_are_judged_together():
    def alike(table):
        noise = np.random.default_rng(0).normal(0, 5, (len(table), 20))
        return pd.DataFrame(table.level.to_numpy()[:, None] + noise).join(
            table[["label", "domain"]]
        )

    run = dglib.train(alike(TABLE), None, "linear")
    assert len(run.predict(alike(NEW).drop(columns=0).assign(**{"0": np.nan}))) == 300
    with pytest.raises(dglib.DglibError, match="is empty"):
        run.predict(alike(NEW).iloc[:, :20] * np.nan)


def test_one_unusual_patient_and_later_dates_are_ordinary(run):
    assert len(run.predict(NEW[:4].assign(level=[170, 100, 90, 110]))) == 4
    assert len(run.predict(NEW[:1].assign(level=170))) == 1

    def dated(table, start):
        return table.assign(level=pd.Timestamp(start) + pd.to_timedelta(table.level * 7, "D"))

    (said,) = remarks(dglib.train(dated(TABLE, "2020"), None, "linear"), dated(NEW, "2023"))
    assert "is higher than at any training site" in said


def test_many_differences_take_a_few_lines():
    wide = TABLE.join(pd.DataFrame(np.random.default_rng(0).normal(size=(600, 60))).add_prefix("x"))
    run = dglib.train(wide, None, "linear")
    lines = remarks(run, wide.assign(**{f"x{i}": np.nan for i in range(60)}))
    assert len(lines) == 4 and "and 54 more" in lines[-1]
    with pytest.raises(dglib.DglibError, match="'level'"):
        run.predict(wide.assign(level=np.nan))


def test_every_hospital_of_the_heart_table_goes_through(real_data):
    heart = pd.read_csv(Path(real_data, "tables/heart.csv"), dtype=str)
    for site, new in heart.groupby("domain"):
        for algorithm in "linear", "trees":
            run = dglib.train(heart[heart.domain != site], None, algorithm)
            assert len(run.predict(new)) == len(new)


def test_the_command_refuses_writes_nothing_and_can_accept(run, tmp_path):
    NEW.assign(level=NEW.level / 18).to_csv(path := tmp_path / "new.csv", index=False)
    line = "predict", run.folder, path, "--out", tmp_path / "labels.csv"
    refused = run_command(*line)
    assert refused.returncode and len(refused.stderr.splitlines()) == 2 and not line[-1].exists()
    accepted = run_command(*line, "--accept", "level,other")
    assert accepted.stderr.startswith("Column 'level'") and len(pd.read_csv(line[-1])) == 300


def test_the_estimators_refuse_nothing():
    x = TABLE[["level", "other"]]
    model = dglib.DomainClassifier(minutes=1e-9).fit(x, TABLE.label, TABLE.domain)
    assert len(model.predict(x / 18)) == 600


def test_evaluate_gives_scikit_learns_values_at_the_runs_threshold(run, tmp_path, dglib_command):
    p, labels, y = run.predict_proba(NEW)[:, 1], run.predict(NEW), NEW.label
    expected = {
        "accuracy": metrics.accuracy_score(y, labels),
        "balanced-accuracy": metrics.balanced_accuracy_score(y, labels),
        "macro-f1": metrics.f1_score(y, labels, average="macro"),
        "auroc": metrics.roc_auc_score(y, p),
        "log-loss": metrics.log_loss(y, p),
        "sensitivity": metrics.recall_score(y, labels),
        "specificity": metrics.recall_score(y, labels, pos_label=0),
    }
    found = run.evaluate(NEW.drop(columns="domain"))
    assert found.value.to_dict() == pytest.approx(expected, abs=1e-6)
    share = expected["accuracy"]
    binomial = 2 * 1.645 * (share * (1 - share) / 300) ** 0.5
    assert (found.high - found.low)["accuracy"] == pytest.approx(binomial, rel=0.15)
    assert run.evaluate(dglib.load(NEW)).equals(found)
    NEW.assign(ill=y.map({0: "no", 1: "Yes"})).drop(columns="label").to_csv("new.csv")
    code, out = dglib_command(f"evaluate {run.folder} new.csv --label ill")
    assert code == 0 and f"{expected['auroc']:.3f}  (90% interval: " in out
    assert "--label" in dglib_command(f"evaluate {run.folder} new.csv")[0]
    with pytest.raises(dglib.DglibError, match="label 2 is none of"):
        run.evaluate(NEW.assign(label=y + 1))


def test_a_perfect_or_undefined_score_and_a_patients_visits_get_honest_intervals(run):
    perfect = run.evaluate(NEW[:20].assign(label=run.predict(NEW[:20])))
    assert perfect.value["accuracy"] == 1 and perfect.low["accuracy"] < 0.9
    assert run.evaluate(NEW[NEW.label == 1]).loc["auroc"].isna().all()
    grouped = dglib.train(dglib.load(TABLE.assign(who=TABLE.index), group="who"), None, "linear")
    once, repeated = (
        grouped.evaluate(NEW.assign(who=NEW.index).loc[NEW.index.repeat(n)]) for n in (1, 9)
    )
    np.testing.assert_allclose(once, repeated)


def test_evaluate_takes_numbers_and_images(folder):
    data = dglib.load(TABLE.drop(columns="label"), label="level", task="regression")
    run = dglib.train(data, None, "linear")
    rmse = metrics.root_mean_squared_error(NEW.level, run.predict(NEW))
    assert run.evaluate(NEW).value["rmse"] == pytest.approx(rmse)
    run = dglib.train(folder, "d", preset="smoke")
    assert run.evaluate(folder / "d").value["accuracy"] == run.target_accuracy


@pytest.mark.parametrize("unit, options", [("domain", {}), ("patient", {"group": "patient"})])
def test_a_column_that_describes_a_site_or_a_patient_may_be_constant(unit, options):
    rng, patient = np.random.default_rng(0), np.repeat(range(40), 50)
    table = pd.DataFrame({"age": rng.uniform(30, 90, 40)[patient], "x": rng.normal(size=2000)})
    table["label"] = (table.age + 10 * rng.normal(size=2000) > 60).astype(int)
    table["domain"] = patient % 4
    table[unit] = patient
    run = dglib.train(dglib.load(table, **options), algorithm="linear")
    assert remarks(run, table[["x"]][:30].assign(age=63.0)) == []
