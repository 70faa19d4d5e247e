"""The Parquet tables of a run."""

import pyarrow as pa

_SEGMENT = pa.struct(
    [("id", pa.int64()), ("category_id", pa.int64()), ("area", pa.int64()), ("bbox", pa.list_(pa.int64()))]
)
_MATCHES = [("tp", pa.int64()), ("fp", pa.int64()), ("fn", pa.int64())]
_COUNTS = pa.struct([("floor", pa.int64()), ("category_id", pa.int64()), ("iou", pa.float64()), *_MATCHES])
_QUALITY = {"pq_counts": pa.list_(_COUNTS), "count_right": pa.bool_(), "labels_right": pa.bool_()}
_AMODAL = pa.struct(
    {"objects": pa.int64(), "iou": pa.float64(), "pairs": pa.int64(), "pairs_right": pa.int64()}
)


def id_type(string_ids: bool) -> pa.DataType:
    return pa.string() if string_ids else pa.int64()


def images_schema(string_ids: bool) -> pa.Schema:
    return pa.schema(
        [
            ("image_id", id_type(string_ids)),
            ("file_name", pa.string()),
            ("status", pa.string()),
            ("error", pa.string()),
            ("png", pa.string()),
            ("width", pa.int64()),
            ("height", pa.int64()),
            ("candidates", pa.int64()),
            ("selected", pa.int64()),
            ("uncertainty", pa.float64()),
            ("caveat", pa.string()),
            ("segments", pa.list_(_SEGMENT)),
            *_QUALITY.items(),
            *((f"baseline_{name}", kind) for name, kind in _QUALITY.items()),
            ("amodal_counts", _AMODAL),
            ("truth_error", pa.string()),
            ("detect_seconds", pa.float64()),
            ("select_seconds", pa.float64()),
            ("write_seconds", pa.float64()),
            ("computed", pa.list_(pa.string())),
            ("image_digest", pa.string()),
            ("truth_digest", pa.string()),
            ("input_stamp", pa.string()),
        ]
    )


def candidates_schema(string_ids: bool) -> pa.Schema:
    """The columns of every selector. Each adds its own terms."""
    return pa.schema(
        [
            ("image_id", id_type(string_ids)),
            ("candidate", pa.int64()),
            ("bbox", pa.list_(pa.float64())),
            ("score", pa.float64()),
            ("category_id", pa.int64()),
            ("detector_category_id", pa.int64()),
            ("area", pa.int64()),
            ("occlusion", pa.float64()),
            ("decision", pa.string()),
            ("segment_id", pa.int64()),
            ("visible_area", pa.int64()),
        ]
    )


PQ_SCHEMA = pa.schema(
    [
        ("floor", pa.int64()),
        ("name", pa.string()),
        ("category_id", pa.int64()),
        ("isthing", pa.bool_()),
        ("pq", pa.float64()),
        ("sq", pa.float64()),
        ("rq", pa.float64()),
        *_MATCHES,
        ("n", pa.int64()),
    ]
)
