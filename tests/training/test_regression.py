import numpy as np
import pandas as pd
import pytest
from helpers import needs

import dglib
from dglib.algorithms import ALGORITHMS

NEED_CLASSES = {"cdann", "rsc", "sagnet", "sd", "selfreg"}


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 3)), columns=list("abc"))
    label = 5000 + 100 * frame.a + 10 * rng.normal(size=400)
    return frame.assign(label=label, domain=np.resize(list("wxyz"), 400))


@pytest.mark.parametrize("name", ALGORITHMS)
def test_each_method_learns_a_number_in_its_own_unit_or_refuses_by_name(table, name):
    data = dglib.load(table, task="regression")
    if name in NEED_CLASSES:
        with pytest.raises(dglib.DglibError, match=f"(?i){name}.*regression"):
            dglib.train(data, "z", name)
        return
    if needs(name):
        with pytest.raises(dglib.DglibError, match=f"{name} needs a trained backbone's feature"):
            dglib.train(data, "z", name)
        return
    run = dglib.train(data, "z", name, steps=80, width=32, lr=0.01, progress=False)
    target = table[table.domain == "z"]
    rmse = np.sqrt(np.mean((run.predict(target) - target.label) ** 2))
    assert run.result["metrics"]["target"]["rmse"] == pytest.approx(rmse, rel=1e-4)
    assert rmse < 50  # a constant has 100, and the noise alone 10


def test_the_command_writes_values_and_refuses_probabilities(table, dglib_command):
    table.to_csv("t.csv", index=False)
    assert "--task regression" in dglib_command("train t.csv --out run")[0]
    assert dglib_command("train t.csv --task regression --algorithm linear --out run")[0] == 0
    assert dglib_command("predict run t.csv --out p.csv")[0] == 0
    assert (pd.read_csv("p.csv").prediction - table.label).abs().max() < 50
    assert "no probabilities" in dglib_command("predict run t.csv --probabilities --out p.csv")[0]


@pytest.mark.parametrize("bad", [np.inf, "high", None])
def test_a_label_that_is_no_number_is_named(table, bad):
    table["label"] = table.label.astype(object)
    table.loc[7, "label"] = bad
    with pytest.raises(dglib.DglibError, match="label"):
        dglib.load(table, task="regression")
