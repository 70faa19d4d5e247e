"""Local paths and `s3://` URLs behind the same few functions. Every write replaces its file whole."""

import codecs
import hashlib
import json
import os
import posixpath
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import fsspec
import rapidjson

from lsegment.errors import InputError

PARTIAL_PREFIX = ".partial-"


def is_remote(path: str) -> bool:
    return "://" in path


def absolute(path: str) -> str:
    """The form in which a path is stored and sent to workers."""
    if not is_remote(path):
        return os.path.normpath(Path(path).expanduser().absolute())
    if not path.startswith("s3://") or "@" in path.split("/")[2] or "?" in path:
        # The URL is not echoed: it may hold a signature or a password.
        raise InputError(
            "a URL must be a plain s3://bucket/key; give credentials through the usual AWS settings"
        )
    return path.rstrip("/")


def join(folder: str, *names: str) -> str:
    return posixpath.join(folder, *names)


def filesystem(path: str) -> fsspec.AbstractFileSystem:
    if is_remote(path):
        # Other processes write these buckets, so a remembered listing would be stale.
        return fsspec.filesystem("s3", use_listings_cache=False)
    return fsspec.filesystem("file")


def exists(path: str) -> bool:
    return bool(filesystem(path).exists(path))


def is_folder(path: str) -> bool:
    return bool(filesystem(path).isdir(path))


def names_in(folder: str) -> list[str]:
    """The sorted names directly inside a folder; none if it does not exist."""
    try:
        entries = filesystem(folder).ls(folder, detail=False)
    except FileNotFoundError:
        return []
    own = folder.removeprefix("s3://")
    return sorted(posixpath.basename(entry.rstrip("/")) for entry in entries if entry.rstrip("/") != own)


def remove(path: str) -> None:
    """Delete a file or a whole folder, if it is there."""
    try:
        filesystem(path).rm(path, recursive=True) if is_folder(path) else filesystem(path).rm_file(path)
    except FileNotFoundError:
        return


@contextmanager
def reading(path: str) -> Iterator[IO[bytes]]:
    try:
        stream = filesystem(path).open(path, "rb") if is_remote(path) else Path(path).open("rb")  # noqa: SIM115
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file") from error
    except (IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{path}: {error.strerror or error}") from error
    with stream:
        yield stream


def read_bytes(path: str) -> bytes:
    with reading(path) as stream:
        return stream.read()


def read_json(path: str, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """Parse as a stream. A hook that takes objects away as they close keeps a huge file out of memory."""
    with reading(path) as stream:
        encoding = json.detect_encoding(stream.read(4))
        stream.seek(0)
        try:
            return rapidjson.load(codecs.getreader(encoding)(stream), object_hook=object_hook)
        except (rapidjson.JSONDecodeError, UnicodeError, RecursionError) as error:
            raise InputError(f"{path}: not valid JSON: {error}") from error


@contextmanager
def writing(path: str, durable: bool = False) -> Iterator[IO[bytes]]:
    """A stream whose content appears at `path` only if the block ends well.

    `durable` also survives a power cut, at the price of a disk flush.
    """
    if is_remote(path):
        upload = filesystem(path).open(path, "wb", autocommit=False)
        try:
            yield upload
            upload.close()
        except BaseException:
            upload.discard()
            raise
        upload.commit()
        return
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(PARTIAL_PREFIX + uuid.uuid4().hex)
    try:
        with partial.open("wb") as stream:
            yield stream
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: str, data: bytes, durable: bool = False) -> None:
    with writing(path, durable) as stream:
        stream.write(data)


def write_json(path: str, value: Any) -> None:
    write_bytes(path, json.dumps(value, indent=1).encode() + b"\n", durable=True)


def digest(*parts: Any) -> str:
    """A short content hash of bytes and of anything that JSON can hold."""
    state = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
        state.update(len(data).to_bytes(8, "little"))
        state.update(data)
    return state.hexdigest()[:32]


def file_digest(path: str) -> str:
    with reading(path) as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]  # type: ignore[arg-type]
