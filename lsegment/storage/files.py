"""Local paths and `s3://` URLs behind the same few functions. Every write replaces its file whole."""

import codecs
import functools
import hashlib
import json
import os
import posixpath
import shutil
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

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


def entries_in(folder: str) -> dict[str, bool]:
    """The names directly inside a folder, sorted, each with whether it is a folder. Empty if it is absent."""
    try:
        if is_remote(folder):
            found = [(name, info["type"] == "directory") for name, info in _list_objects(folder).items()]
        else:
            with os.scandir(folder or "/") as entries:
                found = [(entry.name, entry.is_dir()) for entry in entries]
    except FileNotFoundError:
        return {}
    except (NotADirectoryError, PermissionError) as error:
        raise InputError(f"{folder}: {error.strerror or error}") from error
    return dict(sorted(found))


def _list_objects(folder: str) -> dict[str, dict[str, Any]]:
    own = folder.removeprefix("s3://")
    listed = filesystem(folder).ls(folder, detail=True)
    return {posixpath.basename(i["name"].rstrip("/")): i for i in listed if i["name"].rstrip("/") != own}


def names_in(folder: str) -> list[str]:
    return list(entries_in(folder))


def leads_back(folder: str) -> bool:
    """Whether a folder is, through links, one of the folders above it."""
    path = Path(folder)
    return not is_remote(folder) and path.is_symlink() and any(map(path.samefile, path.parents))


def printable(text: str) -> str:
    """A file name that is not UTF-8, with its stray bytes as escapes, so that tables can hold it."""
    return text.encode(errors="backslashreplace").decode()


class Stamps:
    """Cheap marks that change when a file does: size and time, or the ETag from one listing per folder."""

    def __init__(self) -> None:
        self._folder = functools.lru_cache(maxsize=64)(self._etags)

    def of(self, path: str) -> str | None:
        if is_remote(path):
            return self._folder(posixpath.dirname(path)).get(posixpath.basename(path))
        try:
            status = Path(path).stat()
        except (OSError, ValueError):
            return None
        return f"{status.st_size}:{status.st_mtime_ns}"

    def has_content(self, path: str) -> bool:
        """A power cut can leave a local file empty."""
        return not (self.of(path) or "0:").startswith("0:")

    @staticmethod
    def _etags(folder: str) -> dict[str, str | None]:
        try:
            return {name: info.get("ETag") for name, info in _list_objects(folder).items()}
        except FileNotFoundError:
            return {}


class Found(NamedTuple):
    modified: float
    size: int
    path: str


def walk(folder: str) -> Iterator[Found]:
    """Every file below a folder."""
    for path, info in filesystem(folder).find(folder, detail=True).items():
        if is_remote(folder):
            yield Found(info["LastModified"].timestamp(), info["size"], f"s3://{path}")
        else:
            yield Found(info["mtime"], info["size"], path)


def remove_file(path: str) -> None:
    with suppress(FileNotFoundError):
        filesystem(path).rm_file(path)


def remove(path: str) -> None:
    """Delete a file or a whole folder, if it is there. The path is never taken as a pattern."""
    if not is_folder(path) or Path(path).is_symlink():
        remove_file(path)
    elif is_remote(path):
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(remove_file, [found.path for found in walk(path)]))
    else:
        shutil.rmtree(path)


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


def create(path: str, data: bytes) -> bool:
    """Write a file only if there is none. Of several who try at once, one succeeds."""
    try:
        if is_remote(path):
            filesystem(path).pipe_file(path, data, mode="create")
            return True
        partial = Path(path).with_name(PARTIAL_PREFIX + uuid.uuid4().hex)
        write_bytes(str(partial), data)
        try:
            Path(path).hardlink_to(partial)
        finally:
            partial.unlink()
    except FileExistsError:
        return False
    return True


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
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]  # type: ignore[call-overload]
