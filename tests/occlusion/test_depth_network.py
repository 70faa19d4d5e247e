"""Small random models of the real classes, against transformers' own post-processing."""

import pickle

import numpy as np
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file

from lsegment.occlusion import OcclusionSettings, plan_occlusion

SMALL = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2}
NECK = {"neck_hidden_sizes": [8] * 4, "fusion_hidden_size": 8, "initializer_range": 0.15}


def dpt_hybrid():
    stages = ["stage1", "stage2", "stage3"]
    backbone = hf.BitConfig(
        embedding_size=8,
        hidden_sizes=[32, 32, 32],
        depths=[1, 1, 1],
        num_groups=2,
        layer_type="bottleneck",
        global_padding="same",
        embedding_dynamic_padding=True,
        out_features=stages,
    )
    config = hf.DPTConfig(
        is_hybrid=True,
        backbone_config=backbone,
        backbone_featmap_shape=[1, 32, 4, 4],
        backbone_out_indices=[0, 1, 2, 3],
        image_size=64,
        intermediate_size=16,
        **SMALL,
        **NECK | {"neck_hidden_sizes": [32, 32, 8, 8]},
    )
    return config, hf.DPTImageProcessor(size={"height": 64, "width": 64})


def depth_anything(kind):
    backbone = hf.Dinov2Config(image_size=56, out_indices=[1, 2, 3, 4], reshape_hidden_states=False, **SMALL)
    config = hf.DepthAnythingConfig(
        backbone_config=backbone, reassemble_hidden_size=16, depth_estimation_type=kind, max_depth=1, **NECK
    )
    size = {"height": 56, "width": 56}
    return config, hf.DPTImageProcessor(size=size, keep_aspect_ratio=True, ensure_multiple_of=14)


def zoedepth():
    backbone = hf.BeitConfig(
        image_size=64, intermediate_size=16, out_indices=[1, 2, 3, 4], reshape_hidden_states=False, **SMALL
    )
    config = hf.ZoeDepthConfig(backbone_config=backbone, bottleneck_features=8, bin_embedding_dim=8, **NECK)
    return config, hf.ZoeDepthImageProcessor(size={"height": 64, "width": 64})


@pytest.mark.parametrize(
    ("make", "metric"),
    [
        (dpt_hybrid, False),
        (lambda: depth_anything("relative"), False),
        (lambda: depth_anything("metric"), True),
        (zoedepth, True),
    ],
    ids=["dpt-hybrid", "relative", "metric", "zoedepth"],
)
@torch.no_grad()
def test_scores_are_the_mean_inverse_depth(make, metric, detections, tmp_path):
    torch.manual_seed(1)
    config, processor = make()
    network = hf.AutoModelForDepthEstimation.from_config(config).eval()
    network.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    if make is dpt_hybrid:  # The older format must load too.
        torch.save(load_file(tmp_path / "model.safetensors"), tmp_path / "pytorch_model.bin")
        (tmp_path / "model.safetensors").unlink()
    pixels = np.random.default_rng(0).integers(0, 256, (40, 60, 3), dtype=np.uint8)
    sizes = {"target_sizes": [(40, 60)]} | ({"source_sizes": [(40, 60)]} if make is zoedepth else {})
    outputs = network(**processor(pixels, return_tensors="pt"))
    depth = processor.post_process_depth_estimation(outputs, **sizes)[0]["predicted_depth"].numpy()
    expected = [(1 / depth if metric else depth)[mask.to_array()].mean() for mask in detections.masks[:2]]
    assert expected[0] != pytest.approx(expected[1], rel=3e-5)

    settings = OcclusionSettings(method="network", model=str(tmp_path), precision="fp32")
    plan = plan_occlusion(settings)
    scores = plan.scores(detections, pixels, "", "", "cpu")
    np.testing.assert_allclose(scores[:2], expected, rtol=1e-5)
    assert -np.inf < scores[2] <= scores[:2].min()
    assert len(pickle.dumps(plan)) < 20_000

    half = plan_occlusion(settings.model_copy(update={"precision": "bf16"}))
    for size in [(1, 1), (2, 900)]:
        assert half.inverse_depth(np.resize(pixels, (*size, 3)), "cpu").shape == size
    opposite = plan_occlusion(settings.model_copy(update={"values": "inverse-depth" if metric else "depth"}))
    assert opposite.metric != metric
    assert len({plan.fingerprint, half.fingerprint, opposite.fingerprint}) == 3
