import numpy as np
import pytest
import torch
from torch.nn import functional as F

from lsegment.detectors.networks.upsampling import Upsampler

SIZES = [(1, 1), (5, 7), (12, 16), (97, 131), (2, 300)]


def enlarged(maps, size):
    return F.interpolate(torch.from_numpy(maps)[None], size, mode="bilinear")[0].numpy()


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("shift", [-9, -2.2, 0, 9], ids=["empty", "specks", "half", "full"])
def test_masks_equal_torch(size, shift):
    logits = np.random.default_rng(0).normal(shift, 1, (20, 12, 16)).astype(np.float32)
    masks = [Upsampler((12, 16), size).mask(one).to_array() for one in logits]
    expected = enlarged(logits, size)
    assert ((masks == (expected > 0)) | (abs(expected) < 1e-4)).all()


@pytest.mark.parametrize("size", SIZES)
def test_labels_equal_torch(size):
    scores = enlarged(np.random.default_rng(0).normal(size=(40, 3, 4)).astype(np.float32), (12, 16))
    labels = Upsampler((12, 16), size).labels(scores.transpose(1, 2, 0))
    expected = enlarged(scores, size)
    np.testing.assert_allclose(np.take_along_axis(expected, labels[None], 0)[0], expected.max(0), atol=1e-5)


def test_padding_is_left_out():
    logits = np.random.default_rng(0).normal(size=(1, 12, 16)).astype(np.float32)
    mask = Upsampler((12, 16), (41, 62), covered=(41 / 48, 62 / 64)).mask(logits[0])
    np.testing.assert_array_equal(mask.to_array(), enlarged(logits, (48, 64))[0, :41, :62] > 0)
