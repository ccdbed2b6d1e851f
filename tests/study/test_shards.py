"""Several processes that share one sweep's folder, and sweeps over single sources."""

import json
import random
import subprocess
import sys

import pytest
from helpers import run_command, wait_for

import dglib
from dglib.study import records

PROGRAM = """
import pathlib, sys, time
import numpy as np
import dglib

out, shard = pathlib.Path(sys.argv[1]), sys.argv[2] or None

def wait_to_be_killed(run, row):
    if len(sys.argv) > 3 and "trial 2" in run and row["step"] == 4:
        (out.parent / "waiting").touch()
        time.sleep(600)

x = np.random.default_rng(0).normal(size=(160, 3))
data = dglib.Domains.from_arrays(x, x[:, 0] + x[:, 1] ** 2 > 1, np.arange(160) % 4)
grid = {"targets": [0, 1], "trials": 3, "seeds": 1, "steps": 6, "eval_every": 2}
dglib.sweep(
    data, ["erm", "coral"], out=out, shard=shard, checkpoint_seconds=0, callback=wait_to_be_killed,
    **grid,
)
"""


def start(*arguments):
    return subprocess.Popen([sys.executable, "-c", PROGRAM, *arguments])


def contents(folder):
    lines = [json.loads(line) for line in (folder / records.RECORDS).read_text().splitlines()]
    kept = sorted(path.name for path in folder.glob("runs/*"))
    return [line | {"seconds": 0} for line in lines], kept, (folder / records.SWEEP).read_text()


def test_three_shards_one_of_them_killed_give_what_one_process_gives(tmp_path):
    shared = tmp_path / "shared"
    doomed = start(shared, "2/3", "doomed")
    others = [start(shared, "1/3"), start(shared, "3/3"), start(tmp_path / "alone", "")]
    try:
        wait_for((tmp_path / "waiting").exists)
        report = run_command("report", shared)
        assert report.returncode == 0 and "missing" in report.stdout and doomed.poll() is None
    finally:
        doomed.kill()
    assert [process.wait(240) for process in others] == [0, 0, 0]
    with (shared / records.RECORDS).open("ab") as file:  # as a kill within a write leaves it
        file.write(b'{"algorithm":"er')
    assert list(shared.glob("runs/*/checkpoint.pt"))
    assert start(shared, "2/3").wait(240) == 0
    assert contents(shared) == contents(tmp_path / "alone")
    assert len(contents(shared)[0]) == 12 and len(contents(shared)[1]) == 4


def test_the_last_shard_builds_the_ensembles_and_a_shard_may_have_nothing_to_do(data, tmp_path):
    grid = {"targets": ["d"], "trials": 3, "seeds": 1, "ensemble": True, "preset": "smoke"}
    alone = dglib.sweep(data, ["erm"], out=tmp_path / "alone", **grid)
    idle = dglib.sweep(data, ["erm"], out=tmp_path / "shared", shard="4/4", **grid)
    assert not idle.records and "3 missing" in idle.table().render()
    for number in 3, 1, 2:
        shared = dglib.sweep(data, ["erm"], out=tmp_path / "shared", shard=(number, 4), **grid)
    assert len(alone.records) == 4 and contents(shared.folder) == contents(alone.folder)


@pytest.mark.parametrize("seed", range(10))
def test_a_follower_agrees_with_a_fresh_reading_whatever_other_shards_do(tmp_path, seed):
    rng, path = random.Random(seed), tmp_path / records.RECORDS
    follower, expected = records.Follower(tmp_path), {}

    def a_record():
        return records.Record("erm", ["a"], rng.randrange(4), 0, seconds=rng.randrange(1, 9))

    for _ in range(30):
        for record in (a_record() for _ in range(rng.randrange(3))):
            records.append(tmp_path, record)
            expected[record.key] = record
        event, last = rng.choice(["none", "rewrite", "torn", "no newline"]), a_record()
        if event == "rewrite":
            expected = {key: record for key, record in expected.items() if rng.random() < 0.7}
            records.rewrite(tmp_path, expected.values())
        elif event != "none":
            with path.open("ab") as file:
                file.write(last.line()[: 20 if event == "torn" else -1])
            if event == "no newline":
                expected[last.key] = last
        assert follower.catch_up() == expected == records.read(tmp_path)


def test_a_follower_numbers_a_damaged_line_from_the_top_of_the_file(tmp_path):
    follower = records.Follower(tmp_path)
    for seed in range(2):
        records.append(tmp_path, records.Record("erm", ["a"], seed, 0))
    follower.catch_up()
    with (tmp_path / records.RECORDS).open("ab") as file:
        file.write(b"{oops\n")
    with pytest.raises(dglib.DglibError, match="line 3, is damaged"):
        follower.catch_up()


def test_a_shard_does_not_parse_and_write_every_record_after_each_run(data, tmp_path, monkeypatch):
    calls, parse, rewrite = [], records._record, records.rewrite
    monkeypatch.setattr(records, "_record", lambda *a: calls.append("parse") or parse(*a))
    monkeypatch.setattr(records, "rewrite", lambda *a: calls.append("rewrite") or rewrite(*a))
    study = dglib.sweep(data, ["erm"], out=tmp_path, seeds=4, preset="smoke", shard="1/1")
    assert len(study.records) == 16
    # As each is added, at the end, and for the study.
    assert calls.count("parse") <= 3 * 16 and calls.count("rewrite") <= 3


def test_each_shard_gets_its_share_of_each_algorithm(data, tmp_path):
    grid = {"seeds": 1, "preset": "smoke", "shard": " 1 / 2 "}
    assert dglib.sweep(data, ["erm", "doml"], out=tmp_path, dry_run=True, **grid).runs == 4
    study = dglib.sweep(data, ["erm", "doml"], out=tmp_path, **grid)
    assert sorted(study.runs["algorithm"]) == ["doml", "doml", "erm", "erm"]


def test_one_shards_stop_leaves_the_others_running(data, tmp_path):
    def stop_the_other(*_):
        (tmp_path / ".stop-2-of-2").touch()

    options = {"seeds": 1, "preset": "smoke", "shard": "1/2", "callback": stop_the_other}
    assert len(dglib.sweep(data, ["erm"], out=tmp_path, **options).records) == 2


@pytest.mark.parametrize("shard", ["0/3", "4/3", "3", "1/0", "a/b", "-1/2", "1/2/3", "", (1.5, 2)])
def test_a_wrong_shard_is_refused(data, tmp_path, shard):
    with pytest.raises(dglib.DglibError, match="I from 1 to N"):
        dglib.sweep(data, ["erm"], out=tmp_path / "out", shard=shard)
    assert not (tmp_path / "out").exists()


def test_each_source_is_trained_on_alone_and_scored_on_every_other_domain(data, tmp_path):
    options = {"out": tmp_path, "seeds": 1, "steps": 20}
    dglib.sweep(data, ["erm"], sources="C", **options)
    study = dglib.sweep(data, ["erm"], sources=["c", "a"], **options)
    frame = study.table().frame.set_index("target")["mean"]
    assert list(frame.index[:-1]) == ["a → b", "a → c", "a → d", "c → a", "c → b", "c → d"]
    assert frame.iloc[-1] == pytest.approx(frame.iloc[:-1].mean())
    for source in "ac":
        others = [name for name in "abcd" if name != source]
        alone = dglib.train(data, others, steps=20)
        assert study.best_run("erm", source).result["sources"] == [source]
        for name in others:
            right = alone.predict(data.x[data.rows(name)]) == data.y[data.rows(name)]
            assert frame[f"{source} → {name}"] == pytest.approx(100 * right.mean(), abs=1e-3)
    assert r"A $\rightarrow$ B" in study.table().render("latex")


def test_single_sources_refuse_what_cannot_work(data, tmp_path):
    options = {"out": tmp_path, "seeds": 1, "preset": "smoke"}
    for algorithm, asked, message in [
        ("erm", {"sources": ["a"], "targets": ["b"]}, "not both"),
        ("erm", {"sources": ["z"]}, "Unknown domain 'z'"),
        ("erm", {"sources": []}, "needs a domain"),
        ("coral", {"sources": ["a"]}, "needs at least 2 source"),
    ]:
        with pytest.raises(dglib.DglibError, match=message):
            dglib.sweep(data, [algorithm], **asked, **options)
    dglib.sweep(data, ["erm"], targets=["a"], **options)
    with pytest.raises(dglib.DglibError, match="both a sweep over targets and one over single"):
        dglib.sweep(data, ["erm"], sources=["a"], **options)


def test_the_command_takes_both(dglib_command):
    line = "sweep rotated-mnist-5k --algorithms erm --preset smoke --seeds 1 --out s --sources 0,75"
    code, printed = dglib_command(f"{line} --shard 1/2")
    assert not code and "0 → 15" in printed and "missing" in printed
    assert "missing" not in dglib_command(f"{line} --shard 2/2")[1]


def test_shards_add_an_ensemble_to_a_finished_sweep_and_keep_no_weights_if_asked(data, tmp_path):
    grid = {"targets": ["d"], "trials": 4, "seeds": 1, "preset": "smoke", "keep_weights": False}
    dglib.sweep(data, ["erm"], out=tmp_path, **grid)
    for shard in "1/2", "2/2":
        study = dglib.sweep(data, ["erm"], out=tmp_path, ensemble=True, shard=shard, **grid)
    assert "erm ensemble" in set(study.runs["algorithm"]) and not list(tmp_path.glob("runs/*"))
