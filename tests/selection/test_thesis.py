from dataclasses import replace

import numpy as np
import pytest
import torch

from lsegment.datasets.images import decode_image
from lsegment.errors import InputError
from lsegment.generative.models import GenerativeModel
from lsegment.generative.reconstruct import Reconstructor
from lsegment.generative.settings import SIZES
from lsegment.pipeline.detect import Detect
from lsegment.pipeline.stage import Item
from lsegment.selection.base import Decision, Scene
from lsegment.selection.thesis import Dsam, Mpps
from lsegment.storage.models import ModelFolder
from lsegment.structures import Categories, Category, Detections, Mask
from tests.selection.transcription import Transcription
from tests.support import SAMPLE, THINGS, job_for, needs_sample, random_scene

both = pytest.mark.parametrize("kind", [Mpps, Dsam])


def build(kind, categories=THINGS, seed=0, **settings):
    return kind(kind.settings_class(**{"precision": "fp32"} | settings), categories, seed)


def assert_as_transcribed(selector, pixels, found, variants):
    """Returns how often each decision was made."""
    networks = Reconstructor(selector.folder, selector.kind, 100, selector.seed, "cpu")
    model = GenerativeModel(networks.model.architecture, selector.kind, selector.classes)
    names = [category["name"] for category in selector.folder.manifest["categories"]]
    wanted = [selector.categories[i].name for i in found.category_ids.tolist()]
    labels = [names.index(name) if name in names else len(names) for name in wanted]
    [evidence] = selector.gather([Scene(found, pixels)], "cpu")
    made = np.zeros(3, dtype=int)
    for variant in variants:
        settings = selector.settings.model_copy(update=variant)
        literal = Transcription(
            model.load_arrays(selector.folder.arrays(selector.kind)),
            networks.noise,
            pixels,
            found,
            labels,
            settings.sigma,
            settings.penalty,
            settings.border,
        )
        selected, background, changes = literal.run(settings.min_score)
        fused = literal.fuse(selected, settings.order)
        selection = selector.decide(found, evidence, settings)
        assert set(np.flatnonzero(selection.decisions == Decision.BACKGROUND)) == background
        assert set(np.flatnonzero(np.isfinite(selection.terms["covered"]))) == selected
        assert set(np.flatnonzero(selection.decisions == Decision.SELECTED)) == set(np.unique(fused)) - {-1}
        assert (selection.owners[evidence.cells.to_map()] == fused).all()
        for i, pair in changes.items():
            ours = (selection.terms["loss_change_selected"][i], selection.terms["loss_change_background"][i])
            assert ours == pytest.approx(pair, rel=1e-3, abs=2e-2)
        made += np.bincount(selection.decisions, minlength=3)
    return made


@both
def test_random_scenes_are_decided_as_the_transcription_decides_them(kind):
    selector, made = build(kind), 0
    for seed in range(8):
        rng = np.random.default_rng(seed)
        pixels, _, _, found = random_scene(
            seed, (int(rng.integers(30, 160)), int(rng.integers(30, 160))), 4, 5
        )
        variant = {
            "sigma": float(rng.choice([0.02, 0.05, 0.2])),
            "penalty": float(rng.choice([0, 0, 3])),
            "border": ["pad", "thesis"][seed % 2],
            "order": ["score", "occlusion"][seed // 2 % 2],
        }
        made += assert_as_transcribed(selector, pixels, found, [variant])
    assert (made > 3).all()


@needs_sample
@both
def test_real_candidates_are_decided_as_the_transcription_decides_them(kind, tmp_path):
    job = job_for(SAMPLE / "val/panoptic.json", tmp_path, detections=SAMPLE / "val/detections.json")
    items = Detect(job.plan, keep_data=True)([Item(record) for record in job.index.records(12)])
    selector, made = build(kind, job.plan.categories.things), 0
    for item in [item for item in items if 8 <= len(item.detections) <= 45][:3]:
        variants = [{}, {"border": "thesis", "order": "occlusion"}]
        made += assert_as_transcribed(selector, decode_image(item.data, ""), item.detections, variants)
    assert (made > 0).all()


@both
def test_a_flow_for_each_class_is_decided_alike(kind, tmp_path):
    architecture = SIZES["small"].model_copy(update={"class_embedding": 0})
    torch.manual_seed(0)
    model = GenerativeModel(architecture, kind.kind, len(THINGS))
    for parameter in model.objects.priors.parameters():
        torch.nn.init.normal_(parameter, std=0.05)
    about = {"architecture": architecture.model_dump(mode="json"), "categories": THINGS.to_coco()}
    ModelFolder.write(str(tmp_path), "generative", about, {kind.kind: model.to_arrays()})
    pixels, _, _, found = random_scene(1)
    assert assert_as_transcribed(build(kind, model=str(tmp_path)), pixels, found, [{}]).sum() == len(found)


@both
def test_an_image_is_decided_alike_whatever_shares_its_batch(kind):
    scenes = [Scene(found, pixels) for pixels, _, _, found in map(random_scene, range(40))]
    selector = build(kind)
    together = selector.gather(scenes, "cpu")
    for k in (0, 28, 39):  # Scene 28 straddles two passes through the networks.
        [alone] = build(kind).gather([scenes[k]], "cpu")
        np.testing.assert_allclose(alone.arrays["latent"], together[k].arrays["latent"], rtol=1e-4, atol=1e-2)
        first, second = (
            selector.decide(scenes[k].detections, e, selector.settings) for e in (alone, together[k])
        )
        assert first.decisions.tolist() == second.decisions.tolist()


@both
def test_half_precision_hardly_changes_a_decision(kind):
    scenes = [Scene(found, pixels) for pixels, _, _, found in map(random_scene, range(12))]

    def decisions(selector):
        pairs = zip(scenes, selector.gather(scenes, "cpu"), strict=True)
        return np.concatenate(
            [selector.decide(s.detections, e, selector.settings).decisions for s, e in pairs]
        )

    assert (decisions(build(kind)) == decisions(build(kind, precision="bf16"))).mean() > 0.95


def test_the_seed_sets_dsams_draws():
    pixels, _, _, found = random_scene(0)
    first, second = (build(Dsam, seed=seed).gather([Scene(found, pixels)], "cpu")[0] for seed in (0, 1))
    assert (first.arrays["latent"] != second.arrays["latent"]).any()


@both
def test_empty_images_empty_masks_and_black_pixels_select_nothing(kind):
    selector, size = build(kind), (5, 7)
    masks = (Mask.from_array(np.zeros(size, bool)), Mask.from_array(np.ones(size, bool)))
    two = Detections(
        size, np.array([[0, 0, 7, 5]] * 2), np.ones(2), np.array([1, 1]), masks, occlusion=np.zeros(2)
    )
    settings = selector.settings.model_copy(update={"sigma": 1e-6})
    for found in (two, two[:0]):
        [evidence] = selector.gather([Scene(found, np.zeros((*size, 3), np.uint8))], "cpu")
        assert not selector.decide(found, evidence, settings).decisions.any()


def test_categories_are_matched_by_name_and_unknown_ones_are_marked():
    pixels, _, _, found = random_scene(2)
    found = replace(found, category_ids=np.array([1, 3] * 4 + [3]))
    renumbered = Categories([Category(30, "Person"), Category(1, "widget")])
    moved = replace(found, category_ids=np.where(found.category_ids == 1, 30, 1))
    [usual] = build(Mpps).gather([Scene(found, pixels)], "cpu")
    selector = build(Mpps, renumbered)
    [other] = selector.gather([Scene(moved, pixels)], "cpu")
    people = found.category_ids == 1
    assert other.arrays["known_category"].tolist() == people.tolist()
    assert (usual.arrays["latent"][:, 0] == other.arrays["latent"][:, 0]).tolist() == people.tolist()
    assert "lacks widget" in selector.notes("any")[0]
    with pytest.raises(InputError, match="knows none of the run's categories"):
        build(Mpps, Categories([Category(1, "widget")]))
