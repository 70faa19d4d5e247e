"""The files by which our own folders are known, so that listings of images pass over them."""

RUN_MARKER = ".lsegment-run"
CACHE_MARKER = ".lsegment-cache"
MARKERS = (RUN_MARKER, CACHE_MARKER, "export-yolo.json", "export-semantic.json", "export-overlays.json")
