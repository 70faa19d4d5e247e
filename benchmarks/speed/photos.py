"""The `coco` recipe, from photos to PNGs."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

from benchmarks.speed.stages import bare_stages
from benchmarks.speed.timing import Row, lsegment, on_every_core, repeated
from lsegment import hub
from lsegment.detectors.settings import DetectorSettings
from lsegment.devices import usable_cores

NEEDS_SAMPLE = True
DISTINCT, FEW, MANY = 8, 16, 48


@torch.inference_mode()
def stock_seconds(photos: list[np.ndarray]) -> float:
    settings = DetectorSettings()
    detr_path, sam_path = (hub.resolve(name).path() for name in (settings.model, settings.mask_model))
    detr = transformers.AutoModelForObjectDetection.from_pretrained(detr_path)
    sam = transformers.SamModel.from_pretrained(sam_path)
    for_detr = transformers.AutoImageProcessor.from_pretrained(detr_path)
    for_sam = transformers.SamProcessor.from_pretrained(sam_path)
    start = time.perf_counter()
    for photo in photos:
        outputs = detr(**for_detr(photo, return_tensors="pt"))
        (found,) = for_detr.post_process_object_detection(outputs, settings.min_score, [photo.shape[:2]])
        inputs = for_sam(photo, input_boxes=[found["boxes"].tolist()], return_tensors="pt")
        logits = sam(**inputs, multimask_output=False).pred_masks
        for_sam.post_process_masks(logits, inputs["original_sizes"], inputs["reshaped_input_sizes"])
    return (time.perf_counter() - start) / len(photos)


def rows(folder: Path, sample: Path) -> Iterator[Row]:
    """All see the same photos. The steady time is a longer run's less a shorter one's, on a long run's pools."""
    cores = usable_cores()
    sets = ["cache_dir=null", "resources.threads=1", "resources.batch_size=2"]
    sets += [f"resources.{pool}_workers={cores}" for pool in ("detect", "select")]
    few, many = (count * max(cores // 2, 1) for count in (FEW, MANY))
    truth, longer = (repeated(sample, folder / str(count), count, DISTINCT)[0] for count in (few, many))
    short, long = (lsegment("segment", s, "--output", s.with_name("run"), sets=sets) for s in (truth, longer))
    ours = (long - short) / (many - few)
    photos = [np.array(Image.open(truth.parent / f"images/{k}.jpg").convert("RGB")) for k in range(DISTINCT)]
    stock = stock_seconds(photos)
    yield Row("`coco` recipe, a photo", ours, "transformers' DETR and SAM in fp32", stock, 0.125)
    bare = on_every_core(bare_stages, str(truth), "coco", sets, 2)
    yield Row("`coco` through Ray, a photo", ours, "its stages in a bare loop", bare, 1.11)
