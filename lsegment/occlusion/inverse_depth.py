"""The occlusion score of the thesis (section 4.3): the mean inverse depth over a mask."""

import numpy as np

from lsegment.structures import Detections


def inverted(depth: np.ndarray) -> np.ndarray:
    """Inverse depth; NaN where the depth is not a positive number."""
    return np.divide(1.0, depth, out=np.full(depth.shape, np.nan), where=depth > 0, dtype=np.float64)


def mask_means(inverse_depth: np.ndarray, detections: Detections) -> np.ndarray:
    """Values that are not finite are missing.

    A mask with no value under it, as happens with sparse lidar, takes the mean over its extent. Failing
    that it is as far as anything in the image.
    """
    known = np.isfinite(inverse_depth)
    farthest = inverse_depth.min(where=known, initial=np.inf) if known.any() else 0.0
    scores = np.full(len(detections), farthest, dtype=np.float64)
    for i, mask in enumerate(detections.masks):
        x0, y0, x1, y1 = mask.extent
        around = known[y0:y1, x0:x1]
        under = around & mask.crop()
        values = inverse_depth[y0:y1, x0:x1][under if under.any() else around]
        if len(values):
            scores[i] = values.mean(dtype=np.float64)
    return scores
