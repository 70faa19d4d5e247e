import io
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import lsegment
from lsegment import InputError, Segmenter
from lsegment.selection.heuristic import Heuristic, HeuristicSettings
from lsegment.structures import Categories, Category
from tests.manual.pages import blocks
from tests.support import job_for, load_ids, random_scene, rows
from tests.toys import DETECTOR, Colours

PIXELS = random_scene(1)[0]


def toy(**options):
    return Segmenter(**{"detector": Colours, "selector": "heuristic", **options})


def test_results_are_those_of_the_command(data, tmp_path):
    job_for(data.images, tmp_path / "run", *DETECTOR, "selector.min_score=0.2").run()
    images, candidates = rows(tmp_path / "run"), rows(tmp_path / "run", "candidates")
    segmenter = toy(detector="tests.toys:Colours", settings={"selector.min_score": 0.2})
    results = segmenter.segment([data.images / image["file_name"] for image in images])
    assert segmenter.categories.to_coco() == json.loads((tmp_path / "run/run.json").read_text())["categories"]
    for image, result in zip(images, results, strict=True):
        ids = load_ids(tmp_path / "run" / image["png"])
        own = [row for row in candidates if row["image_id"] == image["image_id"]]
        kept = [row for row in own if row["decision"] == "selected"]
        assert np.array_equal(result.segment_map, ids)
        assert [{key: s[key] for key in image["segments"][0]} for s in result.segments] == image["segments"]
        assert result.candidates["decision"].tolist() == [row["decision"] for row in own]
        assert result.kept.tolist() == [row["candidate"] for row in kept]
        assert result.labels.tolist() == [row["category_id"] for row in kept]
        assert np.array_equal(result.masks, [ids == row["segment_id"] for row in kept])


def test_every_form_of_an_image_gives_the_same_result(tmp_path):
    Image.fromarray(PIXELS).save(path := tmp_path / "a.png")
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(PIXELS)).save(turned := tmp_path / "turned.png", exif=exif)
    tensor = torch.from_numpy(PIXELS).permute(2, 0, 1)
    forms = [str(path), path.read_bytes(), turned, Image.open(turned), Image.open(path).convert("RGBA")]
    forms += [PIXELS / 255, PIXELS.astype(np.uint16) * 257, tensor, (tensor / 255).half(), tensor.numpy()]
    expected = toy().segment(PIXELS)
    assert len(expected)
    for result in toy().segment(forms):
        assert np.array_equal(result.segment_map, expected.segment_map)
        assert result.overlay() == expected.overlay()
    assert toy().segment(Image.new("I;16", (9, 7))).masks.shape == (0, 7, 9)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        ("nowhere.jpg", "nowhere.jpg: no such file"),
        (b"text", "image 1: not a PNG"),
        (None, "not NoneType"),
        (np.zeros((2, 3, 8, 8)), r"not \(2, 3, 8, 8\); give a batch as list"),
        (np.full((8, 8, 3), 200.0), "from 0 to 1, but these are from 200 to 200"),
        (torch.full((3, 8, 8), -2.1), "before any normalising"),
    ],
)
def test_a_bad_image_is_named(image, cause):
    with pytest.raises(InputError, match=cause):
        toy().segment([PIXELS, image])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"settings": {"selector.overlp": 1}}, "did you mean selector.overlap"),
        ({"settings": {"detections": "a.json"}}, "only `lsegment segment` takes it"),
        ({"settings": {"cache_dir": "cache"}}, "name it as module:Class"),
        ({"detector": len}, "not a class with a detect"),
        ({"selector": dict}, "not a subclass"),
        (
            {"selector": Heuristic(HeuristicSettings(), Categories([Category(1, "car")]))},
            "1 is 'person' here",
        ),
    ],
)
def test_a_wrong_call_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        toy(**options).segment(PIXELS)


def test_the_detector_is_built_once_and_given_batches():
    calls = []

    class Counting(Colours):
        def __init__(self, device):
            super().__init__(device)
            calls.append("built")

        def detect(self, images):
            calls.append(len(images))
            return super().detect(images)

    segmenter = toy(detector=Counting, settings={"resources": {"batch_size": 3}})
    segmenter.segment(PIXELS)
    assert len(segmenter.segment([PIXELS] * 5)) == 5
    assert calls == ["built", 1, 3, 2]


def test_a_fault_in_a_detector_keeps_its_own_exception():
    with pytest.raises(torch.OutOfMemoryError):
        toy(detector=Colours("cpu", fits=0)).segment([PIXELS] * 2)
    assert len(toy(detector=Colours("cpu", fits=1)).segment([PIXELS] * 3)) == 3


def test_a_built_selector_keeps_its_settings_and_gives_amodal_masks():
    class Completing(Heuristic):
        def decide(self, detections, evidence, settings):
            selection = super().decide(detections, evidence, settings)
            kept = np.flatnonzero(selection.decisions)[::-1].tolist()
            return replace(selection, amodal={i: detections.masks[i] for i in kept})

    settings = HeuristicSettings(min_score=0.1, overlap=1)
    result = toy(selector=Completing(settings, Categories([]))).segment(PIXELS)
    [found] = Colours("cpu").detect([PIXELS])
    assert 0.3 in result.scores
    assert np.array_equal(result.amodal, [found.masks[i].to_array() for i in result.kept])
    assert result.front_to_back.tolist() == list(range(len(result)))[::-1]
    assert toy().segment(PIXELS).amodal is None


def test_a_result_shows_as_a_picture():
    large = PIXELS.repeat(20, axis=0).repeat(20, axis=1)
    assert Image.open(io.BytesIO(toy().segment(large)._repr_png_())).size == (1024, 768)


def test_the_page_runs_and_imports_nothing_heavy():
    _, *examples, _ = blocks("python.md")
    script = [
        "import sys, lsegment",
        "assert not {'numpy', 'torch', 'ray'} & sys.modules.keys()",
        *examples,
        "assert 'ray' not in sys.modules",
    ]
    subprocess.run([sys.executable, "-c", "\n".join(script)], check=True)
    assert all(getattr(lsegment, name) for name in lsegment.__all__)
