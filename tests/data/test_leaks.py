"""Identifiers, copies and test folders give no score that a new site would not see."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import clinics, write_images

import dglib
from dglib.data.inspection import inspect
from dglib.training.plan import make_plan

pytestmark = pytest.mark.filterwarnings("ignore::dglib.errors.DataWarning")
QUICK = {"steps": 10, "eval_every": 10, "progress": False}
NOISE = clinics(slope=0)
BY_LABEL = NOISE.sort_values("label", kind="stable")
RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "table",
    [
        BY_LABEL.assign(x=range(1, 601)),
        BY_LABEL.assign(x=range(5000, 11000, 10)).sample(frac=1, random_state=0),
        BY_LABEL.assign(x=np.sort(RNG.choice(3000, 600, replace=False)).astype(float)),
        BY_LABEL.assign(x=BY_LABEL.groupby("domain").cumcount()),
        BY_LABEL.assign(x=[f"R{n:04}" for n in range(600)]),
        BY_LABEL.assign(x=[7, *range(599)]).sample(frac=1, random_state=0),
        BY_LABEL.assign(x=np.cumsum(RNG.integers(1, 200, 600))),
    ],
    ids=["plain", "shuffled", "with gaps", "in each site", "as text", "a tie", "wide gaps"],
)
def test_a_row_counter_is_left_out_and_named(table):
    found = dglib.fit(table, minutes=1e-9, progress=False).result["fit"]
    assert found["expected"] < 0.6 and not found["beats_constant"]
    assert any("'x'" in line and "left out" in line for line in found["sentences"])


@pytest.mark.parametrize(
    "values",
    [
        np.sort(RNG.choice(10**6, 600, replace=False)),
        np.tile(np.arange(1800, 2000), 3),
        NOISE.level.round().astype(int),
        RNG.choice([f"code {n}" for n in range(40)], 600),
    ],
    ids=["sorted incomes", "years", "a measurement that fixes the label", "many codes"],
)
def test_a_feature_is_not_taken_for_an_identifier(values):
    data = dglib.load(NOISE.assign(x=values, label=NOISE.level.round() > 100))
    assert "x" in data.x.kinds and data.group is None and not data.caveats


@pytest.mark.parametrize(
    "name, values",
    [("PT", np.arange(600) % 14), ("subject", np.arange(600) % 12), ("day", np.arange(600) % 200)],
)
def test_nor_is_a_feature_with_a_like_name_or_a_count_of_days(name, values):
    data = dglib.load(
        NOISE.assign(**{name: values}, label=values / 10 + NOISE.other), task="regression"
    )
    assert name in data.x.kinds and not data.caveats


def test_patients_numbered_down_a_sorted_file_are_groups():
    data = dglib.load(BY_LABEL.assign(x=np.arange(600) // 3))
    assert "x" not in data.x.kinds and len(set(data.group)) == 200


def visits(names, column="who", each=6, regression=False):
    """A patient's label is a coin toss, and the visits are spread over the sites."""
    rng = np.random.default_rng(0)
    patient = rng.permutation(np.arange(600) // each)
    labels = rng.normal(size=600) if regression else rng.integers(2, size=600)
    return NOISE.assign(**{column: np.array(names)[patient]}, label=labels[patient])


@pytest.mark.parametrize(
    "table, task",
    [
        (visits([f"P{n}" for n in range(100)], "patient"), None),
        (visits([f"{n * 7919:x}z" for n in range(100)], each=12), None),
        (visits(range(100)), None),
        (visits([f"s-{n}" for n in range(100)], regression=True), "regression"),
    ],
    ids=["named", "hashed, many visits", "numbered", "regression"],
)
def test_a_patient_at_several_sites_is_a_group_and_no_input(table, task):
    data = dglib.load(table, task=task)
    assert list(data.x.kinds) == ["level", "other"]
    assert len({*zip(data.group, table.iloc[:, -1], strict=True)}) == table.iloc[:, -1].nunique()
    run = dglib.fit(data, **QUICK)
    assert not run.result["fit"]["beats_constant"] and run.result["source_examples"] == 600
    assert any("to name patients" in line for line in run.result["fit"]["sentences"])


def test_patients_that_each_site_numbers_anew_are_not_shared():
    table = NOISE.assign(patient=np.tile(np.arange(200) // 5 + 1, 3))
    data = dglib.load(table)
    assert (
        len(set(data.group)) == 120
        and len(
            make_plan(data, "clinic 0", "linear", "smoke", 0, {"max_per_domain": 0}).fitted_rows
        )
        == 400
    )


@pytest.mark.parametrize(
    "cells",
    [
        [f"{a:.1f} / {b:.2f}" for a, b in zip(NOISE.level, NOISE.other, strict=True)],
        NOISE.domain.str.upper(),
        NOISE.domain.str[-1].map({"0": "low", "1": "bas", "2": "tief"})
        + (NOISE.other > 0).map({True: "", False: "er"}),
    ],
    ids=["misread", "the site's name", "each site's own words"],
)
def test_categories_that_no_other_site_has_are_left_out_unless_declared(cells):
    data = dglib.load(NOISE.assign(x=cells))
    assert "x" not in data.x.kinds and "would share almost none" in data.caveats[0]
    assert "x" in dglib.load(NOISE.assign(x=cells), categorical="x").x.kinds


def overlapping(columns):
    """Each of three exports has 100 of the same 150 rows of noise."""
    rows = pd.DataFrame(RNG.normal(size=(150, columns)).round(2)).add_prefix("x")
    rows["label"] = RNG.integers(2, size=150)
    return pd.concat(rows.sample(100, random_state=n).assign(domain=n) for n in range(3))


@pytest.mark.parametrize("columns, as_arrays", [(20, False), (2, False), (80, True)])
def test_a_copy_of_a_targets_row_is_left_out_of_the_sources_and_counted(columns, as_arrays):
    table = overlapping(columns)
    data = dglib.load(table.assign(beds=100.5 * table.domain))  # which differs between copies
    if as_arrays:
        data = dglib.Domains.from_arrays(table.filter(like="x"), table.label, table.domain)
    trained = table.index[make_plan(data, 0, "linear", "laptop", 0, {}).fitted_rows]
    assert sorted(trained) == sorted({*table.index} - {*table.index[:100]})
    run = dglib.train(data, 0, progress=False)
    assert run.target_accuracy < 0.65 and f"{200 - len(trained)} copies left out" in str(run)
    assert dglib.fit(data, **QUICK).result["fit"]["expected"] < 0.65


def test_one_copied_row_and_one_copied_picture_are_found(folder):
    table = NOISE.assign(more=RNG.normal(size=600))
    data = dglib.load(pd.concat([table, table[:1].assign(domain="clinic 2")]))
    assert np.flatnonzero(data.copies >= 0).tolist() == [0, 600]
    shutil.copy(folder / "a/cat/0.png", folder / "b/cat/copy.png")
    assert dglib.train(folder, "a", preset="smoke").result["copies_left_out"] == 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["rounded", "correlated", "sparse"])
def test_rows_that_are_equal_by_chance_are_left_alone(kind, seed):
    rng, table = np.random.default_rng(seed), clinics(seed=seed)
    columns = {
        "rounded": np.column_stack([table.level.round(), table.other > 0]),
        "correlated": table.level.round().to_numpy()[:, None] * np.arange(1, 13) + 0.5,
        "sparse": (rng.random((600, 25)) < 0.05) * 1.0,
    }[kind]
    data = dglib.load(pd.DataFrame(columns).join(table[["label", "domain"]]))
    assert (data.copies < 0).all() and inspect(data).warnings == []


@pytest.mark.parametrize(
    "sites, classes",
    [
        ("abc", ["train/cat", "train/dog", "test/cat", "test/dog"]),
        ("abc", [f"{part}/{c}" for part in ("Training", "val", "Testing") for c in ("cat", "dog")]),
        (["train/a", "train/b", "train/c", "test/a", "test/d"], ["cat", "dog"]),
    ],
)
@pytest.mark.parametrize("algorithm", ["linear", "erm"])
def test_a_test_folder_is_neither_trained_nor_validated_on(sites, classes, algorithm, tmp_path):
    data = dglib.load(write_images(tmp_path, sites, classes))
    in_test = np.array(["test" in name.lower() for name in data.x.names])
    sources, targets = make_plan(
        data, "b", algorithm, "laptop", 0, {"backbone": "mlp", "freeze": False}
    ).splits()
    used = np.concatenate([rows for split in sources.values() for rows in split])
    assert sorted(used) == np.flatnonzero(~in_test & (data.domain != 1)).tolist()
    assert sum(map(len, targets["b"])) == len(data.rows("b"))
    run = dglib.fit(data, preset="smoke", minutes=1e-9, progress=False)
    assert run.result["source_examples"] == (~in_test).sum()


def test_rows_that_a_table_calls_test_are_not_trained_on():
    data = dglib.load(NOISE.assign(split=np.resize(["Train", "train", "test"], 600)))
    assert "split" not in data.x.kinds
    assert dglib.train(data, None, "linear").result["source_examples"] == 400


@pytest.mark.parametrize("form", ["{}/images/{}", "{}/train/{}", "data/{}/raw/png/{}"])
def test_a_list_takes_its_domains_from_the_level_that_differs(form, tmp_path):
    for site in "abc":
        places = [form.format(site, label) for label in ("cat", "dog")]
        write_images(tmp_path, ["."], places, n=1)
        (tmp_path / f"{site}.txt").write_text(
            "".join(f"{p}/0.png {n}\n" for n, p in enumerate(places))
        )
    data = dglib.load(tmp_path)
    assert data.domains == ["a", "b", "c"] and data.classes == ["cat", "dog"]
