import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from huggingface_hub import constants
from PIL import Image
from pycocotools import mask as coco_mask
from scipy.optimize import linear_sum_assignment

from lsegment import hub
from lsegment.detectors.networks.sam import Sam
from lsegment.detectors.plan import DetectorSettings, plan_detector
from lsegment.errors import InputError

SAMPLE = Path(__file__).parents[3] / "shared/data/coco-sample/val"


@pytest.mark.parametrize("kind", ["detr", "conditional_detr", "rt_detr", "yolos"])
def test_boxes_equal_the_stock_model(box_models, sam_model, photo, kind):
    image = np.ascontiguousarray(np.pad(photo, ((0, 6), (0, 8), (0, 0)), mode="reflect"))
    processor = hf.AutoImageProcessor.from_pretrained(box_models[kind])
    with torch.no_grad():
        network = hf.AutoModelForObjectDetection.from_pretrained(box_models[kind])
        outputs = network(**processor(image, return_tensors="pt"))
    (stock,) = processor.post_process_object_detection(outputs, 0.01, [image.shape[:2]])
    wanted = [i for i in stock["scores"].argsort(descending=True, stable=True) if stock["labels"][i] != 0]

    settings = DetectorSettings(
        model=box_models[kind],
        mask_model=sam_model,
        mask_side=96,
        short_side=96,
        min_score=0.01,
        precision="fp32",
    )
    boxes, scores, labels = plan_detector(settings).family.load("cpu").boxes.detect(image)
    assert len(wanted) > 3
    np.testing.assert_allclose(scores, stock["scores"][wanted,], atol=1e-4)
    np.testing.assert_array_equal(labels, stock["labels"][wanted,])
    np.testing.assert_allclose(boxes, stock["boxes"][wanted,].numpy().clip(0, [128, 96] * 2), atol=0.05)

    half = plan_detector(settings.model_copy(update={"precision": "bf16", "min_score": 0})).family.load("cpu")
    assert half.boxes.detect(image)[1][0] == pytest.approx(scores[0], abs=0.1)


@pytest.mark.parametrize(("rows", "columns"), [(8, 8), (5, 8), (7, 1)])
@torch.no_grad()
def test_sam_equals_the_stock_model_with_its_tables_cropped(sam_model, rows, columns):
    """At 8x8 patches nothing is cropped, so that case is the stock model itself."""
    stock = hf.SamModel.from_pretrained(sam_model)
    encoder = stock.vision_encoder
    encoder.patch_embed.image_size = (16 * rows, 16 * columns)
    encoder.pos_embed.data = encoder.pos_embed[:, :rows, :columns]
    attention = encoder.layers[1].attn
    attention.rel_pos_h.data = attention.rel_pos_h[8 - rows : 7 + rows]
    attention.rel_pos_w.data = attention.rel_pos_w[8 - columns : 7 + columns]
    stock.prompt_encoder.image_embedding_size = (rows, columns)
    positions = stock.get_image_wide_positional_embeddings()[..., :rows, :columns]
    stock.get_image_wide_positional_embeddings = lambda: positions

    random = torch.Generator().manual_seed(1)
    image = torch.randn(3, 16 * rows, 16 * columns, generator=random)
    boxes = torch.rand(9, 4, generator=random) * 64 + torch.tensor([0, 0, 64, 64])
    expected = stock(pixel_values=image[None], input_boxes=boxes[None], multimask_output=False)
    logits, quality = Sam(hub.resolve(sam_model), 128, "fp32", "cpu").logits(image, boxes)
    assert expected.pred_masks.std(1).mean() > 0.05
    torch.testing.assert_close(logits, expected.pred_masks[0, :, 0], atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(quality, expected.iou_scores[0, :, 0], atol=1e-3, rtol=1e-3)


def test_sam_reads_no_value_back_from_the_device(sam_model):
    """Meta tensors have no values, so anything that would wait for a GPU's fails on them."""
    sam = Sam(hub.resolve(sam_model), 128, "fp32", "meta")
    logits, _ = sam.logits(torch.empty(3, 80, 128, device="meta"), torch.empty(9, 4, device="meta"))
    assert logits.shape == (9, 20, 32)


def test_wrong_models_are_refused(box_models, sam_model, tmp_path):
    detr = box_models["detr"]
    bare = shutil.copytree(detr, tmp_path / "bare", ignore=shutil.ignore_patterns("preprocessor*"))
    with pytest.raises(InputError, match="save the image processor there too"):
        plan_detector(DetectorSettings(model=str(bare)))
    with pytest.raises(InputError, match="is SamModel, but a box detector is needed"):
        plan_detector(DetectorSettings(model=sam_model))
    with pytest.raises(InputError, match="is DetrForObjectDetection, but SAM"):
        plan_detector(DetectorSettings(model=detr, mask_model=detr))
    with pytest.raises(InputError, match=r"mask_side is 768, but \S+ stops at 128"):
        plan_detector(DetectorSettings(model=detr, mask_model=sam_model))


def test_weights_that_do_not_fit_the_config_are_refused(box_models, sam_model, tmp_path):
    folder = shutil.copytree(sam_model, tmp_path / "sam")
    shutil.copy(Path(box_models["detr"], "model.safetensors"), folder)
    with pytest.raises(InputError, match="its weights lack"):
        Sam(hub.resolve(str(folder)), 128, "fp32", "cpu")
    (folder / "model.safetensors").write_text("damaged")
    with pytest.raises(InputError, match="cannot load"):
        Sam(hub.resolve(str(folder)), 128, "fp32", "cpu")


def test_the_default_models_reproduce_the_recorded_candidates(monkeypatch):
    if not SAMPLE.is_dir():
        pytest.skip(f"the COCO sample is not at {SAMPLE}")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    try:
        plan = plan_detector(DetectorSettings())
    except InputError as error:
        pytest.skip(f"DETR and SAM have not been downloaded: {error}")
    truth = json.loads((SAMPLE / "panoptic.json").read_text())
    assert plan.name == "facebook/detr-resnet-50 + facebook/sam-vit-base"
    things = {c["id"]: c["name"] for c in truth["categories"] if c["isthing"]}
    assert {c.id: c.name for c in plan.categories} == things

    entry = next(image for image in truth["images"] if image["id"] == 139)
    recorded = [d for d in json.loads((SAMPLE / "detections.json").read_text()) if d["image_id"] == 139]
    (found,) = plan.load("cpu").detect([np.asarray(Image.open(SAMPLE / "images" / entry["file_name"]))])
    assert len(found) == pytest.approx(len(recorded), rel=0.15)

    strong = [d for d in recorded if d["score"] > 0.7]
    ours = [coco_mask.encode(np.asfortranarray(mask.to_array())) for mask in found.masks]
    overlaps = coco_mask.iou([d["segmentation"] for d in strong], ours, [0] * len(ours))
    overlaps *= np.array([d["category_id"] for d in strong])[:, None] == found.category_ids
    theirs, twins = linear_sum_assignment(-overlaps)
    assert np.median(overlaps[theirs, twins]) > 0.9
    assert np.median(abs(found.scores[twins] - [d["score"] for d in strong])) < 0.01
    assert np.median(abs(found.mask_iou[twins] - [d["mask_iou"] for d in strong])) < 0.02
