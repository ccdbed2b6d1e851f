"""Groups, strata and class weights."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dglib
from dglib.training.plan import make_plan


@given(st.integers(0, 10**6), st.booleans())
def test_no_group_is_on_two_sides_of_any_split(seed, stratify):
    rng = np.random.default_rng(seed)
    domain = np.repeat(range(3), 200)
    group = 40 * domain + rng.integers(50, size=600)  # some are seen at two sites
    x, y = rng.normal(size=(600, 2)), rng.integers(2, size=600)
    data = dglib.Domains.from_arrays(x, y, domain, group=group)
    sources, targets = make_plan(data, "2", "erm", "laptop", seed, {"stratify": stratify}).splits()
    parts = [*zip(*sources.values(), strict=True), targets["2"]]
    trained, validated, hidden = (set(group[np.concatenate(rows)]) for rows in parts)
    assert trained and validated and hidden == set(group[domain == 2])
    assert not trained & validated and not (trained | validated) & hidden


@given(st.integers(0, 10**6), st.integers(5, 60))
def test_a_stratified_split_gives_each_class_its_share(seed, rare):
    y = np.random.default_rng(seed).permutation(np.arange(200) < rare)
    data = dglib.Domains.from_arrays(np.zeros((200, 1)), y, np.zeros(200, int))
    trained, validated = data.split("0", seed, stratified=True)
    assert sorted([*trained, *validated]) == list(range(200))
    assert abs(y[validated].sum() - rare / 5) < 1


@pytest.mark.parametrize("algorithm", ["erm", "linear"])
def test_class_weights_move_a_rare_class_to_even_odds(algorithm):
    y = np.resize(np.arange(10) == 0, 1000)
    x = np.random.default_rng(0).normal(size=(1000, 1))
    data = dglib.Domains.from_arrays(x, y, np.repeat(list("ab"), 500))
    options = {"steps": 150, "eval_every": 150, "stratify": True, "progress": False}
    for weights, share in ("none", 0.1), ("balanced", 0.5):
        run = dglib.train(data, None, algorithm, class_weights=weights, **options)
        assert run.predict_proba(x)[:, 1].mean() == pytest.approx(share, abs=0.06)
