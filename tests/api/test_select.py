import json

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_mask

from lsegment import InputError, Segmenter
from lsegment.selection.heuristic import Heuristic
from tests.support import load_ids, random_scene, rle, rows, segment

NAMES = {1: "person", 3: "car", 18: "dog"}
PIXELS, _, _, FOUND = random_scene(2)
MASKS = np.array([mask.to_array() for mask in FOUND.masks])
GIVEN = {"boxes": FOUND.boxes_xyxy, "masks": MASKS, "scores": FOUND.scores, "labels": FOUND.category_ids}
KEEP_ALL = {"selector.min_score": 0, "selector.overlap": 1}


def select(candidates, names=NAMES, selector="heuristic", **options):
    return Segmenter(selector=selector, **options).select(PIXELS, candidates, names)


def painted(masks, scores):
    """By candidate, what shows of it when the best is in front."""
    free, shown = np.ones(PIXELS.shape[:2], dtype=bool), {}
    for i in np.argsort(-np.asarray(scores), kind="stable").tolist():
        if (visible := np.asarray(masks[i]) & free).any():
            shown[i], free = visible, free & ~visible
    return shown


def assert_shows(result, expected):
    assert expected and result.kept.tolist() == sorted(expected)
    assert np.array_equal(result.masks, [expected[i] for i in sorted(expected)])


@pytest.mark.parametrize("selector", ["heuristic", "soft-nms"])
def test_results_are_those_of_the_command(data, tmp_path, selector):
    entries = json.loads(data.results.read_text())
    if selector == "soft-nms":
        data.results.write_text(json.dumps([entry | {"segmentation": None} for entry in entries]))
    segment(data, tmp_path / "run", f"selector.name={selector}")
    segmenter = Segmenter(selector=selector)
    for image in rows(tmp_path / "run"):
        own = [entry for entry in entries if entry["image_id"] == image["image_id"]]
        given = {
            "boxes": [[x, y, x + w, y + h] for x, y, w, h in (entry["bbox"] for entry in own)],
            "masks": [coco_mask.decode(e["segmentation"]) for e in own] if selector == "heuristic" else None,
            "scores": [entry["score"] for entry in own],
            "labels": [entry["category_id"] for entry in own],
        }
        result = segmenter.select(data.images / image["file_name"], given, NAMES)
        assert np.array_equal(result.segment_map, load_ids(tmp_path / "run" / image["png"]))


@pytest.mark.parametrize(
    "change",
    [
        {"masks": torch.from_numpy(MASKS * 0.6 + 0.2).bfloat16()[:, None].requires_grad_()},
        {"masks": [Image.fromarray(mask.astype(np.uint8) * 255) for mask in MASKS], "boxes": None},
        {"masks": [rle(mask) for mask in MASKS]},
        {"labels": [NAMES[label].upper() for label in FOUND.category_ids]},
        {"labels": torch.from_numpy(FOUND.category_ids).float(), "scores": list(torch.tensor(FOUND.scores))},
    ],
)
def test_every_form_of_candidates_gives_the_same_result(change):
    result = select(GIVEN | change, {str(k): name for k, name in NAMES.items()}, settings=KEEP_ALL)
    assert_shows(result, painted(MASKS, FOUND.scores))
    assert result.names == [NAMES[label] for label in FOUND.category_ids[result.kept]]


@pytest.mark.parametrize("nothing", [[], {key: value[:0] for key, value in GIVEN.items()}])
def test_no_candidates_leave_background(nothing):
    assert [segment["name"] for segment in select(nothing).segments] == ["background"]


def test_positions_count_the_candidates_that_were_left_out():
    labels = np.where(np.arange(9) < 2, 0, FOUND.category_ids)
    result = select(GIVEN | {"labels": labels}, NAMES | {0: "N/A"}, settings=KEEP_ALL)
    assert_shows(result, painted(MASKS & (labels > 0)[:, None, None], FOUND.scores))


@pytest.mark.parametrize(
    ("change", "names", "cause"),
    [
        ({"masks": MASKS[:, :24]}, NAMES, r"expected shape \(9, 48, 64\) .* not \(9, 24, 64\)"),
        ({"boxes": FOUND.boxes_xyxy[1:]}, NAMES, r"expected shape \(9, 4\) for 9 scores, not \(8, 4\)"),
        ({"boxes": FOUND.boxes_xyxy / 64}, NAMES, "must be in pixels"),
        ({"boxes": [[30, 30, 5, 5]] * 9}, NAMES, "as x0, y0, x1, y1, the box .* ends before it starts"),
        ({"masks": MASKS * 8.0 - 4}, NAMES, "for logits"),
        ({"masks": None}, NAMES, "heuristic needs `masks`"),
        ({"scores": [np.nan] * 9}, NAMES, "scores: holds a value that is not a finite"),
        ({"labels": FOUND.scores}, NAMES, "whole numbers or names"),
        ({"labels": ["cars"] * 9}, NAMES, "did you mean 'car'"),
        ({"labels": [2] * 9}, NAMES, "label 2 is not among"),
        ({"labels": [1] * 9}, ["person", "car"], "from 0 or from 1"),
        ({}, {"person": 1}, "must map whole numbers to names"),
    ],
)
def test_wrong_candidates_are_explained(change, names, cause):
    with pytest.raises(InputError, match=cause):
        select(GIVEN | change, names)


def test_a_selector_with_networks_is_built_once_and_sees_the_pixels():
    seen = []

    class Looking(Heuristic):
        runs_networks = True

        def gather(self, scenes, device):
            seen.extend((self, scene.image) for scene in scenes)
            return super().gather(scenes, device)

    segmenter = Segmenter(selector=Looking)
    segmenter.select(PIXELS, GIVEN, NAMES)
    segmenter.select(Image.fromarray(PIXELS), GIVEN, dict(NAMES))
    assert seen[0][0] is seen[1][0]
    assert all(np.array_equal(image, PIXELS) for _, image in seen)


def test_torchvision_output_as_it_comes():
    from torchvision.models.detection import MaskRCNN
    from torchvision.models.detection.anchor_utils import AnchorGenerator

    torch.manual_seed(0)
    backbone = torch.nn.Conv2d(3, 8, 8, stride=8)
    backbone.out_channels = 8
    sizes = {"min_size": 48, "max_size": 64, "rpn_post_nms_top_n_test": 6, "box_detections_per_img": 6}
    model = MaskRCNN(backbone, 3, rpn_anchor_generator=AnchorGenerator(((24,),), ((1.0,),)), **sizes).eval()
    outputs = model([torch.from_numpy(PIXELS).permute(2, 0, 1) / 255])
    names, [output] = ["__background__", "car", "dog"], outputs
    result = select(outputs, names, settings=KEEP_ALL)
    assert_shows(result, painted(output["masks"][:, 0] > 0.5, output["scores"].detach()))
    assert result.names == [names[label] for label in output["labels"][result.kept]]


def test_transformers_output_as_it_comes():
    import transformers

    torch.manual_seed(0)
    labels = {0: "car", 1: "dog"}
    backbone = transformers.ResNetConfig(
        embedding_size=8,
        hidden_sizes=[8] * 4,
        depths=[1] * 4,
        out_features=[f"stage{k}" for k in range(1, 5)],
    )
    sizes = {
        "d_model": 16,
        "encoder_layers": 1,
        "decoder_layers": 1,
        "encoder_ffn_dim": 8,
        "decoder_ffn_dim": 8,
    }
    config = transformers.DetrConfig(backbone_config=backbone, num_queries=4, id2label=labels, **sizes)
    model = transformers.DetrForObjectDetection(config).eval()
    processor = transformers.DetrImageProcessor(size={"height": 48, "width": 64})
    raw = model(**processor(PIXELS, return_tensors="pt"))
    with pytest.raises(InputError, match="post-process"):
        select(raw, labels)
    [boxes] = processor.post_process_object_detection(raw, 0, [(48, 64)])
    pipe = transformers.pipeline("object-detection", model, image_processor=processor, device="cpu")
    best = int(boxes["scores"].argmax())
    for output in (boxes, pipe(Image.fromarray(PIXELS), threshold=0)):
        result = select(output, labels, "nms", settings={"selector.min_score": 0})
        assert result.names[result.scores.argmax()] == labels[int(boxes["labels"][best])]
        assert result.boxes[result.scores.argmax()] == pytest.approx(boxes["boxes"][best].tolist(), abs=1)

    from transformers.models.mask2former.modeling_mask2former import (
        Mask2FormerForUniversalSegmentationOutput as Output,
    )

    classes = torch.tensor([[[5.0, 0, 0], [0, 4, 0], [3, 0, 0]]])
    logits = torch.from_numpy(MASKS[[0, 2, 4]] * 20.0 - 10).float()[None]
    raw = Output(class_queries_logits=classes, masks_queries_logits=logits)
    processor, size = transformers.Mask2FormerImageProcessor(), {"target_sizes": [(48, 64)]}
    for [output] in (
        processor.post_process_instance_segmentation(raw, return_binary_maps=True, **size),
        processor.post_process_instance_segmentation(raw, **size),
        processor.post_process_panoptic_segmentation(raw, 0.5, 0.5, 0.1, set(), **size),
    ):
        maps, segments = output["segmentation"], output["segments_info"]
        masks = maps > 0 if maps.ndim == 3 else [maps == segment["id"] for segment in segments]
        result = select(output, labels, settings=KEEP_ALL)
        assert_shows(result, painted(masks, [segment["score"] for segment in segments]))
        assert result.names == [labels[segments[i]["label_id"]] for i in result.kept]
    assert not len(select(processor.post_process_instance_segmentation(raw, 1.0, **size), labels))
