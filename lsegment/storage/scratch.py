"""A mapping that lives on disk, for what the driver must know about each of a million images."""

import json
import sqlite3
from collections.abc import Iterator, MutableMapping
from typing import Any


class Scratch(MutableMapping[Any, Any]):
    """Keys and values are JSON. Backed by a temporary SQLite file, which goes when the process does."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE pairs (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID")

    def __getitem__(self, key: Any) -> Any:
        row = self._db.execute("SELECT value FROM pairs WHERE key = ?", (json.dumps(key),)).fetchone()
        if row is None:
            raise KeyError(key)
        return json.loads(row[0])

    def __setitem__(self, key: Any, value: Any) -> None:
        self._db.execute("REPLACE INTO pairs VALUES (?, ?)", (json.dumps(key), json.dumps(value)))

    def __delitem__(self, key: Any) -> None:
        if not self._db.execute("DELETE FROM pairs WHERE key = ?", (json.dumps(key),)).rowcount:
            raise KeyError(key)

    def __iter__(self) -> Iterator[Any]:
        return (json.loads(key) for (key,) in self._db.execute("SELECT key FROM pairs"))

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM pairs").fetchone()[0])
