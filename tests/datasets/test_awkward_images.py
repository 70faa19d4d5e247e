import io
import os
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

from lsegment.datasets import images
from lsegment.datasets.images import checked_size, decode_image
from lsegment.errors import InputError
from tests.datasets.layouts import SIZE, block, opened, save, write
from tests.support import job_for, rle, rows


def decoded(path):
    pixels = decode_image(path.read_bytes(), str(path))
    assert pixels.dtype == np.uint8 and checked_size(path.read_bytes(), str(path)) == pixels.shape[:2]
    return pixels.astype(int)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_the_image_upright(suffix, orientation, tmp_path):
    upright = block(0, 0, 16, 8, (32, 48)).astype(np.uint8) * 255
    turned = upright.T if orientation > 4 else upright
    rows_step, columns_step = [(1, 1), (1, -1), (-1, -1), (-1, 1), (1, 1), (-1, 1), (-1, -1), (1, -1)][
        orientation - 1
    ]
    exif = Image.Exif()
    exif[274] = orientation
    path = save(tmp_path / f"a.{suffix}", turned[::rows_step, ::columns_step].copy(), exif=exif)
    assert np.array_equal(decoded(path)[..., 0] > 127, upright > 127)


@pytest.mark.parametrize(
    ("name", "mode", "value", "expected"),
    [
        ("a.png", "L", 90, (90, 90, 90)),
        ("a.png", "1", 1, (255, 255, 255)),
        ("a.png", "LA", (90, 255), (90, 90, 90)),
        ("a.png", "I;16", 90 * 257, (90, 90, 90)),
        ("a.tiff", "I;16B", 90 * 257, (90, 90, 90)),
        ("a.tiff", "F", 0.2, (51, 51, 51)),
        ("a.png", "P", (200, 30, 60), (200, 30, 60)),
        ("a.PNG", "RGBA", (200, 30, 60, 9), (200, 30, 60)),
        ("a.JPG", "CMYK", (55, 225, 195, 0), (200, 30, 60)),
        ("a.tif", "CMYK", (55, 225, 195, 0), (200, 30, 60)),
        ("a.webp", "RGB", (200, 30, 60), (200, 30, 60)),
        ("a.bmp", "RGB", (200, 30, 60), (200, 30, 60)),
    ],
)
def test_every_mode_becomes_rgb(name, mode, value, expected, tmp_path):
    pixels = decoded(save(tmp_path / name, Image.new(mode, (16, 8), value)))
    assert pixels.shape == (8, 16, 3) and np.abs(pixels - expected).max() <= 2


@pytest.mark.filterwarnings("error")
def test_holes_in_a_float_image_do_not_darken_it(tmp_path):
    path = save(tmp_path / "a.tif", np.array([[0.2, np.nan]], dtype=np.float32))
    assert decoded(path)[0, :, 0].tolist() == [51, 0]


def test_the_limit_on_pixels_is_checked_before_decoding(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 599)
    with pytest.raises(InputError, match="limit of 599 pixels"):
        checked_size(save(tmp_path / "a.png").read_bytes()[:60], "a.png")


def test_a_folder_as_people_keep_it(tmp_path):
    wanted = ["B.JPEG", "a.jpg", "a.png", "été 2024/deep/c d.webp"]
    for name in [*wanted, ".hidden.png", "._a.jpg", ".cache/e.png", "__MACOSX/a.jpg", "a.depth.png"]:
        save(tmp_path / name)
    write(tmp_path / "Thumbs.db", "")
    (tmp_path / "loop").symlink_to(tmp_path)
    _, records = opened(tmp_path)
    assert [record.file_name for record in records] == wanted
    assert [r.png_name for r in records] == ["B.png", "a.png", "a.png.png", "été 2024/deep/c d.png"]
    (tmp_path / "B.JPEG").unlink()
    assert [record.image_id for record in opened(tmp_path)[1]] == [r.image_id for r in records[1:]]


def run_on(tmp_path, entries, results, *assignments):
    source = write(tmp_path / "in/a.json", {"images": entries, "categories": [{"id": 1, "name": "cat"}]})
    found = [{"image_id": i, "category_id": 1, "score": 0.9, "segmentation": rle(m)} for i, m in results]
    detections = write(tmp_path / "results.json", found)
    job_for(source, tmp_path / "out/run", "max_failed=1", *assignments, detections=detections).run()
    return rows(tmp_path / "out/run")


def test_a_bad_image_fails_alone_and_a_single_pixel_does_not(tmp_path):
    folder = tmp_path / "in/images"
    save(folder / "0.png", np.zeros((1, 1), dtype=np.uint8))
    save(folder / "1.png")
    noise = np.random.default_rng(0).integers(0, 255, (*SIZE, 3), dtype=np.uint8)
    (folder / "2.png").write_bytes(save(folder / "cut.jpg", noise).read_bytes()[:-200])
    write(folder / "3.png", "")
    save(folder / "5.png")
    save(folder / "6.png")
    entries = [{"id": k, "file_name": f"{k}.png"} for k in range(7)]
    entries[1] |= {"width": 31, "height": 20}
    results = [(0, np.ones((1, 1))), (5, np.ones((2, 2))), *[(6, block(0, 0, 2, 2))] * 5001]
    first, *failed = run_on(tmp_path, entries, results)
    assert first["status"] == "ok" and [segment["area"] for segment in first["segments"]] == [1]
    causes = ["says 31x20", "damaged", "empty", "no such file", "a mask is 2x2", "limit of 5,000"]
    assert [cause in row["error"] for cause, row in zip(causes, failed, strict=True)] == [True] * 6


def test_every_file_name_gets_its_own_png_inside_the_run(tmp_path):
    long = "é" * 125
    names = ["../up.png", "../../top.png", "sub\\win.png", str(tmp_path / "absolute.png")]
    names += [f"{long}.jpg", f"{long}.bmp", "x.jpg", "x.png/y.jpg", "z.png/y.jpg", "z.jpg"]
    for name in names:
        save(os.path.normpath(tmp_path / "in/images" / name.replace("\\", "/")))
    done = run_on(tmp_path, [{"id": k, "file_name": name} for k, name in enumerate(names)], [])
    written = {
        str(p.relative_to(tmp_path / "out/run")) for p in (tmp_path / "out").rglob("*.png") if p.is_file()
    }
    assert written == {row["png"] for row in done} and len(written) == len(names)
    assert all(name.startswith("panoptic/") and ".." not in name for name in written)


@pytest.mark.parametrize("progressive", [False, True])
def test_the_quick_check_of_a_jpeg_refuses_what_decoding_refuses(progressive):
    rng, stream = np.random.default_rng(0), io.BytesIO()
    Image.fromarray(rng.integers(0, 256, (96, 96, 3), dtype=np.uint8)).save(
        stream, "JPEG", progressive=progressive
    )

    def passes(check, data):
        with suppress(InputError):
            check(data, "a.jpg")
            return True
        return False

    sound, verdicts = stream.getvalue(), []
    for start in rng.integers(700, len(sound) - 600, 100):
        for data in (sound[:start], sound[:start] + rng.bytes(200) + sound[start + 200 :]):
            verdicts.append(passes(decode_image, data))
            assert passes(checked_size, data) == verdicts[-1]
    assert passes(checked_size, sound + b"a trailer") and set(verdicts) == {False, True}
