"""A yardstick's stored network predicts as scikit-learn's own model does."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import dglib


def sample(labels):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 4)).astype(np.float32)
    value = x[:, 0] + x[:, 1] * x[:, 2] + rng.normal(size=400) / 2
    y = {"two": value > 0, "three": np.digitize(value, [-1, 1]), "numbers": 50 + 10 * value}[labels]
    task = "regression" if labels == "numbers" else "classification"
    return dglib.Domains.from_arrays(x, y, np.resize(list("abcd"), 400), task=task)


def predictions(model, x, data):
    return model.predict_proba(x) if data.classes else model.predict(x)


@pytest.mark.parametrize("labels", ["two", "three", "numbers"])
@pytest.mark.parametrize("name", ["linear", "trees"])
def test_it_is_scikit_learns_model_on_all_the_sources_rows(name, labels, tmp_path):
    data = sample(labels)
    dglib.train(data, "d", name, out=tmp_path)
    run = dglib.Run.open(tmp_path)
    tuned, featurizer = run.result["tuned"], run.network.featurizer
    if name == "linear":
        model = LogisticRegression(alpha=tuned) if data.classes else Ridge(tuned)
    else:
        kind = HistGradientBoostingClassifier if data.classes else HistGradientBoostingRegressor
        model = kind(max_iter=tuned, max_depth=6)
    scaled = FunctionTransformer(lambda x: x * featurizer.scale.numpy() + featurizer.shift.numpy())
    source = data.domain < 3
    model = make_pipeline(scaled, model).fit(data.x[source], data.y[source])
    new = data.x[~source]
    np.testing.assert_allclose(
        predictions(run, new, data), predictions(model, new, data), atol=1e-3
    )


def test_the_constant_is_the_sources_shares_or_mean():
    classes, numbers = sample("three"), sample("numbers")
    source = classes.domain < 3
    shares = dglib.train(classes, "d", "constant").predict_proba(classes.x[:1])[0]
    np.testing.assert_allclose(shares, np.bincount(classes.y[source]) / 300, atol=1e-6)
    mean = dglib.train(numbers, "d", "constant").predict(numbers.x[:1])[0]
    assert mean == pytest.approx(numbers.y[source].mean())


@pytest.mark.parametrize("name", ["constant", "linear", "trees"])
def test_the_target_changes_nothing_and_a_class_of_its_own_is_never_predicted(name):
    data, changed = sample("three"), sample("three")
    for each in data, changed:
        each.y[(each.y == 1) & (each.domain < 3)] = 0
    changed.x[changed.domain == 3], changed.y[changed.domain == 3] = 9, 1
    a, b = (dglib.train(each, "d", name).predict_proba(data.x) for each in (data, changed))
    np.testing.assert_array_equal(a, b)
    assert a[:, 1].max() < 1e-6


def test_a_sweep_shows_them_beside_its_rows(tmp_path):
    options = {"targets": ["d"], "seeds": 2, "steps": 4, "progress": False}
    study = dglib.sweep(sample("numbers"), ["erm"], out=tmp_path, yardsticks=True, **options)
    assert set(study.runs["algorithm"]) == {"erm", "constant", "linear", "trees"}
    assert "RMSE" in str(study.table())


@pytest.mark.parametrize("algorithm", ["doml", "groupdro", "metareg"])
def test_a_linear_backbone_gives_a_linear_model(algorithm):
    data = sample("numbers")
    run = dglib.train(data, "d", algorithm, backbone="linear", steps=10, progress=False)
    a, b = data.x[:50], data.x[50:100]
    halfway = (run.predict(a) + run.predict(b)) / 2
    np.testing.assert_allclose(run.predict((a + b) / 2), halfway, atol=1e-3)


def test_a_run_and_a_report_say_when_a_high_accuracy_is_only_the_common_class(tmp_path):
    x, domain = sample("two").x, sample("two").domain
    rare = dglib.Domains.from_arrays(x, np.arange(400) % 100 < 4, domain)
    for data, futile in (rare, True), (sample("two"), False):
        options = {"steps": 40, "eval_every": 40, "progress": False}
        table = dglib.sweep(data, ["erm"], out=tmp_path / str(futile), seeds=2, **options).table()
        assert ("constant prediction, which averages 96.0%: erm." in str(table)) == futile
        assert ("No better" in str(table)) == futile
        run = dglib.train(data, data.domains[0], **options)
        assert ("no better than a constant" in str(run)) == futile
