"""The Python API. `lsegment` itself exports these names."""

from lsegment.api.candidates import as_detections
from lsegment.api.result import Result
from lsegment.api.segmenter import Segmenter

__all__ = ["Result", "Segmenter", "as_detections"]
