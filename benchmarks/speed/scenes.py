"""`render`, and the `shapes` recipe through Ray and through the Python API."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.speed.stages import bare_stages
from benchmarks.speed.timing import Row, lsegment, on_every_core, steady
from lsegment import Segmenter

SCENES = 600


def screenshots(core: int, cores: int) -> float:
    """Seconds a scene for pyvista's own calls: a picture and a depth map of each of six objects."""
    from lsegment.datasets.scenes import studio, tabletop

    made = studio.Studio(tabletop.CAMERA)
    started = time.perf_counter()
    for actor in made._actors * 12:
        actor.visibility = True
        made._plotter.render()
        made._plotter.screenshot()
        made._plotter.get_image_depth()
        actor.visibility = False
    return (time.perf_counter() - started) / 20


def through_the_api(core: int, cores: int, images: Path) -> float:
    segmenter, paths = Segmenter("shapes"), sorted(images.glob("??????.png"))[:200][core::cores]
    segmenter.segment(paths[0])
    started = time.perf_counter()
    segmenter.segment(paths)
    return (time.perf_counter() - started) / len(paths)


def rows(folder: Path, sample: Path | None) -> Iterator[Row]:
    lsegment("render", "--output", folder, sets=["seed=7", "splits=[test]", f"scenes.test={SCENES}"])
    drawn = np.ptp([path.stat().st_mtime for path in (folder / "test/images").iterdir()]) / SCENES
    yield Row(
        "`render`, a test scene, saved", drawn, "pyvista's screenshots and depth", on_every_core(screenshots)
    )
    source = folder / "test/instances.json"
    lsegment("segment", source, "--recipe", "shapes", "--output", folder / "run", sets=["cache_dir=null"])
    bare = on_every_core(bare_stages, str(source), "shapes", ["cache_dir=null"], 8)
    yield Row(
        "`shapes` through Ray, a scene", steady(folder / "run"), "its stages in a bare loop", bare, 1.11
    )
    yield Row(
        "`Segmenter.segment`, a scene",
        on_every_core(through_the_api, folder / "test/images"),
        "the same",
        bare,
    )
