"""The bookkeeping of `make gpu-check`, with the CPU and a tiny network standing in."""

import json
import signal
from functools import partial

import pytest
import torch

import dglib
from benchmarks import gpu_check
from dglib.training.trainer import Trainer

CPU = torch.device("cpu")


@pytest.fixture
def check(folder, tmp_path, monkeypatch):
    data = dglib.load(folder)
    tiny = {"steps": 3, "image_size": 8, "batch_size": 2, "inner_steps": 1, "test_steps": 1}

    def small(sweep, data, algorithms, **options):
        own = {k: v for k, v in tiny.items() if "doml" in algorithms[0] or not k.endswith("_steps")}
        return sweep(data, algorithms, **options | own)

    monkeypatch.setattr(gpu_check, "pick_device", lambda _: CPU)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 0))
    monkeypatch.setattr(dglib, "load", lambda _: data)
    monkeypatch.setattr(dglib, "sweep", partial(small, dglib.sweep))
    line = f"gpu_check --part short --part pacs --backbone convnet --out {tmp_path}"
    monkeypatch.setattr("sys.argv", line.split())
    handlers = {number: signal.getsignal(number) for number in (signal.SIGALRM, signal.SIGTERM)}
    yield gpu_check.main
    signal.alarm(0)
    for number, handler in handlers.items():
        signal.signal(number, handler)


def test_it_saves_when_time_is_up_and_goes_on_from_there(check, tmp_path, monkeypatch):
    steps, next_batch = [], Trainer.next_batch

    def counted(self):
        steps.append(self.step)
        if len(steps) == 5:
            signal.raise_signal(signal.SIGALRM)
        return next_batch(self)

    monkeypatch.setattr(Trainer, "next_batch", counted)
    with pytest.raises(SystemExit) as ended:
        check()
    assert ended.value.code == 0
    assert len(list(tmp_path.rglob("checkpoint.pt"))) == 1
    check()
    assert steps == [0, 1, 2] * (8 + 24)
    for name, seeds in ("pacs-short", 1), ("pacs", 3):
        assert set(dglib.Study.open(tmp_path / name).table().frame.n) == {seeds}


def test_a_failed_check_is_not_recorded_and_a_passed_one_is_not_repeated(tmp_path):
    def fails():
        raise AssertionError

    with pytest.raises(SystemExit, match="Failed: b"):
        gpu_check.once(tmp_path / "checks.json", {"b": fails, "a": lambda: {"x": 1}}, CPU)
    gpu_check.once(tmp_path / "checks.json", {"a": fails}, CPU)
    assert json.loads((tmp_path / "checks.json").read_text()).keys() == {
        "hardware",
        "versions",
        "a",
    }
