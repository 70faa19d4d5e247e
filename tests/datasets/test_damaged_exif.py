import io

import pytest
from PIL import Image

from lsegment.datasets.images import checked_size, decode_image


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_damaged_exif_over_sound_pixels_turns_nothing(kind):
    file = io.BytesIO()
    Image.new("RGB", (5, 3)).save(file, kind, exif=b"Exif\x00\x00not a TIFF header")
    assert decode_image(file.getvalue(), "a").shape[:2] == checked_size(file.getvalue(), "a") == (3, 5)
