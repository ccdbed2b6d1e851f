import pytest
import torch

import dglib
from benchmarks import device_checks as checks
from dglib.algorithms import ALGORITHMS
from dglib.models import Architecture

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(scope="module")
def images():
    with checks.coloured_images() as data:
        yield data


@pytest.mark.parametrize("name", ["erm", "doml", "mldg", "sagnet"])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_gives_the_true_gradient_roughly(images, name, precision):
    assert 0 < checks.gradient_error(images, name, checks.CPU, precision=precision) < 0.2


def test_fp16_scaling_rescues_tiny_gradients_and_backs_off_from_huge_ones():
    featurizer, x = Architecture("mlp", (4,), 2).build().featurizer, torch.randn(8, 4)
    weight = featurizer.body[1].weight
    (expected,) = torch.autograd.grad(1e-8 * featurizer(x).sum(), weight)
    featurizer.tune("fp16", compiled=False)
    assert featurizer(x).dtype == torch.float32
    (found,) = torch.autograd.grad(1e-8 * featurizer(x).sum(), weight)
    assert (found - expected).norm() < 0.02 * expected.norm()  # 1e-8 alone is 0 in fp16
    (found,) = torch.autograd.grad(1e3 * featurizer(x).sum(), weight)
    assert not found.any() and featurizer.loss_scale.scale == 2**11


def test_second_order_methods_stay_in_fp32(data):
    assert dglib.train(data, "d", "mldg", steps=1, precision="bf16").result["precision"] == "fp32"


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_steps_a_real_resnet50_on_pacs(real_data, name):
    data = dglib.load("pacs").sample(10)
    found = checks.check_resnet(data, name, checks.CPU, "resnet50.a1_in1k", batch_size=2)
    assert found["precision"] == "fp32"


@needs_cuda
@pytest.mark.parametrize("name", ALGORITHMS)
def test_cuda_agrees_with_the_cpu_and_trains_in_mixed_precision(images, name):
    assert checks.check_algorithm(images, name, torch.device("cuda"))


@needs_cuda
def test_cuda_augments_and_resumes(images):
    assert checks.check_augmentation(torch.device("cuda"))
    assert checks.check_resume(images, torch.device("cuda"))
