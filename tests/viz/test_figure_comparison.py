"""The browser test is only as strict as its comparison of two figures."""

import json

import numpy as np
import plotly.graph_objects as go
import pytest

from tools.figure_comparison import difference

KERNEL = json.loads(go.Figure(go.Scatter(y=np.array([1, np.nan, 3])), {"title": "A"}).to_json())
LINE = {"type": "scatter", "y": [1, None, 3]}


def drawn(*traces, title="A"):
    return {"data": list(traces), "layout": {"title": {"text": title}, "xaxis": {"range": [0, 2]}}}


def test_the_same_numbers_in_another_encoding_are_no_difference():
    assert "bdata" in KERNEL["data"][0]["y"]
    assert difference([drawn(LINE)], KERNEL) is None


@pytest.mark.parametrize(
    "figures, named",
    [
        ([], "0 figures"),
        ([drawn(LINE), drawn(LINE)], "2 figures"),
        ([drawn()], "data.0."),
        ([drawn(LINE, LINE)], "data.1."),
        ([drawn(LINE | {"y": [1, None, 4]})], "data.0.y.2 is 4 in the browser"),
        ([drawn(LINE, title="B")], "layout.title.text"),
    ],
)
def test_a_blank_stale_or_doubled_figure_is_named(figures, named):
    assert named in difference(figures, KERNEL)
