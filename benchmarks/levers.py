"""What int8 and `torch.compile` would bring to SAM's encoder, which is most of the `coco` recipe's time.

    python benchmarks/levers.py PHOTO

The prompts are DETR's boxes above 0.5. Times are CPU time on one thread. `torch.compile` needs a C++ compiler.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from commands import print_table

from lsegment import hub
from lsegment.datasets.images import decode_image
from lsegment.detectors.networks.sam import Sam
from lsegment.detectors.plan import DetectorSettings, plan_detector


def in_int8(sam: Sam) -> None:
    for layer in sam.encoder.layers:
        layer.mlp = torch.ao.quantization.quantize_dynamic(layer.mlp.float(), {torch.nn.Linear})
        layer.mlp.register_forward_pre_hook(lambda _, inputs: inputs[0].float())


def compiled(sam: Sam) -> None:
    for layer in sam.encoder.layers:
        layer.mlp.compile()


def main(path: str) -> None:
    torch.set_num_threads(1)
    pixels, model = decode_image(Path(path).read_bytes(), path), hub.resolve("facebook/sam-vit-base")
    [found] = plan_detector(DetectorSettings(min_score=0.5)).load("cpu").detect([pixels])
    boxes, rows, exact = found.boxes_xyxy, [], None
    changes = {"fp32": None, "default": None, "its MLPs in int8": in_int8, "its MLPs compiled": compiled}
    for name, change in changes.items():
        sam = Sam(model, 768, "fp32" if name == "fp32" else "auto", "cpu")
        if change:
            change(sam)
        times = []
        for _ in range(3):
            started = time.process_time()
            masks = np.array([mask.to_array() for mask in sam.masks(pixels, boxes)[0]])
            times.append(time.process_time() - started)
        exact = masks if exact is None else exact
        iou = ((masks & exact).sum((1, 2)) / (masks | exact).sum((1, 2))).mean()
        rows.append([name, f"{times[0]:.2f}", f"{min(times):.2f}", f"{iou:.3f}"])
    print_table(["SAM", "first call, s", "later calls, s", "mask IoU with fp32"], rows)


if __name__ == "__main__":
    main(sys.argv[1])
