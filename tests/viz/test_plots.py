import pytest

from dglib.viz import plots, style


@pytest.mark.parametrize(
    "names",
    [
        ["source 1", "source 2", "source 3", "their mixture", "target"],
        ["erm", "erm, longer", "doml", "doml:beta=0"],
        ["target at 20°", "target at 60°", "source validation"],
        list("abcdef"),
    ],
)
def test_no_two_entries_of_a_legend_share_a_colour(names):
    curves = plots.lines("", [0, 1], dict.fromkeys(names, (0, 1)), "", "").data
    clouds = plots.plane("", dict.fromkeys(names, ([[0, 0]], [0]))).data
    assert len({curve.line.color for curve in curves}) == len(names)
    assert len({cloud.marker.color for cloud in clouds}) == len(names)


def test_a_method_keeps_its_colour_wherever_it_stands():
    shades = style.legend(["mine", "doml", "erm"])
    assert (shades["erm"], shades["doml"]) == (style.METHODS["erm"], style.METHODS["doml"])
