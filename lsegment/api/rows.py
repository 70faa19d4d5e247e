"""The columns that a Ray dataset gains."""

from typing import Any

import pyarrow as pa

from lsegment.api.result import Result
from lsegment.datasets.images import encode_panoptic_png
from lsegment.datasets.segmentation import format_mask
from lsegment.pipeline.stage import Item
from lsegment.pipeline.write import segment_ids
from lsegment.storage import files
from lsegment.structures import Categories

_SEGMENT = {
    "id": pa.int64(),
    "category_id": pa.int64(),
    "name": pa.string(),
    "area": pa.int64(),
    "bbox": pa.list_(pa.int64()),
    "iscrowd": pa.int64(),
    "score": pa.float64(),
    "candidate": pa.int64(),
    "amodal_rle": pa.string(),
}
SCHEMA = pa.schema(
    {
        "error": pa.string(),
        "panoptic_png": pa.large_binary(),
        "segments": pa.list_(pa.struct(_SEGMENT)),
        "uncertainty": pa.float64(),
        "caveat": pa.string(),
    }
)


def row_of(categories: Categories, item: Item) -> dict[str, Any]:
    if item.error:
        return {"error": files.printable(item.error)}
    result = Result(item, item, categories)
    whole = {i: format_mask(mask)["counts"] for i, mask in (item.payload.amodal or {}).items()}
    return {
        "panoptic_png": encode_panoptic_png(item.result.to_colours(segment_ids(len(item.result)))),
        "segments": [each | {"amodal_rle": whole.get(each["candidate"])} for each in result.segments],
        "uncertainty": result.uncertainty,
        "caveat": result.caveat,
    }
