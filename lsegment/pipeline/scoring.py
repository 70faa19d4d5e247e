"""The columns of an image's row that hold it against its truth."""

from typing import Any

from lsegment.errors import InputError, describe
from lsegment.evaluation.counting import counted, things_in
from lsegment.evaluation.pq import count_image, pack_counts
from lsegment.pipeline.plan import Plan
from lsegment.pipeline.stage import Item
from lsegment.storage import files
from lsegment.storage.models import pack_arrays
from lsegment.structures import Panoptic, Size


def score_item(plan: Plan, item: Item, size: Size | None) -> dict[str, Any]:
    """A failed image predicts nothing, so its true segments count as misses. Bad truth raises `InputError`."""
    truth, categories = plan.truth(item.record, size), plan.categories
    true_things = things_in(truth, categories)

    def scores(prediction: Panoptic | None) -> dict[str, Any]:
        prediction = Panoptic.void(truth.size) if prediction is None else prediction
        columns = {"pq_counts": pack_counts(count_image(truth, prediction, categories), categories)}
        things = things_in(prediction, categories)
        return columns | (
            {} if true_things is None or things is None else counted(true_things, things)._asdict()
        )

    row = {"truth_digest": files.digest(pack_arrays(truth.to_arrays())), **scores(item.panoptic)}
    if plan.baseline:
        row |= {f"baseline_{name}": value for name, value in scores(item.baseline).items()}
    if plan.dataset.has_amodal and plan.selector_class.completes_masks:
        from lsegment.evaluation.amodal import count_amodal

        masks = [] if item.error else list(item.payload.amodal.values())
        try:
            row["amodal_counts"] = count_amodal(plan.dataset.amodal(item.record, truth.size), masks)._asdict()
        except InputError as error:  # The visible masks were sound, so PQ stands.
            row["truth_error"] = files.printable(describe(error))
    return row
