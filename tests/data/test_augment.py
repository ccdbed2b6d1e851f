import numpy as np
import pytest
import torch
import torchvision.transforms.v2.functional as V
from scipy.stats import ks_2samp
from torchvision.transforms import RandomResizedCrop

from dglib.data.images import augment

TOLERANCE = 0.05  # grey levels out of 255, at the worst pixel
JITTERS = V.adjust_brightness, V.adjust_contrast, V.adjust_saturation, V.adjust_hue


def by_torchvision(image, box, flip, order, factor, grey):
    x = V.resized_crop(image / 255, *box.tolist(), list(image.shape[1:]))
    x = V.horizontal_flip(x) if flip else x
    for operation in order:
        x = JITTERS[operation](x, float(factor[operation]))
    return 255 * (V.rgb_to_grayscale(x, 3) if grey else x)


@pytest.mark.parametrize("n, size", [(150, 20), (12, 224), (1, 9)])
def test_the_batch_matches_torchvision_image_by_image(n, size):
    images = torch.randint(256, (n, 3, size, size), dtype=torch.uint8)
    images[::3, :, : size // 2] = images[::3, :1, : size // 2]  # grey has no hue
    images[::4, :, :, : size // 3] = 255
    images[::5, 1] = images[::5, 2]  # red and cyan, where the hue's sign turns
    parameters = augment.draw(np.random.default_rng(0), n, size)
    expected = torch.stack(
        [by_torchvision(*each) for each in zip(images, *parameters, strict=True)]
    )
    assert (augment.augment(images, parameters) - expected).abs().max() < TOLERANCE


def test_parameters_are_distributed_as_in_torchvision():
    ours = augment.draw(np.random.default_rng(0), 2000, 224)
    image = torch.zeros(3, 224, 224)
    theirs = [RandomResizedCrop.get_params(image, (0.7, 1), (3 / 4, 4 / 3)) for _ in range(2000)]
    for a, b in zip(ours.box.T, np.array(theirs).T, strict=True):
        assert ks_2samp(a, b).pvalue > 0.001
    assert abs(ours.flip.mean() - 0.5) < 0.04 and abs(ours.grey.mean() - 0.1) < 0.03
    assert len(np.unique(ours.order, axis=0)) == 24
    np.testing.assert_allclose(ours.factor.min(0), [0.7, 0.7, 0.7, -0.3], atol=0.005)
    np.testing.assert_allclose(ours.factor.max(0), [1.3, 1.3, 1.3, 0.3], atol=0.005)


def test_each_image_gets_its_own_parameters():
    images = torch.randint(256, (1, 3, 16, 16), dtype=torch.uint8).expand(20, -1, -1, -1)
    out = augment.augment(images, augment.draw(np.random.default_rng(0), 20, 16))
    assert len(out.unique(dim=0)) == 20
