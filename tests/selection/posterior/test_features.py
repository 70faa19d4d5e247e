import numpy as np
import torch
from scipy.stats import multivariate_normal

from lsegment.generative.backbone import Backbone
from lsegment.generative.feature_model import COVARIANCE_SHRINKAGE, Gaussians


def test_the_gaussians_agree_with_scipy_and_shrink_rare_classes():
    torch.manual_seed(0)
    labels = torch.tensor([0] * 40 + [1] * 20 + [2])
    features = torch.randn(61, 5) @ torch.randn(5, 5) + labels[:, None] * 2.0
    model = Gaussians(5, 4)
    model.fit(features, labels, torch.randn(50, 5), prior_count=2)

    x, y = features.double().numpy(), labels.numpy()
    within = np.cov((x - np.stack([x[y == k].mean(0) for k in y])).T, bias=True)
    within = (1 - COVARIANCE_SHRINKAGE) * within + COVARIANCE_SHRINKAGE * within.trace() / 5 * np.eye(5)
    means = [(x[y == k].sum(0) + 2 * x.mean(0)) / ((y == k).sum() + 2) for k in range(4)]
    expected = np.stack([multivariate_normal(mean, within).logpdf(x) for mean in means], axis=1)
    found = model(features)[:, :4].numpy()
    np.testing.assert_allclose(found - found[:, :1], expected - expected[:, :1], rtol=0.01, atol=0.02)


def test_attention_by_head_in_bf16_agrees_with_the_stock_fp32(tiny_backbone, examples):
    exact, quick = (Backbone(tiny_backbone, 1200, p, "cpu") for p in ("fp32", "bf16"))
    for backbone in (exact, quick):  # Fresh weights attend almost uniformly, which would hide a fault.
        for name, weight in backbone.network.named_parameters():
            if "attention" in name and weight.ndim == 2:
                weight *= 12
    expected = exact(examples[0].pixels)
    assert expected.shape == (30, 40, 16)
    assert abs(quick(examples[0].pixels) - expected).mean() < 0.02
