"""Absurd requests are refused at once, and large ones take no more memory than they need."""

import gzip
import json
from itertools import combinations

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import dglib
from dglib import DglibError
from dglib.discrepancy import Adversarial, ClosedForm
from dglib.storage import files


@pytest.mark.parametrize(
    "options, message",
    [
        ({"seeds": 10**12}, "seeds must be a whole number from 1 to 10,000"),
        ({"seeds": range(10**12)}, "seeds must be a whole number from 1 to 10,000"),
        ({"trials": 10**12}, "trials must be a whole number from 1 to 10,000"),
        ({"trials": 10**4, "seeds": 10**4}, "400,000,000 runs, and the limit is 1,000,000"),
        ({"trials": 2000, "ensemble": True}, "at most 1,000"),
        ({"workers": 10**6}, "workers must be a whole number from 1 to 512"),
        ({"batch_size": 10**9}, "batch_size must be at least 2 and below 65537"),
        ({"width": 10**9}, "width must be at least 1 and below 32769"),
        ({"threads": 10**9}, "threads must be at least 0 and below 1025"),
    ],
)
def test_an_absurd_sweep_is_refused_before_its_folder_is_made(data, tmp_path, options, message):
    with pytest.raises(DglibError, match=message):
        dglib.sweep(data, ["erm"], out=tmp_path / "s", **options)
    assert not (tmp_path / "s").exists()


def test_a_batch_of_too_many_pixels_is_refused(folder):
    with pytest.raises(DglibError, match="limit is 1,073,741,824. Lower batch_size"):
        dglib.train(folder, "d", preset="smoke", image_size=224, batch_size=60_000)


def test_absurd_counts_in_a_stored_folder_are_refused(data, tmp_path):
    study = dglib.sweep(data, ["erm"], targets="d", seeds=1, steps=1, out=tmp_path)
    run = study.best_run("erm", "d")
    run.result["architecture"]["members"] = 10**9
    (run.folder / "result.json").write_text(json.dumps(run.result))
    with pytest.raises(DglibError, match="result.json is damaged: members must be from 1 to 1,000"):
        dglib.Run.open(run.folder).predict(data.x)
    study.about["grids"][0]["seeds"] = 10**12
    (tmp_path / "sweep.json").write_text(json.dumps(study.about))
    with pytest.raises(DglibError, match="sweep.json is damaged: seeds must be"):
        dglib.Study.open(tmp_path)


def test_a_gzip_file_that_unpacks_to_too_much_is_refused(tmp_path):
    block = gzip.compress(b"1,a,b\n" * 2_000_000)
    (tmp_path / "t.csv.gz").write_bytes(block * (files.MOST_UNPACKED // 10**7))
    with pytest.raises(DglibError, match="unpacks to over 1,000 MB, which is the limit"):
        dglib.load(tmp_path / "t.csv.gz")


class LargestTensor(TorchDispatchMode):
    bytes = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        tensors = [each for each in tree_leaves(result) if isinstance(each, torch.Tensor)]
        self.bytes = max([self.bytes, *(each.untyped_storage().nbytes() for each in tensors)])
        return result


def test_doml_on_100_domains_and_200_classes_makes_no_tensor_per_pair():
    x = np.random.default_rng(0).normal(size=(4000, 8))
    data = dglib.Domains.from_arrays(x, np.arange(4000) % 200, np.arange(4000) // 40)
    options = {"steps": 1, "inner_steps": 1, "test_steps": 1, "progress": False}
    with pytest.raises(DglibError, match="each pair of 99 sources .* estimator=closed-form"):
        dglib.train(data, 0, "doml", **options)
    with LargestTensor() as largest:
        dglib.train(data, 0, "doml", estimator="closed-form", **options)
    assert largest.bytes <= 100 * 200 * 128 * 4  # the domains' class means


def test_many_pairs_get_the_values_and_gradients_that_each_gets_alone():
    z, y = torch.randn(12, 8, 5).double().requires_grad_(), torch.randint(3, (12, 8))
    domains = list(range(30, 18, -1))
    pairs, estimator = list(combinations(domains, 2)), ClosedForm(3)
    together = estimator(z, y, domains, pairs)
    alone = torch.cat([estimator(z, y, domains, [pair]) for pair in pairs])
    torch.testing.assert_close(together, alone)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), z) for each in (together, alone)))


def test_a_critic_is_made_and_trained_only_for_a_pair_in_use():
    critics = Adversarial(100, 128, 200, bounded=True, lr=0.01)
    z, y = torch.randn(2, 8, 128), torch.randint(200, (2, 8))
    gaps = [float(critics(z, y, [70, 90], [(70, 90)]).detach()) for _ in range(10)]
    assert len(critics.heads) == Adversarial.MADE_AT_ONCE + 1 and gaps[-1] > gaps[0] + 0.1
