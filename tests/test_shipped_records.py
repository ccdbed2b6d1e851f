"""Today's code still gives the records in results/."""

from pathlib import Path

from tools.rerun_records import largest_gap, records, rerun

FOLDER = Path(__file__).parents[1] / "results/laptop/rotated-mnist"
# Processors round differently, and training spreads that. Another seed is further off than this.
TOLERANCE = 0.01


def test_a_shipped_run_comes_out_the_same(real_data):
    erm = (run for run in records(FOLDER) if run["algorithm"] == "erm" and run["trial"] == 0)
    first, other_seed, *_ = (run for run in erm if run["held_out"] == ["75"])
    assert largest_gap(first, rerun(FOLDER, first)) < TOLERANCE < largest_gap(first, other_seed)
