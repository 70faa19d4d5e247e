import json
import math

import numpy as np
import pytest
import torch
from torchvision import ops

from lsegment.errors import InputError
from lsegment.selection.suppression import Suppression, suppressed_scores
from tests.support import edit_json, random_scene, rows, segment


def literal(found, rescore, per_class):
    """Figure 2 of Bodla et al., of which the other two are cases."""
    boxes, left, done = torch.tensor(found.boxes_xyxy), dict(enumerate(found.scores)), {}
    while left:
        best = max(left, key=left.get)
        done[best] = left.pop(best)
        for i in list(left):
            if not per_class or found.category_ids[i] == found.category_ids[best]:
                left[i] *= rescore(boxes[[best]], boxes[[i]])
                if not left[i]:
                    del left[i]
    return [done.get(i, math.nan) for i in range(len(found))]


@pytest.mark.parametrize("per_class", [True, False])
@pytest.mark.parametrize("seed", range(6))
def test_the_three_methods_equal_torchvision_and_their_definitions(seed, per_class):
    found, settings = random_scene(seed, objects=5, spurious=8)[3], Suppression(iou=0.3, per_class=per_class)
    groups = torch.tensor(found.category_ids) * per_class
    kept = ops.batched_nms(torch.tensor(found.boxes_xyxy), torch.tensor(found.scores), groups, 0.3)
    assert np.flatnonzero(suppressed_scores(found, "nms", settings) > 0).tolist() == sorted(kept.tolist())
    assert len(kept) < len(found)
    for method, rescore in {
        "soft-nms": lambda a, b: math.exp(-(ops.box_iou(a, b).item() ** 2) / 0.5),
        "diou-nms": lambda a, b: float(ops.distance_box_iou(a, b).item() <= 0.3),
    }.items():
        np.testing.assert_allclose(
            suppressed_scores(found, method, settings), literal(found, rescore, per_class)
        )


def test_boxes_alone_serve_nms_which_keeps_a_box_that_others_bury(data, tmp_path):
    boxes = [([0, 0, 20, 30], 0.9), ([20, 0, 20, 30], 0.8), ([12, 5, 16, 10], 0.1)]
    entries = [{"image_id": 1, "category_id": 3, "score": 0.9, "bbox": b, "occlusion": o} for b, o in boxes]
    data.results.write_text(json.dumps(entries))
    segment(data, tmp_path / "run", "selector=nms", "occlusion.method=detector")
    assert [row["visible_area"] for row in rows(tmp_path / "run", "candidates")] == [520, 520, 160]
    with pytest.raises(InputError, match="masks are needed"):
        segment(data, tmp_path / "other")
    edit_json(data.results, lambda results: results[0].pop("bbox"))
    with pytest.raises(InputError, match="neither a segmentation nor a bbox"):
        segment(data, tmp_path / "other", "selector=nms")


def test_boxes_with_empty_polygons_are_boxes_and_boxes_in_shares_fail_their_image(data, tmp_path):
    entry = {"category_id": 3, "score": 0.9, "segmentation": []}
    boxes = {1: [0, 0, 20, 30], 2: [0.1, 0.1, 0.5, 0.5], 3: [30, 0, -20, 30]}
    data.results.write_text(json.dumps([entry | {"image_id": k, "bbox": box} for k, box in boxes.items()]))
    segment(data, tmp_path / "run", "selector=nms")
    first, second, third = rows(tmp_path / "run")[:3]
    assert (
        first["selected"] == 1
        and "in pixels" in second["error"]
        and "ends before it starts" in third["error"]
    )
    with pytest.raises(InputError, match="masks are needed"):
        segment(data, tmp_path / "other")
