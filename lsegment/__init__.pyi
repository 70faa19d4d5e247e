from lsegment.api import Result, Segmenter, as_detections
from lsegment.errors import InputError

__all__ = ["InputError", "Result", "Segmenter", "as_detections"]
__version__: str
