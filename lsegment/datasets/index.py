"""The list of a source's images and what belongs to each, kept on disk so that memory stays flat."""

import json
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, Literal

import rapidjson

from lsegment.storage import files

ImageId = int | str
Attachment = Literal["truth", "results", "stuff", "row"]


@dataclass(frozen=True)
class Record:
    """One input image, without pixels. `truth`, `results` and `stuff` are JSON lists, parsed by workers."""

    position: int
    image_id: ImageId
    file_name: str
    path: str
    png_name: str
    """Below the run's `panoptic/`; no other record has it."""
    height: int | None
    width: int | None
    """As the annotation file states them."""
    truth: str
    results: str
    stuff: str


def parse_id(value: Any) -> ImageId:
    """Strings stay strings; 7.0, as pandas writes it, is 7."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int | str):
        raise ValueError(f"the id {value!r} is neither a whole number nor a string")
    return value


def id_from_name(file_name: str) -> int:
    """The same in every run, and small enough for a JavaScript number."""
    return int(files.digest(file_name), 16) % 2**53


def _writable(part: str) -> str:
    """Short enough for any file system, with room for what makes it unique."""
    return part.replace("\0", "_").encode()[:200].decode(errors="ignore")


class Index:
    """Backed by a temporary SQLite file, which goes when the process does."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.executescript("""
            CREATE TABLE images (key TEXT UNIQUE, png TEXT UNIQUE, fields TEXT);
            CREATE TABLE attached (kind TEXT, key TEXT, entry TEXT);
            CREATE INDEX attached_to ON attached (key, kind);
        """)
        self.string_ids = False
        """Whether some id does not fit a 64-bit integer column."""

    def add_image(
        self,
        image_id: ImageId,
        file_name: str,
        path: str,
        height: int | None = None,
        width: int | None = None,
    ) -> None:
        if "://" in file_name and ("?" in file_name or "@" in file_name):  # It may hold a secret: no echo.
            raise ValueError(f"image {len(self) + 1} has a URL for its file_name")
        if image_id in self:
            raise ValueError(f"the image id {image_id!r} is used twice")
        self.string_ids |= isinstance(image_id, str) or abs(image_id) >= 2**63
        png = self._free_png_name(file_name, image_id)
        fields = json.dumps([image_id, file_name, path, png, height, width])
        self._db.execute("INSERT INTO images VALUES (?, ?, ?)", (str(image_id), png.casefold(), fields))

    def _free_png_name(self, file_name: str, image_id: ImageId) -> str:
        """`a.png` for `a.jpg`; `a.jpg.png` if that is taken. No part of it climbs out of a folder."""
        parts = [_writable(part) for part in file_name.replace("\\", "/").split("/") if part.strip(".")]
        # No folder ends like a PNG, so none can stand where one is to be written.
        folders = [part + "_" * part.lower().endswith(".png") for part in parts[:-1]]
        name = PurePosixPath(*folders, *parts[-1:] or ["image"])
        for choice in (str(name.with_suffix(".png")), f"{name}.png"):
            if not self._db.execute("SELECT 1 FROM images WHERE png = ?", (choice.casefold(),)).fetchone():
                return choice
        return f"{name}.{files.digest(image_id)}.png"

    def attach(self, kind: Attachment, image_id: ImageId, entry: Any) -> None:
        """The image may be added later, or never."""
        self._db.execute(
            "INSERT INTO attached VALUES (?, ?, ?)", (kind, str(image_id), rapidjson.dumps(entry))
        )

    def attached(self, kind: Attachment, image_id: ImageId) -> str:
        """The image's entries as a JSON list, in the order of their file."""
        rows = self._db.execute(
            "SELECT entry FROM attached WHERE key = ? AND kind = ? ORDER BY rowid", (str(image_id), kind)
        )
        return "[" + ",".join(entry for (entry,) in rows) + "]"

    def stray_truth(self) -> tuple[int, int, str | None]:
        """How many annotated images are not listed, out of how many, and the id of one."""
        strays, annotated, example = self._db.execute("""
            SELECT count(stray), count(*), min(stray) FROM (
                SELECT CASE WHEN key NOT IN (SELECT key FROM images) THEN key END AS stray
                FROM attached WHERE kind = 'truth' GROUP BY key
            )
        """).fetchone()
        return strays, annotated, example

    def __contains__(self, image_id: ImageId) -> bool:
        return self._db.execute("SELECT 1 FROM images WHERE key = ?", (str(image_id),)).fetchone() is not None

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM images").fetchone()[0])

    def count(self, limit: int | None) -> int:
        return min(len(self), limit or len(self))

    def records(self, limit: int | None = None) -> Iterator[Record]:
        rows = self._db.execute("SELECT fields FROM images ORDER BY rowid LIMIT ?", (limit or -1,))
        for position, (fields,) in enumerate(rows):
            yield self._record(position, fields)

    def record(self, image_id: ImageId) -> Record | None:
        query = "SELECT rowid - 1, fields FROM images WHERE key = ?"
        row = self._db.execute(query, (str(image_id),)).fetchone()
        return self._record(*row) if row else None

    def _record(self, position: int, fields: str) -> Record:
        image_id, *rest = json.loads(fields)
        attached = (self.attached(kind, image_id) for kind in ("truth", "results", "stuff"))
        return Record(position, image_id, *rest, *attached)

    def ids(self, limit: int | None = None) -> Iterator[ImageId]:
        for (fields,) in self._db.execute("SELECT fields FROM images ORDER BY rowid LIMIT ?", (limit or -1,)):
            yield json.loads(fields)[0]

    def annotated(self) -> Iterator[Record]:
        """Bare records of the images that have truth, listed or not: panopticapi reads no `images`."""
        keys = self._db.execute(
            "SELECT key FROM attached WHERE kind = 'truth' GROUP BY key ORDER BY min(rowid)"
        )
        for position, (key,) in enumerate(keys):
            yield Record(position, key, "", "", "", None, None, self.attached("truth", key), "[]", "[]")
