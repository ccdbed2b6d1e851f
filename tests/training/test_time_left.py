"""The time that a run says it has left, where its steps are not all alike."""

import re
import sys
from types import SimpleNamespace

import pytest

import dglib
from dglib.storage import progress

STAGES = {10: "the warm-up"}


def lines_of(seconds_by_step, done, capsys, monkeypatch):
    now = 0
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr(progress, "LONGEST_SILENCE", 0)
    with progress.Progress("run", "step", len(seconds_by_step), done, stages=STAGES) as shown:
        for seconds in seconds_by_step[done:]:
            now += seconds
            shown.advance()
    return capsys.readouterr().err.splitlines()


@pytest.mark.parametrize("done", [0, 4, 10, 11])
def test_quick_first_steps_do_not_shorten_the_rest(done, capsys, monkeypatch):
    lines = lines_of([10] * 10 + [60] * 20, done, capsys, monkeypatch)
    assert "run: step 12 of 30, 18:00 left" in lines
    assert lines[-1] == "run: step 30 of 30, 00:00 left"
    assert ("run: step 7 of 30, 00:30 left of the warm-up" in lines) == (done < 7)


def test_a_bar_ends_with_its_stage_and_the_next_goes_on_from_there(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with progress.Progress("run", "step", 30, stages=STAGES) as shown:
        shown.advance(10)
    drawn = capsys.readouterr().err
    assert re.search(r"run, the warm-up: .* 0/10 .*\rrun: .* 10/30 ", drawn)


@pytest.mark.parametrize("head_only", [0, 0.5])
def test_a_run_names_its_preparation_and_its_heads_steps(data, capsys, monkeypatch, head_only):
    ticks = iter(range(0, 10**6, 1000))
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(ticks)))
    dglib.train(data, None, "metareg", preset="smoke", steps=6, head_only=head_only)
    *lines, last = re.findall(r"step (\d+) of (\d+), .* left(.*)", capsys.readouterr().err)
    preparation, head = int(last[1]) - 6, int(6 * head_only)
    expected = [" of the preparation"] * preparation + [" of the head's own steps"] * head
    assert preparation > 0
    assert [stage for *_, stage in [*lines, last]] == expected + [""] * (6 - head)
