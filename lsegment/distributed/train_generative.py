"""The graph of `train generative`: Ray Data cuts the crops, and Ray Train fits the models."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lsegment.datasets.base import Dataset
from lsegment.distributed import graph
from lsegment.distributed.resources import require_shared, settle_device
from lsegment.distributed.session import ray_session
from lsegment.distributed.train import RayTeam, train_on_ray
from lsegment.errors import InputError
from lsegment.generative.contexts import BACKGROUND_LABEL
from lsegment.generative.settings import SIZES
from lsegment.pipeline.crops import CutCrops
from lsegment.pipeline.recipe import Recipe
from lsegment.pipeline.stage import Item, skipped_note
from lsegment.storage.claim import Claim
from lsegment.storage.models import ModelFolder
from lsegment.storage.workspace import Workspace
from lsegment.structures import Categories
from lsegment.watcher import Watcher

IMAGES_PER_TASK = 32


def train_generative(
    dataset: Dataset,
    items: Iterable[Item],
    images: int,
    recipe: Recipe,
    workspace: Workspace,
    watcher: Watcher,
) -> None:
    assert dataset.categories
    settings, things = recipe.generative, dataset.categories.things
    held_out = np.random.default_rng(recipe.seed).permutation(images) < max(
        round(images * settings.validation_share), 1
    )
    with workspace.working(recipe.resources.lease_seconds) as claim, ray_session():
        device = settle_device(recipe.device, recipe.resources.gpu_wait_seconds, watcher)
        require_shared(claim)
        graph.configure(recipe.resources)
        watcher.say(f"Device: {device} ({settings.workers} training worker{'s' * (settings.workers > 1)})")
        watcher.progress("cutting crops")
        cut = partial(_crop_table, CutCrops(dataset, things, settings, recipe.seed), held_out)
        crops = graph.as_tables(graph.listed(items, claim, IMAGES_PER_TASK), cut).materialize()

        counts: Counter[tuple[int, bool]] = Counter()
        digests: set[str] = set()
        errors: list[str] = []
        columns = crops.select_columns(["label", "validation", "digest", "error"], num_cpus=0)
        for batch in columns.iter_batches(batch_size=None, batch_format="pyarrow"):
            rows = batch.to_pydict()
            counts.update(
                pair for pair in zip(rows["label"], rows["validation"], strict=True) if pair[0] is not None
            )
            digests.update(filter(None, rows["digest"]))
            errors += filter(None, rows["error"])
        _require_enough(counts, dataset.path, settings.workers, errors)
        trained = [k for k in range(len(things)) if counts[k, False]]
        about = {
            "architecture": SIZES[settings.size].model_dump(mode="json"),
            "categories": Categories(c for k, c in enumerate(things) if counts[k, False]).to_coco(),
            "training": settings.model_dump(mode="json") | {"seed": recipe.seed},
            "images": sorted(digests),
            "notes": skipped_note(errors),
        }

        def part(background: bool, validation: bool) -> Any:
            wanted = ((pc.field("label") == BACKGROUND_LABEL) == background) & (
                pc.field("validation") == validation
            )
            return crops.map_batches(
                lambda table: table.filter(wanted), batch_format="pyarrow", num_cpus=0.25
            )

        train_on_ray(
            partial(_fit, recipe, trained, len(things), about, claim),
            workspace,
            watcher,
            device,
            settings.workers,
            recipe.resources.threads,
            split={"objects": part(False, False), "background": part(True, False)},
            whole={"objects validation": part(False, True), "background validation": part(True, True)},
        )


_SCHEMA = pa.schema(
    {
        "order": pa.int64(),
        "crop": pa.large_binary(),
        "label": pa.int64(),
        "validation": pa.bool_(),
        "digest": pa.string(),
        "error": pa.string(),
    }
)


def _crop_table(stage: CutCrops, held_out: np.ndarray, items: list[Item]) -> pa.Table:
    """A row for each crop, and one for each image that gives its digest or its error."""
    rows: list[dict[str, Any]] = []
    for item in stage(items):
        position = item.record.position
        rows.append({"digest": item.digest, "error": item.error})
        if item.error is None:
            rows += (
                {
                    "order": position << 20 | k,
                    "crop": crop.tobytes(),
                    "label": label,
                    "validation": bool(held_out[position]),
                }
                for k, (crop, label) in enumerate(
                    zip(item.payload["crop"], item.payload["label"].tolist(), strict=True)
                )
            )
    return pa.Table.from_pylist(rows, _SCHEMA)


def _require_enough(counts: Counter[tuple[int, bool]], source: str, workers: int, errors: list[str]) -> None:
    for background, name in ((False, "object"), (True, "background")):
        for validation, least in ((False, 2 * workers), (True, 1)):
            found = sum(
                n for (k, v), n in counts.items() if (k == BACKGROUND_LABEL) == background and v == validation
            )
            if found < least:
                use = "validation" if validation else "training"
                advice = errors[0] if errors else "give more images, or lower generative.min_side"
                raise InputError(f"{source}: only {found} {name} crops for {use}; {advice}")


def _fit(
    recipe: Recipe, trained: list[int], things: int, about: dict[str, Any], claim: Claim, team: RayTeam
) -> None:
    import torch

    from lsegment.generative.diagnostics import diagnose
    from lsegment.generative.training import PARTS, Crops, Training

    settings = recipe.generative
    side = SIZES[settings.size].side
    # A class met only in validation is judged as an object of any class. Background's label, -1, becomes 0.
    labels = np.append(np.full(things, len(trained)), 0)
    labels[trained] = np.arange(len(trained))

    def load(name: str) -> Crops:
        table = pa.concat_tables(
            team.shard(name).iter_batches(batch_size=None, batch_format="pyarrow")
        ).sort_by("order")
        pixels = torch.frombuffer(bytearray().join(table["crop"].to_pylist()), dtype=torch.uint8)
        return Crops(pixels.view(-1, side, side, 4), torch.from_numpy(labels[table["label"].to_numpy()]))

    validation = {part: load(f"{part} validation") for part in PARTS}
    training = Training(settings, len(trained), recipe.seed, team)
    training.run({part: load(part) for part in PARTS}, validation)
    if team.rank == 0:
        team.tell("scoring the validation crops")
        names = [category["name"] for category in about["categories"]]
        weights: dict[str, dict[str, np.ndarray]] = {}
        tables = {}
        for kind, model in training.kinds.items():
            weights[kind] = model.to_arrays()
            tables[kind] = diagnose(
                model.load_arrays(weights[kind]), validation, names, settings.sigma, team.device
            )
        claim.check()
        ModelFolder.write(
            claim.folder,
            "generative",
            about | {"tables": tables, "history": training.state["history"]},
            weights,
        )
