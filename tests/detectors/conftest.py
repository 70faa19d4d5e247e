"""Small random models of the real classes, saved as a user would stage them."""

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image

from lsegment.detectors.design import Design
from lsegment.detectors.networks.rcnn_checkpoint import write_checkpoint
from lsegment.detectors.networks.rcnn_design import build

LABELS = {0: "N/A", 1: "car", 2: "truck", 3: "person"}
SIDES = {"shortest_edge": 96, "longest_edge": 160}


def save(folder, network, processor, spread=0.1):
    """The libraries start some weights at zero, where a wrong use of them would not show."""
    with torch.no_grad():
        for name, values in network.state_dict().items():
            if name.endswith(("running_var", "norm.weight")):
                values.uniform_(0.5, 1.5)
            elif values.is_floating_point() and not values.any():
                values.normal_(0, spread)
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def resnet(*stages):
    return hf.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16, 16, 32], depths=[1] * 4, out_features=list(stages)
    )


def transformer_sizes():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    return {f"{part}_{key}": value for part in ("encoder", "decoder") for key, value in sizes.items()}


@pytest.fixture(scope="session")
def photo():
    coarse = np.random.default_rng(0).integers(0, 256, (9, 12, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((120, 90), Image.Resampling.BICUBIC))


@pytest.fixture(scope="session")
def box_models(tmp_path_factory):
    """By model type: a softmax DETR, two sigmoid kinds, and one with no convolutional backbone."""
    torch.manual_seed(0)
    common = {"id2label": LABELS, "num_queries": 12, "d_model": 32, **transformer_sizes()}
    rt_backbone = hf.RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16, 16, 32], depths=[1] * 4, out_indices=[2, 3, 4]
    )
    models = {
        "detr": (
            hf.DetrConfig(backbone_config=resnet("stage4"), init_std=0.3, **common),
            hf.DetrImageProcessor(size=SIDES),
        ),
        "conditional_detr": (
            hf.ConditionalDetrConfig(backbone_config=resnet("stage4"), init_std=0.3, **common),
            hf.ConditionalDetrImageProcessor(size=SIDES),
        ),
        "rt_detr": (
            hf.RTDetrConfig(
                backbone_config=rt_backbone,
                encoder_in_channels=[16, 16, 32],
                decoder_in_channels=[32] * 3,
                encoder_hidden_dim=32,
                initializer_range=0.1,
                **common,
            ),
            hf.RTDetrImageProcessor(size={"height": 96, "width": 96}),
        ),
        "yolos": (
            hf.YolosConfig(
                id2label=LABELS,
                hidden_size=32,
                num_hidden_layers=1,
                num_attention_heads=2,
                intermediate_size=32,
                image_size=[96, 160],
                num_detection_tokens=12,
                initializer_range=0.3,
            ),
            hf.YolosImageProcessor(size=SIDES),
        ),
    }
    return {
        name: save(
            tmp_path_factory.mktemp(name), hf.AutoModelForObjectDetection.from_config(config), processor
        )
        for name, (config, processor) in models.items()
    }


@pytest.fixture(scope="session")
def sam_model(tmp_path_factory):
    torch.manual_seed(0)
    config = hf.SamConfig(
        vision_config={
            "hidden_size": 32,
            "output_channels": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "mlp_dim": 32,
            "image_size": 128,
            "window_size": 3,
            "global_attn_indexes": [1],
            "num_pos_feats": 16,
            "initializer_range": 0.1,
        },
        prompt_encoder_config={"hidden_size": 32, "image_size": 128},
        mask_decoder_config={
            "hidden_size": 32,
            "mlp_dim": 32,
            "num_attention_heads": 2,
            "iou_head_hidden_dim": 16,
        },
        initializer_range=0.3,
    )
    return save(tmp_path_factory.mktemp("sam"), hf.SamModel(config), hf.SamImageProcessor())


@pytest.fixture(scope="session")
def mask2former_model(tmp_path_factory):
    torch.manual_seed(0)
    config = hf.Mask2FormerConfig(
        backbone_config=resnet("stage1", "stage2", "stage3", "stage4"),
        id2label={0: "car", 1: "truck", 2: "road"},
        feature_size=32,
        mask_feature_size=32,
        hidden_dim=32,
        encoder_feedforward_dim=32,
        dim_feedforward=32,
        encoder_layers=1,
        decoder_layers=2,
        num_attention_heads=2,
        num_queries=8,
        init_std=0.3,
    )
    network = hf.Mask2FormerForUniversalSegmentation(config)
    return save(tmp_path_factory.mktemp("mask2former"), network, hf.Mask2FormerImageProcessor(size=SIDES))


@pytest.fixture(scope="session")
def maskformer_model(tmp_path_factory):
    torch.manual_seed(0)
    config = hf.MaskFormerConfig(
        backbone_config=resnet("stage1", "stage2", "stage3", "stage4"),
        decoder_config=hf.MaskFormerDetrConfig(d_model=32, num_queries=8, **transformer_sizes()),
        id2label={0: "car", 1: "truck", 2: "road"},
        fpn_feature_size=32,
        mask_feature_size=32,
        init_std=0.3,
    )
    network = hf.MaskFormerForInstanceSegmentation(config)
    return save(tmp_path_factory.mktemp("maskformer"), network, hf.MaskFormerImageProcessor(size=SIDES))


@pytest.fixture(scope="session")
def segformer_model(tmp_path_factory):
    torch.manual_seed(0)
    config = hf.SegformerConfig(
        id2label={0: "road", 1: "sky", 2: "car"},
        depths=[1] * 4,
        hidden_sizes=[8] * 4,
        num_attention_heads=[1] * 4,
        decoder_hidden_size=8,
        initializer_range=0.3,
    )
    processor = hf.SegformerImageProcessor(size={"height": 64, "width": 64})
    return save(tmp_path_factory.mktemp("segformer"), hf.SegformerForSemanticSegmentation(config), processor)


@pytest.fixture(scope="session")
def rcnn_checkpoint(tmp_path_factory):
    torch.manual_seed(0)
    design = Design(backbone="test_resnet", width=8, smallest_anchor=8, short_side=64, long_side=128)
    network = build(design, class_count=3)
    network.roi_heads.mask_predictor.mask_fcn_logits.bias.data.fill_(0.05)
    path = str(tmp_path_factory.mktemp("rcnn") / "street.safetensors")
    write_checkpoint(path, network, design, ["car", "truck", "person"])
    return path
