"""What a checkpoint keeps of a user's method, and its refusal to go on without the rest."""

import warnings
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import blobs, needs, same_weights, stopped
from torch import nn
from torch.optim import lr_scheduler

import dglib
from dglib.algorithms import ALGORITHMS, ERM

OPTIONS = {"steps": 8, "eval_every": 8, "progress": False}
SCHEDULES = {
    "cosine": lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 8),
    "one cycle": lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=9),
    "milestones": lambda optimizer: lr_scheduler.MultiStepLR(optimizer, [2, 6]),
    "numpy": lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: np.exp(-step / 3)),
}


def resumed(data, method, out, edited=None, **more):
    options = OPTIONS | {"out": out, "checkpoint_seconds": 0} | more
    stopped(lambda: dglib.train(data, "d", method, **options), 4)
    return dglib.train(data, "d", edited or method, **options)


@pytest.mark.parametrize("name", SCHEDULES)
@pytest.mark.parametrize("nested", [False, True])
def test_a_schedule_goes_on_where_it_stopped(data, tmp_path, name, nested):
    class Scheduled(ERM):
        def setup(self):
            schedule = SCHEDULES[name](self.optimizer)
            self.held = {"all": [schedule]} if nested else schedule

        def update(self, batch):
            losses = super().update(batch)
            (self.held["all"][0] if nested else self.held).step()
            return losses

    with warnings.catch_warnings(action="error"):
        run = resumed(data, Scheduled, tmp_path)
    assert same_weights(run, dglib.train(data, "d", Scheduled, **OPTIONS))


@pytest.mark.parametrize("name", ALGORITHMS)
def test_our_own_methods_have_no_state_that_is_lost(data, tmp_path, name):
    with warnings.catch_warnings(action="error"):
        run = resumed(data, name, tmp_path, **needs(name))
    unbroken = dglib.train(data, "d", name, **OPTIONS | needs(name))
    assert run.result["metrics"] == unbroken.result["metrics"]


class Counting(ERM):
    def setup(self):
        self.count, self.recent, self.mean = 0, [], torch.zeros(1)
        self.weights, self.by_name = list(self.network.parameters()), {"last": None}
        self.free = torch.ones(1, requires_grad=True)
        self.free_optimizer = torch.optim.SGD([self.free], 0.1)

    def update(self, batch):
        task = self.task_loss(self.features(batch), batch.y)
        self.count += 1
        self.recent = [*self.recent[-2:], task.item()]
        self.mean.data.lerp_(task.detach(), 0.5)
        self.later = getattr(self, "later", 0.0) + 0.1
        last, self.by_name["last"] = self.by_name["last"], task.detach()
        scale = self.count + sum(self.recent) + self.mean + self.later + (last or 0)
        self.descend(scale * self.free**2 * task, self.optimizer, self.free_optimizer)
        return {"task": task, "scale": scale}


def test_numbers_lists_and_tensors_are_kept_through_several_stops(data, tmp_path):
    saving = OPTIONS | {"out": tmp_path, "checkpoint_seconds": 0}
    stopped(lambda: dglib.train(data, "d", Counting, **saving), 2)
    run, unbroken = resumed(data, Counting, tmp_path), dglib.train(data, "d", Counting, **OPTIONS)
    assert same_weights(run, unbroken) and run.history.equals(unbroken.history)


class Odd:
    def state_dict(self):
        return {"file": object()}

    def load_state_dict(self, state):
        raise AssertionError


@pytest.mark.parametrize(
    "make, change",
    [
        (lambda: np.random.default_rng(0), lambda noise: noise.normal()),
        (lambda: SimpleNamespace(count=0), lambda box: setattr(box, "count", box.count + 1)),
        (lambda: defaultdict(list), lambda lists: lists[0].append(1)),
        (Odd, lambda odd: None),
    ],
)
def test_anything_else_that_changes_refuses_the_resume(data, tmp_path, make, change):
    class Forgetful(ERM):
        def setup(self):
            self.thing, self.constant = make(), object()

        def update(self, batch):
            change(self.thing)
            return super().update(batch)

    with pytest.raises(dglib.DglibError, match=r"could not keep Forgetful's self.thing\.\n"):
        resumed(data, Forgetful, tmp_path)


def test_a_classifier_that_a_finished_run_could_not_rebuild_is_refused(data):
    class Cosine(nn.Linear):
        pass

    class Replacing(ERM):
        def setup(self):
            self.network.classifier = Cosine(128, 3)

    with pytest.raises(dglib.DglibError, match="Override make_head"):
        dglib.train(data, "d", Replacing, **OPTIONS)


@pytest.mark.parametrize(
    "setup",
    [
        lambda self: setattr(self, "extra", nn.Linear(2, 2)),
        lambda self: setattr(self, "second", self.adam(self.network.parameters())),
        lambda self: setattr(self, "optimizer", self.adam(self.network.classifier.parameters())),
    ],
)
def test_the_checkpoint_of_a_class_that_was_edited_is_named(data, tmp_path, setup):
    mine, edited = type("Mine", (ERM,), {}), type("Mine", (ERM,), {"setup": setup})
    with pytest.raises(dglib.DglibError, match="checkpoint.pt does not fit .*\nUndo the edit"):
        resumed(data, mine, tmp_path, edited)
    assert dglib.train(data, "d", mine, out=tmp_path, **OPTIONS).result["selected_step"] == 8


def test_critics_that_were_made_on_first_use_are_resumed(tmp_path):
    data, options = blobs("abcdefghijklmn", 20), {"estimator": "critic", "test_steps": 1}
    run = resumed(data, "doml", tmp_path, **options)
    assert same_weights(run, dglib.train(data, "d", "doml", **OPTIONS, **options))
