"""The graph of `train selector`: Ray Data finds candidates and features, and Ray Train fits the model."""

import posixpath
from collections.abc import Sequence
from functools import partial
from typing import Any

from lsegment.distributed.segment import prepare, through_pools
from lsegment.distributed.session import ray_session
from lsegment.distributed.train import RayTeam, train_on_ray
from lsegment.hub import HubModel
from lsegment.pipeline.detect import Detect
from lsegment.pipeline.examples import Labelled, MakeExamples
from lsegment.pipeline.plan import Plan
from lsegment.pipeline.stage import Item, require_mostly_usable, skipped_note
from lsegment.storage.claim import Claim
from lsegment.storage.workspace import Workspace
from lsegment.watcher import Watcher


def train_selector(sources: Sequence[Labelled], workspace: Workspace, watcher: Watcher) -> None:
    """One worker fits: the networks are so small that sharing their gradients would cost more than it saves."""
    plan, images = sources[0].plan, sum(source.count for source in sources)
    recipe, stages = plan.recipe, [MakeExamples(source.plan, source.seen) for source in sources]
    backbone = stages[0].backbone
    plan.cache.create()
    with workspace.working(recipe.resources.lease_seconds) as claim, ray_session():
        layout = prepare(recipe, images, plan.detects_with_networks, bool(backbone), claim, watcher)
        examples = {}
        for k, (source, stage) in enumerate(zip(sources, stages, strict=True)):
            watcher.progress(f"finding candidates and features of {source.count:,} images")
            items, detect = map(Item, source.index.records(source.limit)), Detect(source.plan, keep_data=True)
            examples[f"source {k}"] = through_pools(items, detect, stage, layout, claim).materialize()
        train_on_ray(
            partial(_fit, plan, backbone, list(examples), claim),
            workspace,
            watcher,
            layout.select.device,
            threads=recipe.resources.threads or 1,
            whole=examples,
        )


def _detector_name(plan: Plan) -> str:
    """A model may be published, so it does not record where a results file lay."""
    if plan.detections:
        return f"the results file {posixpath.basename(plan.detections)}"
    return plan.detector_name


def _fit(plan: Plan, backbone: HubModel | None, shards: list[str], claim: Claim, team: RayTeam) -> None:
    from lsegment.selection.posterior.fitting import Fitting

    items = [item for name in shards for item in team.items(name)]
    usable, errors = [item for item in items if not item.error], [item.error for item in items if item.error]
    require_mostly_usable(len(usable), errors)
    settings = plan.recipe.selector_training
    fitting = Fitting(
        [item.payload for item in usable], plan.categories.things, settings, plan.recipe.seed, team
    )
    fitting.run()
    about: dict[str, Any] = {
        "detector": settings.detector_name or _detector_name(plan),
        "images": sorted({str(item.digest) for item in usable}),
        "notes": skipped_note(errors),
    }
    claim.check()
    fitting.write(claim.folder, backbone, about)
