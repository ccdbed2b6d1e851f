from collections import Counter
from math import comb

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from dglib import DglibError
from dglib.episodes import Episodes


@given(st.integers(2, 8), st.data())
def test_episodes_match_the_count_and_keep_the_target_out(n, data):
    sizes = data.draw(st.sets(st.integers(1, n - 1), min_size=1))
    episodes, rng = Episodes(n, sizes), np.random.default_rng(n)
    listed = list(episodes)
    assert (
        len(set(listed)) == len(listed) == len(episodes) == sum(n * comb(n - 1, k) for k in sizes)
    )
    drawn = [episodes.draw(rng) for _ in range(20)]
    assert set(drawn) <= set(listed)
    for target, sources in listed + drawn:
        assert target not in sources and len(set(sources)) in sizes


def test_known_counts():
    assert [len(Episodes(5, sizes)) for sizes in ([4], [4, 3], [4, 3, 2], None)] == [5, 25, 55, 55]
    assert list(Episodes(2)) == [(0, (1,)), (1, (0,))]


def test_draws_are_uniform_over_episodes():
    episodes, rng = Episodes(4), np.random.default_rng(0)
    counts = Counter(episodes.draw(rng) for _ in range(4000))
    assert len(counts) == 16 and chisquare(list(counts.values())).pvalue > 0.01


@pytest.mark.parametrize("n, sizes", [(1, None), (3, [3]), (3, [0]), (3, [])])
def test_impossible_episodes_are_refused(n, sizes):
    with pytest.raises(DglibError, match="source"):
        Episodes(n, sizes)
