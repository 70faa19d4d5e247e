"""All of MPPS and DSAM selection against their bare network passes, with `thesis`-size networks.

    python benchmarks/selection.py

The weights are random, which costs the same. Frames are 1242x375 with street-like candidates.
"""

import tempfile
import time
from collections.abc import Callable

import numpy as np
import torch

from lsegment.generative.models import GenerativeModel
from lsegment.generative.settings import SIZES
from lsegment.selection.base import Scene
from lsegment.selection.compose import on_background, things_of
from lsegment.selection.thesis import Dsam, Mpps
from lsegment.storage.models import ModelFolder
from lsegment.structures import Categories, Category, Detections, Mask

SIZE = (375, 1242)
CATEGORIES = Categories(Category(k, f"class {k}") for k in range(7))
REPEATS = 7


def street(candidates: int, rng: np.random.Generator) -> Scene:
    """Ellipses 25 to 300 pixels wide along a horizon, about three candidates to an object."""
    objects = max(candidates // 3, 1)
    widths = np.exp(rng.uniform(np.log(25), np.log(300), objects))
    halves = np.stack([widths, widths * rng.uniform(0.5, 1.2, objects)], axis=1) / 2
    centres = np.stack([rng.uniform(0, SIZE[1], objects), rng.uniform(170, 260, objects)], axis=1)
    which = np.arange(candidates) % objects
    centres = centres[which] + rng.normal(0, 0.1, (candidates, 2)) * halves[which]
    y, x = np.ogrid[: SIZE[0], : SIZE[1]]
    masks = tuple(
        Mask.from_array(((x - cx) / rx) ** 2 + ((y - cy) / ry) ** 2 <= 1)
        for (cx, cy), (rx, ry) in zip(centres, halves[which], strict=True)
    )
    boxes = np.array([mask.extent for mask in masks])
    labels = rng.integers(len(CATEGORIES), size=candidates)
    found = Detections(SIZE, boxes, rng.uniform(0.1, 1, candidates), labels, masks, occlusion=boxes[:, 3])
    return Scene(found, rng.integers(0, 256, (*SIZE, 3), dtype=np.uint8))


def fastest(*works: Callable[[], object]) -> list[float]:
    """Each one's best time. They take turns, so that a busy spell hits them alike."""
    times = np.zeros((REPEATS, len(works)))
    for repeat, k in np.ndindex(times.shape):
        started = time.perf_counter()
        works[k]()
        times[repeat, k] = time.perf_counter() - started
    return times.min(axis=0).tolist()


def measure(selector: Mpps, model: GenerativeModel, scene: Scene) -> list[float]:
    found = scene.detections
    crops, labels = torch.rand(len(found), 3, 48, 48), torch.from_numpy(found.category_ids)
    layouts = (crops, crops.contiguous(memory_format=torch.channels_last))
    noise = torch.randn(100, 64)

    def select() -> None:
        fresh = Detections.from_arrays(found.to_arrays())  # Masks remember their extents.
        [evidence] = selector.gather([Scene(fresh, scene.pixels)], "cpu")
        on_background(things_of(selector.decide(fresh, evidence, selector.settings), evidence.cells), 99)

    @torch.inference_mode()
    def bare(images: torch.Tensor) -> None:
        model.objects.explain(images, labels, noise)
        model.background.explain(images, torch.zeros_like(labels), noise)

    whole, *networks = fastest(select, *(lambda images=images: bare(images) for images in layouts))
    return [whole, min(networks)]


def main() -> None:
    print("| selector | candidates | all of selection | bare networks | ratio |\n|---|---|---|---|---|")
    for kind in (Mpps, Dsam):
        model = GenerativeModel(SIZES["thesis"], kind.kind, len(CATEGORIES)).eval()
        about = {"architecture": SIZES["thesis"].model_dump(mode="json"), "categories": CATEGORIES.to_coco()}
        with tempfile.TemporaryDirectory() as folder:
            ModelFolder.write(folder, "generative", about, {kind.kind: model.to_arrays()})
            selector = kind(kind.settings_class(model=folder), CATEGORIES)
            for count in (10, 25, 100):
                whole, bare = measure(selector, model, street(count, np.random.default_rng(count)))
                name = selector.settings.name
                print(
                    f"| `{name}` | {count} | {1000 * whole:.0f} ms | {1000 * bare:.0f} ms | {whole / bare:.2f} |"
                )


if __name__ == "__main__":
    main()
