"""Kills, signals, a full disk and damaged checkpoints, with real processes."""

import multiprocessing
import os
import resource
import signal
from unittest import mock

import pytest
import torch
from helpers import same_weights

import dglib
from dglib.algorithms import ALGORITHMS
from dglib.training import checkpoints
from dglib.training.trainer import Trainer

PRETRAINABLE = {"backbone": "test_resnet", "pretrained": False}
OPTIONS = {"preset": "smoke", "steps": 8, "image_size": 8, "dropout": 0.3, "threads": 1}
OPTIONS |= {"progress": False}
PROCESSES = multiprocessing.get_context("forkserver")  # torch is then imported only once
PROCESSES.set_forkserver_preload(["dglib.training.train", "torch._dynamo", "pytest"])


def train_until(step, stop, cache, folder, name, options):
    """Send this process the signal `stop` as it starts a step, or else fill its disk there."""
    os.environ["DGLIB_CACHE"] = cache
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    next_batch = Trainer.next_batch

    def interrupted(self):
        if self.step == step and stop:
            os.kill(os.getpid(), stop)
        elif self.step == step:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        return next_batch(self)

    with mock.patch.object(Trainer, "next_batch", interrupted):
        try:
            dglib.train(folder, "d", name, **options)
        except dglib.DglibError as error:
            os._exit(7 if "Cannot write a checkpoint" in str(error) else 1)


def interrupt(folder, name, step, stop, options):
    options = OPTIONS | {"out": folder.parent / "run", "checkpoint_seconds": 0} | options
    arguments = step, stop, os.environ["DGLIB_CACHE"], folder, name, options
    process = PROCESSES.Process(target=train_until, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def assert_resumes(folder, name, steps_left, options):
    with mock.patch.object(
        Trainer, "next_batch", autospec=True, side_effect=Trainer.next_batch
    ) as step:
        resumed = dglib.train(folder, "d", name, out=folder.parent / "run", **OPTIONS | options)
    unbroken = dglib.train(folder, "d", name, **OPTIONS | options)
    assert step.call_count == steps_left
    # The history's losses cover the steps after the selected one too.
    assert same_weights(resumed, unbroken) and resumed.history.equals(unbroken.history)
    assert not list(resumed.folder.glob("*.pt"))


@pytest.mark.parametrize(
    "name, step, options",
    [(name, 2, PRETRAINABLE if name == "miro" else {}) for name in ALGORITHMS]
    + [
        ("erm", 7, {}),
        ("metareg", -2, {}),
        ("metareg", 0, {}),
        ("doml", 4, {"estimator": "ce-gap"}),
    ]
    + [("metareg", -1, {"regularize": "network"})],
)
def test_a_killed_run_ends_with_the_same_weights(folder, name, step, options):
    assert interrupt(folder, name, step, signal.SIGKILL, options) == -signal.SIGKILL
    assert_resumes(folder, name, 8 - step, options)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first(folder, stop):
    assert interrupt(folder, "erm", 4, stop, {"checkpoint_seconds": 1e6}) in (1, -signal.SIGTERM)
    with pytest.raises(dglib.DglibError, match="lr is 0.001 there and 0.5 here"):
        dglib.train(folder, "d", out=folder.parent / "run", lr=0.5, **OPTIONS)
    assert_resumes(folder, "erm", 3, {})


@pytest.mark.parametrize("step, done", [(-3, 2), (2, 7)])
def test_stopping_and_resuming_count_a_preparations_steps_too(data, tmp_path, capsys, step, done):
    class Stopping(ALGORITHMS["metareg"]):  # 4 steps of preparation, and then 8
        def descend(self, *arguments):
            if self.step == step:
                signal.raise_signal(signal.SIGINT)
            super().descend(*arguments)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            dglib.train(data, "d", Stopping, out=tmp_path, steps=8)
    finally:
        signal.signal(signal.SIGINT, before)
    dglib.train(data, "d", Stopping, out=tmp_path, steps=8)
    said = capsys.readouterr().err
    assert f"after step {done}. The same command" in said
    assert f"Resuming {tmp_path} after step {done}." in said


def test_a_full_disk_loses_only_the_last_interval(folder):
    assert interrupt(folder, "erm", 5, None, {}) == 7
    assert_resumes(folder, "erm", 3, {})


@pytest.mark.parametrize("kept", [0, 0.001, 0.5])
def test_a_half_written_checkpoint_loses_only_the_last_interval(folder, kept):
    interrupt(folder, "erm", 5, signal.SIGKILL, {})
    newest = folder.parent / "run" / checkpoints.NEWEST
    os.truncate(newest, int(kept * newest.stat().st_size))
    assert_resumes(folder, "erm", 4, {})


def test_a_users_own_optimisers_are_checkpointed(data, tmp_path):
    class Mine(dglib.Algorithm):
        stop = True

        def setup(self):
            self.mine = [torch.optim.SGD(self.network.parameters(), 0.1, momentum=0.9)]

        def update(self, batch):
            if self.step == 3 and Mine.stop:
                raise KeyboardInterrupt
            self.descend(task := self.task_loss(self.features(batch), batch.y), *self.mine)
            return {"task": task}

    options = {"steps": 6, "eval_every": 6, "checkpoint_seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        dglib.train(data, "d", Mine, out=tmp_path, **options)
    Mine.stop = False
    resumed = dglib.train(data, "d", Mine, out=tmp_path, **options)
    assert same_weights(resumed, dglib.train(data, "d", Mine, **options))


def test_damage_inside_a_checkpoints_tensors_is_noticed(folder):
    interrupt(folder, "erm", 5, signal.SIGKILL, {})
    with (folder.parent / "run" / checkpoints.NEWEST).open("r+b") as file:
        file.seek(400_000)
        file.write(bytes(4000))
    assert_resumes(folder, "erm", 4, {})


def test_a_run_keeps_its_precision_on_a_device_that_would_pick_another(folder):
    interrupt(folder, "erm", 5, signal.SIGKILL, {})
    with mock.patch("dglib.training.devices.pick_precision", return_value="fp16"):
        run = dglib.train(folder, "d", out=folder.parent / "run", **OPTIONS)
    assert run.result["precision"] == "fp32"
