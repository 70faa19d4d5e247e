"""From a template to one file that needs nothing else, and the way values are written in it."""

import base64
import hashlib
import io
import json
from functools import cache
from pathlib import Path
from typing import Any, Literal

import jinja2
import numpy as np
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup
from PIL import Image

from lsegment import __version__
from lsegment.errors import RunError

MAX_BYTES = 20_000_000
_TEMPLATES = Path(__file__).with_name("templates")


def clip(text: Any, length: int = 300) -> str:
    """Both ends of a long text, since a path says most at its end."""
    text = str(text)
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"


def figure(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
    return "none" if value is None else clip(value, 80)


def points(fraction: float | None, signed: bool = False) -> str:
    return "-" if fraction is None else f"{100 * fraction:{'+' * signed}z.1f}"


def duration(seconds: float) -> str:
    for unit, length in (("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{1000 * seconds:.3g} ms"


def embedded(value: Any) -> Markup:
    """JSON that cannot end the element that holds it."""
    return htmlsafe_json_dumps(value, separators=(",", ":"), allow_nan=False)


def picture(pixels: np.ndarray, side: int, kind: Literal["jpeg", "png"] = "jpeg", quality: int = 80) -> str:
    """A data URL, at most `side` pixels long. It is made from bare pixels, so it holds no EXIF."""
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((side, side))
    image.save(buffer, kind, quality=quality)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {each.__name__: each for each in (clip, figure, points, duration, embedded)}
    environment.filters["pretty"] = lambda value: clip(
        json.dumps(value, indent=2, ensure_ascii=False), 50_000
    )
    script = "".join(
        (_TEMPLATES / name).read_text("utf-8") for name in ("masks.js", "viewer.js", "tables.js")
    )
    environment.globals |= {
        "version": __version__,
        "style": Markup((_TEMPLATES / "style.css").read_text("utf-8")),
        "script": Markup(script),
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    return environment


def render(template: str, **content: Any) -> bytes:
    page = _environment().get_template(template).render(content).encode(errors="backslashreplace")
    if len(page) >= MAX_BYTES:
        raise RunError(f"the page would have {len(page):,} bytes, and its limit is {MAX_BYTES:,}")
    return page
