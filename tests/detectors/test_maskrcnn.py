import argparse
import shutil
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
import torch
from torchvision.models import get_model, get_model_weights

from lsegment.detectors.design import Design
from lsegment.detectors.networks.rcnn_checkpoint import Checkpoint
from lsegment.detectors.networks.rcnn_design import build
from lsegment.detectors.plan import DetectorSettings, plan_detector
from lsegment.errors import InputError

NAMES = ("car", "truck", "person")


def plan(model, **settings):
    return plan_detector(DetectorSettings(kind="maskrcnn", model=str(model), precision="fp32", **settings))


def assert_equals_stock(found, network, photo):
    with torch.no_grad():
        (stock,) = network.eval()([torch.tensor(photo).permute(2, 0, 1) / 255])
    masks = (stock["masks"][:, 0] > 0.5).numpy()
    shown = masks.any((1, 2))
    assert len(found) == shown.sum() > 0
    np.testing.assert_allclose(found.scores, stock["scores"][shown], atol=1e-4)
    np.testing.assert_allclose(found.boxes_xyxy, stock["boxes"][shown], atol=0.05)
    np.testing.assert_array_equal(found.category_ids, stock["labels"][shown])
    assert (np.array([mask.to_array() for mask in found.masks]) != masks[shown]).sum() <= len(found)


def test_candidates_equal_the_stock_forward_pass(rcnn_checkpoint, photo):
    (found,) = plan(rcnn_checkpoint, nms_iou=0.5, max_candidates=10).load("cpu").detect([photo])
    network = Checkpoint.read(rcnn_checkpoint).network()
    network.roi_heads.detections_per_img = 10
    assert_equals_stock(found, network, photo)


@pytest.mark.parametrize("name", ["maskrcnn_resnet50_fpn", "maskrcnn_resnet50_fpn_v2"])
def test_published_models_load_from_torchs_cache(name, photo, tmp_path, monkeypatch):
    """Random weights of the stock model stand in for the download."""
    torch.manual_seed(0)
    network = get_model(
        name, weights_backbone=None, min_size=64, box_score_thresh=0, box_detections_per_img=3
    )
    network.rpn._post_nms_top_n["testing"] = 20
    for module in network.backbone.body.modules():
        if hasattr(module, "bn3"):
            module.bn3.weight.data.fill_(0.1)
    network.roi_heads.box_predictor.cls_score.bias.data[1] = 3
    network.roi_heads.mask_predictor.mask_fcn_logits.bias.data.fill_(0.1)
    cached = tmp_path / "hub/checkpoints" / Path(get_model_weights(name).COCO_V1.url).name
    cached.parent.mkdir(parents=True)
    torch.save(network.state_dict(), cached)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", lambda *_, **__: pytest.fail("a download"))

    planned = plan(name, short_side=64, min_score=0, nms_iou=0.5, max_candidates=3)
    assert (len(planned.categories), planned.categories[90].name) == (80, "toothbrush")
    detector = planned.family.load("cpu")
    detector.network.rpn._post_nms_top_n["testing"] = 20
    cached.unlink()
    assert_equals_stock(detector.detect([photo])[0], network, photo)


def test_a_failed_download_is_one_line(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise URLError("no route")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", refuse)
    with pytest.raises(InputError, match=r"cannot fetch .*no route"):
        plan("maskrcnn_resnet50_fpn")


@pytest.fixture(scope="module")
def state():
    return build(Design(version="v2", backbone="test_resnet", width=8), class_count=3).state_dict()


@pytest.mark.parametrize(
    ("wrap", "classes"),
    [
        (lambda state: state, NAMES),
        (lambda state: {"model": state, "args": argparse.Namespace(lr=1), "classes": NAMES}, None),
        (lambda state: {"model": state, "class_names": ["__background__", *NAMES]}, None),
        (lambda state: {"state_dict": {f"module.{k}": v for k, v in state.items()}, "classes": ["x"]}, NAMES),
    ],
)
def test_checkpoint_layouts(state, tmp_path, wrap, classes):
    torch.save(wrap(state), tmp_path / "a.pth")
    checkpoint = Checkpoint.read(str(tmp_path / "a.pth"), classes, "test_resnet")
    assert (checkpoint.classes, checkpoint.design.version) == (NAMES, "v2")
    torch.testing.assert_close(checkpoint.network().state_dict(), state)


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (None, {}, "does not name its 3 classes"),
        (None, {"classes": NAMES[:2]}, "has 3 classes besides the background, but 2 are named"),
        (None, {"classes": NAMES, "backbone": "test_efficientnet"}, "is detector.backbone right"),
        (None, {"classes": NAMES, "backbone": "resnet5"}, "not a timm model"),
        (None, {"classes": NAMES, "backbone": "test_vit"}, "backbone 'test_vit'"),
        (torch.nn.Linear(1, 1), {}, "not a weights-only checkpoint"),
        ({"fc.weight": torch.ones(1)}, {}, "not the weights of a torchvision Mask R-CNN"),
        ([1, 2], {}, "not the weights of a torchvision Mask R-CNN"),
    ],
)
def test_unusable_checkpoints_are_refused(state, tmp_path, content, settings, message):
    torch.save(state if content is None else content, tmp_path / "a.pth")
    with pytest.raises(InputError, match=message) as caught:
        plan(tmp_path / "a.pth", **settings)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("name", ["a.pth", "a.safetensors"])
def test_a_cut_off_file_is_refused(rcnn_checkpoint, tmp_path, name):
    (tmp_path / name).write_bytes(Path(rcnn_checkpoint).read_bytes()[:500])
    with pytest.raises(InputError, match=name):
        plan(tmp_path / name)


def test_a_checkpoint_replaced_during_a_run_is_noticed(rcnn_checkpoint, tmp_path):
    path = Path(shutil.copy(rcnn_checkpoint, tmp_path))
    planned = plan(path)
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    assert plan(path).fingerprint != planned.fingerprint
    with pytest.raises(InputError, match="changed after the run began"):
        planned.load("cpu")


def test_a_built_model_trains(rcnn_checkpoint):
    network = Checkpoint.read(rcnn_checkpoint).network().train()
    target = {"boxes": torch.tensor([[8.0, 8, 40, 40]]), "labels": torch.tensor([2])}
    losses = network([torch.rand(3, 64, 64)], [target | {"masks": torch.ones(1, 64, 64, dtype=torch.uint8)}])
    sum(losses.values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.backbone.body.parameters())
