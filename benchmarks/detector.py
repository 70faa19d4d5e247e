"""Time the default detector, and compare its candidates with recorded ones and with the truth.

    python benchmarks/detector.py SPLIT [--photos 40] [--stock 3] [--device cpu]

SPLIT holds `images/`, `panoptic.json`, `panoptic/` and `detections.json`. `--stock` also times a plain loop
over transformers' own DETR and SAM, in fp32, on that many of the photos.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from pycocotools import mask as coco_mask
from scipy.optimize import linear_sum_assignment

from lsegment import hub
from lsegment.detectors.plan import DetectorSettings, plan_detector


def packed(mask: np.ndarray) -> dict:
    return coco_mask.encode(np.asfortranarray(mask))


def overlaps(first: list[dict], second: list[dict]) -> np.ndarray:
    """The mask IoU of each pair of COCO results; zero between classes."""
    if not first or not second:
        return np.zeros((len(first), len(second)))
    masks, classes = (
        [[r[key] for r in side] for side in (first, second)] for key in ("segmentation", "category_id")
    )
    return coco_mask.iou(*masks, [0] * len(second)) * np.equal.outer(*classes)


def true_things(split: Path, annotation: dict, things: set[int]) -> list[dict]:
    ids = np.asarray(Image.open(split / "panoptic" / annotation["file_name"]).convert("RGB")) @ [
        1,
        256,
        65536,
    ]
    segments = (s for s in annotation["segments_info"] if s["category_id"] in things and not s["iscrowd"])
    return [segment | {"segmentation": packed(ids == segment["id"])} for segment in segments]


@torch.inference_mode()
def stock_seconds(settings: DetectorSettings, photos: list[np.ndarray], device: str) -> float:
    detr_path, sam_path = (hub.resolve(name).path() for name in (settings.model, settings.mask_model))
    detr = transformers.AutoModelForObjectDetection.from_pretrained(detr_path).to(device)
    sam = transformers.SamModel.from_pretrained(sam_path).to(device)
    for_detr = transformers.AutoImageProcessor.from_pretrained(detr_path)
    for_sam = transformers.SamProcessor.from_pretrained(sam_path)
    start = time.perf_counter()
    for photo in photos:
        outputs = detr(**for_detr(photo, return_tensors="pt").to(device))
        (found,) = for_detr.post_process_object_detection(outputs, settings.min_score, [photo.shape[:2]])
        inputs = for_sam(photo, input_boxes=[found["boxes"].tolist()], return_tensors="pt").to(device)
        logits = sam(**inputs, multimask_output=False).pred_masks
        for_sam.post_process_masks(logits, inputs["original_sizes"], inputs["reshaped_input_sizes"])[0].cpu()
    return (time.perf_counter() - start) / len(photos)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", type=Path)
    parser.add_argument("--photos", type=int, default=40)
    parser.add_argument("--stock", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    truth = json.loads((args.split / "panoptic.json").read_text())
    results = json.loads((args.split / "detections.json").read_text())
    annotations = {annotation["image_id"]: annotation for annotation in truth["annotations"]}
    entries = truth["images"][-args.photos :]
    photos = [np.array(Image.open(args.split / "images" / e["file_name"]).convert("RGB")) for e in entries]
    settings = DetectorSettings()
    detector = plan_detector(settings).load(args.device)
    detector.detect(photos[:1])

    seconds, twins = [], []
    counts = {"ours": 0, "recorded": 0}
    best: dict[str, list[float]] = {"ours": [], "recorded": []}
    for entry, photo in zip(entries, photos, strict=True):
        start = time.perf_counter()
        (found,) = detector.detect([photo])
        seconds.append(time.perf_counter() - start)
        ours = [
            {"segmentation": packed(mask.to_array()), "category_id": label}
            for mask, label in zip(found.masks, found.category_ids, strict=True)
        ]
        recorded = [result for result in results if result["image_id"] == entry["id"]]
        strong = [result for result in recorded if result["score"] > 0.5]
        shared = overlaps(strong, ours)
        for i, j in zip(*linear_sum_assignment(-shared), strict=True):
            gaps = found.scores[j] - strong[i]["score"], found.mask_iou[j] - strong[i]["mask_iou"]
            twins.append((shared[i, j], *np.abs(gaps)))
        objects = true_things(args.split, annotations[entry["id"]], set(detector.categories.ids))
        for name, candidates in (("ours", ours), ("recorded", recorded)):
            counts[name] += len(candidates)
            best[name].extend(overlaps(objects, candidates).max(axis=1, initial=0))

    print(f"{len(photos)} photos, {torch.get_num_threads()} threads: {np.mean(seconds):.2f} s a photo")
    iou, score, quality = np.median(twins, axis=0)
    print(
        f"{len(twins)} pairs, medians: mask IoU {iou:.3f}, score gap {score:.4f}, mask_iou gap {quality:.4f}"
    )
    for name, values in best.items():
        print(
            f"{name}: {counts[name]} candidates; of {len(values)} objects, "
            f"mean best IoU {np.mean(values):.3f}, found at IoU 0.5 {np.mean(np.array(values) > 0.5):.3f}"
        )
    if args.stock:
        stock = stock_seconds(settings, photos[: args.stock], args.device)
        fast = np.mean(seconds[: args.stock])
        print(f"first {args.stock} photos: stock {stock:.1f} s a photo, ours {fast:.2f}")


if __name__ == "__main__":
    main()
