"""The graph of `train generative` for DSA's decoder: Ray Data cuts the frames, and Ray Train fits it."""

import io
from collections.abc import Iterable
from functools import partial

import numpy as np
from PIL import Image

from lsegment.distributed import graph
from lsegment.distributed.resources import require_shared, settle_device
from lsegment.distributed.session import ray_session
from lsegment.distributed.train import RayTeam, train_on_ray
from lsegment.errors import InputError
from lsegment.generative.decoder.frames import log_sides
from lsegment.pipeline.crops import CutFrames
from lsegment.pipeline.recipe import Recipe
from lsegment.pipeline.stage import Item, require_mostly_usable, skipped_note
from lsegment.storage import files
from lsegment.storage.claim import Claim
from lsegment.storage.models import ModelFolder
from lsegment.storage.workspace import Workspace
from lsegment.structures import Categories
from lsegment.watcher import Watcher

IMAGES_PER_TASK = 128


def train_decoder(
    cut: CutFrames, items: Iterable[Item], recipe: Recipe, workspace: Workspace, watcher: Watcher
) -> None:
    """One worker fits, as it holds a posterior for every object."""
    with workspace.working(recipe.resources.lease_seconds) as claim, ray_session():
        device = settle_device(recipe.device, recipe.resources.gpu_wait_seconds, watcher)
        require_shared(claim)
        graph.configure(recipe.resources)
        watcher.say(f"Device: {device}")
        watcher.progress("cutting frames")
        frames = graph.as_tables(
            graph.listed(items, claim, IMAGES_PER_TASK), lambda some: graph.pack(cut(some))
        )
        fit, threads = partial(_fit, cut, recipe, claim), recipe.resources.threads
        train_on_ray(fit, workspace, watcher, device, threads=threads, whole={"frames": frames.materialize()})


def _fit(cut: CutFrames, recipe: Recipe, claim: Claim, team: RayTeam) -> None:
    import torch

    from lsegment.generative.decoder.training import DecoderTraining

    items = team.items("frames")
    usable, errors = [item for item in items if not item.error], [item.error for item in items if item.error]
    require_mostly_usable(len(usable), errors)
    crops, labels, sides = (
        np.concatenate([item.payload[key] for item in usable]) for key in ("crop", "label", "side")
    )
    if not len(labels):
        raise InputError(
            f"{cut.dataset.path}: has no object that lies inside its image with a quarter in view"
        )
    seen, labels = np.unique(labels, return_inverse=True)
    training = DecoderTraining(
        torch.from_numpy(crops), torch.from_numpy(labels), len(seen), recipe.generative, recipe.seed, team
    )
    training.run()
    about = {
        "architecture": cut.architecture.model_dump(mode="json"),
        "categories": Categories(c for k, c in enumerate(cut.things) if k in seen).to_coco(),
        "training": recipe.generative.decoder.model_dump(mode="json") | {"seed": recipe.seed},
        "counts": {"training": len(training.training), "validation": len(training.validation)},
        "log_sides": log_sides(sides, labels),
        "history": training.history,
        "images": sorted({str(item.digest) for item in usable}),
        "notes": skipped_note(errors),
    }
    claim.check()
    sheet = io.BytesIO()
    Image.fromarray(training.sheet()).save(sheet, "PNG")
    files.write_bytes(files.join(claim.folder, "sheet.png"), sheet.getvalue())
    ModelFolder.write(claim.folder, "generative", about, {"decoder": training.decoder.to_arrays()})
