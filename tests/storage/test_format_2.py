"""What the second release stored. See format_2/cases.py."""

import json
import shutil

import numpy as np
import pytest
import torch
from format_1.cases import generated
from format_2.cases import CHECKPOINTS, FITS, HERE, SMALL, SWEEP, misread

import dglib

pytestmark = pytest.mark.filterwarnings("ignore::dglib.errors.DataWarning")
EXPECTED = json.loads((HERE / "expected.json").read_text())
ARRAYS = generated("arrays", None)


@pytest.fixture
def copy(tmp_path):
    return lambda name: shutil.copytree(HERE / name, tmp_path / name)


def assert_as_released(name, run, X):
    np.testing.assert_allclose(run.predict_proba(X), EXPECTED[name]["probabilities"], atol=2e-5)
    assert run.predict(X).tolist() == EXPECTED[name]["labels"]


@pytest.mark.parametrize("name", ["run", "fit"])
def test_a_table_is_predicted_with_the_readings_that_were_trained_on(name, tmp_path):
    misread()[:30].to_csv(tmp_path / "new.csv", index=False)
    for table in misread()[:30], tmp_path / "new.csv":
        assert_as_released(name, dglib.Run.open(HERE / name), table)


def test_an_export_takes_what_its_run_prepares():
    inputs = dglib.Run.open(HERE / "run")._preprocessor.transform(misread()[:30])
    found = torch.export.load(HERE / "export/model.pt2").module()(torch.from_numpy(inputs))
    np.testing.assert_allclose(found, EXPECTED["run"]["probabilities"], atol=2e-5)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_doml_resumes_with_its_estimator_and_optimizers(name, copy):
    options = SMALL | CHECKPOINTS[name] | {"out": copy(name)}
    for _ in range(2):  # the second call finds it finished
        assert_as_released(name, dglib.train(ARRAYS, "d", **options), ARRAYS.x[:6])


def test_a_sweep_extends_with_its_estimator_and_says_which_each_row_has(copy):
    options = SMALL | SWEEP | {"trials": 3, "out": copy("sweep")}
    study = dglib.sweep(ARRAYS, **options)
    found = json.loads(study.runs[["algorithm", "drawn", "val", "test"]].to_json())
    assert found == EXPECTED["extended"]
    assert "doml with the closed-form variant" in study.table().caption
    caption = dglib.sweep(ARRAYS, **options | {"algorithms": ["doml:beta=2"]}).table().caption
    assert "doml with the closed-form variant; doml:beta=2 with the paper's estimator" in caption


def test_a_new_folder_of_the_closed_form_is_not_taken_for_the_default(tmp_path):
    dglib.train(ARRAYS, "d", "doml", estimator="closed-form", out=tmp_path, **SMALL)
    with pytest.raises(dglib.DglibError, match="'closed-form' there and 'ce-gap' here"):
        dglib.train(ARRAYS, "d", "doml", out=tmp_path, **SMALL)


def test_a_fit_is_returned_by_its_call(copy):
    run = dglib.fit(ARRAYS, out=copy("fit-weighted"), **SMALL, **FITS["fit-weighted"])
    assert_as_released("fit-weighted", run, ARRAYS.x[:30])


def test_a_fit_that_lacked_time_or_was_stopped_goes_on(copy):
    options = SMALL | FITS["fit-weighted"] | {"out": copy("fit-weighted")}
    (options["out"] / "result.json").rename(options["out"] / "unfinished")
    assert list(dglib.fit(ARRAYS, **options).result["fit"]["scores"]) == ["constant", "linear"]
    assert not (options["out"] / "unfinished").exists()
    options["out"] = shutil.copytree(HERE / "fit-weighted", options["out"] / "again")
    assert len(dglib.fit(ARRAYS, **options | {"minutes": 9}).result["fit"]["scores"]) == 8
