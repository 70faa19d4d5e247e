"""Reading a written page without a browser."""

import base64
import io
import json
import re
from pathlib import Path

from PIL import Image

HOSTILE = """<img src=x onerror=alert(1)>'"&amp;{{7*7}}<!--<script>"""


def text_of(run):
    return (Path(run) / "report.html").read_text()


def gallery_of(run):
    return json.loads(re.search(r'id="gallery">(.*?)</script>', text_of(run))[1])


def pictures_in(run):
    found = re.findall(r"data:image/\w+;base64,([\w+/=]+)", text_of(run))
    return [Image.open(io.BytesIO(base64.b64decode(each))) for each in found]
