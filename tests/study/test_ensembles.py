import numpy as np
import pytest
import torch

import dglib
from dglib.study.records import Key, run_folder

QUICK = {"targets": ["d"], "seeds": 1, "steps": 10, "progress": False}


def row(study, name, selection="training-domain"):
    return study.table(selection).frame.query("algorithm == @name and target == 'd'").iloc[0]


@pytest.mark.parametrize("name", ["erm", "mtl"])
def test_an_ensemble_is_a_run_with_the_mean_logits_of_its_trials(data, tmp_path, name):
    study = dglib.sweep(data, [name], trials=3, ensemble=True, out=tmp_path, **QUICK)
    members = [dglib.Run.open(run_folder(tmp_path, Key(name, ("d",), 0, t))) for t in range(3)]
    x, y = torch.from_numpy(data.x[data.rows("d")]), data.y[data.rows("d")]
    logits = torch.stack([member.network(x) for member in members]).mean(0)
    ensemble = study.best_run(f"{name} ensemble", "d")
    torch.testing.assert_close(ensemble.network(x), logits)
    found = row(study, f"{name} ensemble")
    assert found["mean"] == pytest.approx(100 * np.mean(logits.argmax(1).numpy() == y), abs=1e-3)
    assert found["missing_runs"] == 0
    assert found["passes"] == pytest.approx(study.runs.query("algorithm == @name")["passes"].sum())


def test_a_sweep_can_gain_an_ensemble_and_trials_later(data, tmp_path):
    def sweep(folder, trials, **options):
        return dglib.sweep(data, ["erm"], trials=trials, out=tmp_path / folder, **QUICK, **options)

    sweep("grown", 2)  # deletes the weights of the worse trial
    assert row(sweep("grown", 2, ensemble=True), "erm ensemble")["missing_runs"] == 0
    assert row(sweep("grown", 3), "erm ensemble")["missing_runs"] == 1
    earlier = set(tmp_path.glob("*/runs/*"))
    grown, direct = (sweep(f, 3, ensemble=True, keep_weights=False) for f in ("grown", "direct"))
    assert grown.runs.drop(columns="seconds").equals(direct.runs.drop(columns="seconds"))
    assert set(tmp_path.glob("*/runs/*")) == earlier
    assert sweep("direct", 3, ensemble=True).runs.equals(direct.runs)  # nothing is run again


def test_every_selection_rule_scores_an_ensemble(data, tmp_path):
    options = {"trials": 2, "ensemble": True, "leave_one_out": True}
    study = dglib.sweep(data, ["erm"], out=tmp_path, **QUICK, **options)
    for rule in ("leave-one-domain-out", "oracle"):
        assert row(study, "erm ensemble", rule)[["n", "missing_runs"]].tolist() == [1, 0]


def test_one_trial_makes_no_ensemble(data, tmp_path):
    with pytest.raises(dglib.DglibError, match="2 or more"):
        dglib.sweep(data, ["erm"], ensemble=True, out=tmp_path, **QUICK)
