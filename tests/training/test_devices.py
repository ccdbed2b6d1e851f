from functools import cache, partial
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import dglib
from benchmarks import device_checks as checks
from benchmarks.harness import trainer_for
from dglib.algorithms import ALGORITHMS, ERM
from dglib.models import Architecture
from dglib.models import featurizer as featurizers
from dglib.models.featurizer import image_layout
from dglib.training import devices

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
    featurizer.set_precision("fp16", compiled=False)
    assert featurizer(x).dtype == torch.float32
    (found,) = torch.autograd.grad(1e-8 * featurizer(x).sum(), weight)
    assert (found - expected).norm() < 0.02 * expected.norm()  # 1e-8 alone is 0 in fp16
    (found,) = torch.autograd.grad(1e3 * featurizer(x).sum(), weight)
    assert not found.any() and featurizer.loss_scale.scale == 2**11


def test_second_order_methods_stay_in_fp32(data):
    options = {"steps": 1, "precision": "bf16", "second_order": True}
    assert dglib.train(data, "d", "mldg", **options).result["precision"] == "fp32"


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_steps_a_real_resnet50_on_pacs(real_data, name):
    data = dglib.load("pacs").sample(10)
    side = 224 if name == "erm" else 96  # the paper's size for all would take five minutes
    found = checks.check_resnet(data, name, checks.CPU, "resnet50.a1_in1k", 2, image_size=side)
    assert found["precision"] == ("bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32")


@needs_cuda
@pytest.mark.parametrize("name", ALGORITHMS)
def test_cuda_agrees_with_the_cpu_and_trains_in_mixed_precision(images, name):
    assert checks.check_algorithm(images, name, torch.device("cuda"))


@needs_cuda
def test_cuda_augments_and_resumes(images):
    assert checks.check_augmentation(torch.device("cuda"))
    assert checks.check_resume(images, torch.device("cuda"))


class OneDevice(TorchDispatchMode):
    """Some of torch's meta kernels accept a tensor of another device, which a GPU's refuse."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        kinds = {each.device.type for each in tensors if each.ndim}
        assert len(kinds) < 2 or operation is torch.ops.aten.copy_.default, operation
        return operation(*args, **kwargs or {})


def step_on_meta(images, algorithm, **options):
    """A tensor there has no values, so reading one on the host raises."""
    options |= {"backbone": "resnet50.a1_in1k", "pretrained": False, "batch_size": 2, "steps": 2}
    fused = "torch.optim.optimizer._get_fused_kernels_supported_devices"
    with (
        mock.patch("torch.nn.init.kaiming_uniform_"),  # drawing the weights takes most of the time
        mock.patch("torch.nn.init.kaiming_normal_"),
        mock.patch.object(devices, "seeded"),  # that device has no generator
        # As on a GPU, the move must keep the parameters that the optimisers hold.
        mock.patch("torch.__future__._swap_module_params_on_conversion", True),
    ):
        trainer = trainer_for(images, algorithm, torch.device("meta"), image_size=32, **options)
    with (
        mock.patch(fused, return_value=["meta"]),
        mock.patch.object(trainer, "read_losses"),
        OneDevice(),
    ):
        while trainer.step < 1:
            trainer.advance()
        trainer.algorithm.predictor(trainer.source_batches("predictor"))
    return next(trainer.algorithm.network.parameters()).grad


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_steps_a_resnet50_without_reading_from_its_device(images, name):
    options = {"inner_steps": 1, "test_steps": 1} if name == "doml" else {}
    gradient = step_on_meta(images, name, **options)
    assert gradient.is_meta and gradient.shape == (64, 3, 7, 7)


@pytest.mark.parametrize(
    "fault, message",
    [(lambda z: z * z.sum().item(), "meta tensor"), (lambda z: z @ torch.eye(2048), "aten.mm")],
)
def test_that_check_catches_a_host_read_and_a_stray_device(images, fault, message):
    class Faulty(ERM):
        def features(self, batch):
            return fault(super().features(batch))

    with pytest.raises((RuntimeError, AssertionError), match=message):
        step_on_meta(images, Faulty)


def test_auto_takes_the_cpu_if_the_gpu_cannot_compute(monkeypatch, capsys):
    def no_kernels(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nand more")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernels)
    monkeypatch.setattr(devices, "_best_device", devices._best_device.__wrapped__)
    assert devices.pick_device("auto") == checks.CPU
    assert "no kernel image is available\nUsing the CPU" in capsys.readouterr().err
    with pytest.raises(dglib.DglibError, match="no kernel image"):
        devices.pick_device("cuda")


@pytest.mark.parametrize(
    "name, key", [("mldg", {"second_order": True}), ("metareg", {"regularize": "network"})]
)
def test_second_order_methods_differentiate_twice_through_attention(images, name, key):
    options = {"backbone": "test_vit", "pretrained": False, "image_size": 32, "batch_size": 2}
    run = dglib.train(images, "domain0", name, preset="paper", steps=2, **options, **key)
    assert run.history["loss/meta"].notna().all()


def test_channels_last_is_not_used_on_mps():
    assert image_layout(torch.device("mps")) == torch.contiguous_format
    assert image_layout(checks.CPU) == image_layout(torch.device("cuda")) == torch.channels_last


def test_compiling_serves_any_number_of_batch_sizes(monkeypatch):
    graphs, calls = [], []

    def backend(graph, _):
        graphs.append(graph)
        return lambda *inputs: calls.append(1) or graph(*inputs)

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    monkeypatch.setattr(featurizers, "_compiled_run", cache(featurizers._compiled_run.__wrapped__))
    featurizer = Architecture("convnet", (3, 8, 8), 2).build().featurizer
    featurizer.set_precision("fp32", compiled=True)
    for size in range(2, 14):
        featurizer(torch.zeros(size, 3, 8, 8))
    assert len(graphs) <= 2 and len(calls) == 12
