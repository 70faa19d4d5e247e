"""MPPS and DSAM with `thesis`-size networks. The weights are random, which costs the same."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.speed.timing import Row, fastest, seconds
from lsegment.devices import compute_dtype
from lsegment.generative.models import GenerativeModel
from lsegment.generative.settings import SIZES
from lsegment.selection.base import Scene
from lsegment.selection.compose import on_background, things_of
from lsegment.selection.thesis import Dsam, Mpps
from lsegment.storage.models import ModelFolder
from lsegment.structures import Categories, Category, Detections, Mask, Size
from tests.selection.transcription import Transcription

KITTI, UHD = (375, 1242), (2160, 3840)


def street(candidates: int, size: Size = KITTI, classes: int = 7) -> Scene:
    """Ellipses 25 to 300 pixels wide along a horizon of KITTI's width, about three candidates to an object."""
    rng, objects = np.random.default_rng(candidates), max(candidates // 3, 1)
    widths = np.exp(rng.uniform(np.log(25), np.log(300), objects)) * np.divide(size, KITTI).min()
    halves = np.stack([widths, widths * rng.uniform(0.5, 1.2, objects)], axis=1) / 2
    centres = np.stack([rng.uniform(0, size[1], objects), rng.uniform(0.45, 0.7, objects) * size[0]], axis=1)
    which = np.arange(candidates) % objects
    centres = centres[which] + rng.normal(0, 0.1, (candidates, 2)) * halves[which]
    masks = []
    for (cx, cy), (rx, ry) in zip(centres, halves[which], strict=True):
        left, top = max(int(cx - rx), 0), max(int(cy - ry), 0)
        y, x = np.ogrid[top : min(int(cy + ry) + 1, size[0]), left : min(int(cx + rx) + 1, size[1])]
        masks.append(
            Mask.from_array(((x - cx) / rx) ** 2 + ((y - cy) / ry) ** 2 <= 1, size, (min(left, size[1]), top))
        )
    boxes = np.array([mask.extent for mask in masks]).reshape(-1, 4)
    labels = rng.integers(classes, size=candidates)
    found = Detections(
        size, boxes, rng.uniform(0.1, 1, candidates), labels, tuple(masks), occlusion=boxes[:, 3]
    )
    return Scene(found, rng.integers(0, 256, (*size, 3), dtype=np.uint8))


def random_selector(kind: type[Mpps], classes: int, folder: Path) -> tuple[Mpps, GenerativeModel]:
    categories = Categories(Category(k, f"class {k}") for k in range(classes))
    model, path = (
        GenerativeModel(SIZES["thesis"], kind.kind, classes).eval(),
        str(folder / f"{kind.kind}{classes}"),
    )
    about = {"architecture": SIZES["thesis"].model_dump(mode="json"), "categories": categories.to_coco()}
    ModelFolder.write(path, "generative", about, {kind.kind: model.to_arrays()})
    return kind(kind.settings_class(model=path), categories), model


def against_networks(
    selector: Mpps, model: GenerativeModel, scene: Scene, what: str, aim: float | None = None
) -> Row:
    found = scene.detections
    crops, labels, noise = (
        torch.rand(len(found), 3, 48, 48),
        torch.from_numpy(found.category_ids),
        torch.randn(100, 64),
    )
    layouts = (crops, crops.contiguous(memory_format=torch.channels_last))

    def select() -> None:
        fresh = Detections.from_arrays(found.to_arrays())  # Masks remember their extents.
        [evidence] = selector.gather([Scene(fresh, scene.pixels)], "cpu")
        on_background(things_of(selector.decide(fresh, evidence, selector.settings), evidence.cells), -1)

    @torch.inference_mode()
    def bare(images: torch.Tensor) -> None:
        model.objects.explain(images, labels, noise)
        model.background.explain(images, torch.zeros_like(labels), noise)

    works = (select, *(lambda images=images: bare(images) for images in layouts))
    whole, *networks = fastest(*works, repeats=2 if len(found) > 100 else 4)
    return Row(f"`{selector.settings.name}`, {what}", whole, "its bare fp32 networks", min(networks), aim)


def searches(selector: Mpps) -> Iterator[Row]:
    def search(candidates: int, size: Size) -> float:
        scene = street(candidates, size)
        [evidence] = selector.gather([scene], "cpu")
        return fastest(lambda: selector.decide(scene.detections, evidence, selector.settings))[0]

    hundred = search(100, KITTI)
    for what, size in (("on ten times the width", (375, 12420)), ("crowded into 1242x375", KITTI)):
        yield Row(f"the search, 1,000 {what}", search(1000, size), "ten times that of 100", 10 * hundred, 2)
    yield Row("the search, 100 candidates at 4K", search(100, UHD), "that at 1242x375", hundred, 2)
    yield Row("the search, no candidate", search(0, KITTI), "that of 100", hundred)


def rows(folder: Path, sample: Path | None) -> Iterator[Row]:
    aim = 1.25 if compute_dtype("cpu", "auto") == torch.float32 else 0.75
    for kind in (Mpps, Dsam):
        selector, model = random_selector(kind, 7, folder)
        for count in (10, 25, 100):
            yield (
                row := against_networks(selector, model, scene := street(count), f"{count} candidates", aim)
            )
            if count == 25:
                found = scene.detections
                literal = Transcription(
                    model, torch.randn(100, 64), scene.pixels, found, found.category_ids, 0.05
                )
                yield Row(row.what, row.seconds, "the algorithms as printed", seconds(literal.run, 0))
        if kind is Mpps:
            yield against_networks(selector, model, street(1000), "1,000 candidates")
            yield against_networks(selector, model, street(100, (200, 200)), "100 candidates at 200x200")
            yield against_networks(selector, model, street(100, UHD), "100 candidates at 4K")
            yield from searches(selector)
    for classes in (1, 500):
        selector, model = random_selector(Mpps, classes, folder)
        what = f"100 candidates of {classes} class{'es' * (classes > 1)}"
        yield against_networks(selector, model, street(100, classes=classes), what)
