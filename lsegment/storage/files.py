"""Local paths and `s3://` URLs behind the same few functions. Every write replaces its file whole."""

import codecs
import hashlib
import io
import itertools
import json
import os
import posixpath
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import rapidjson

from lsegment.errors import InputError
from lsegment.storage import s3
from lsegment.storage.scratch import Scratch

PARTIAL_PREFIX = ".partial-"
S3_BLOCK = 16 * 2**20


def is_remote(path: str) -> bool:
    return path.startswith("s3://")


def absolute(path: str) -> str:
    """The form in which a path is stored and sent to workers."""
    if "://" not in path:
        return os.path.normpath(Path(path).expanduser().absolute())
    if not is_remote(path) or not path.split("/")[2] or "@" in path.split("/")[2] or "?" in path:
        # The URL is not echoed: it may hold a signature or a password.
        raise InputError(
            "a URL must be a plain s3://bucket/key; give credentials through the usual AWS settings"
        )
    return path.rstrip("/")


def real(path: str) -> str:
    return path if is_remote(path) else os.path.realpath(path)


def is_within(path: str, folder: str) -> bool:
    """Or the folder itself, whatever links lead there."""
    return (real(path) + "/").startswith(real(folder).rstrip("/") + "/")


def join(folder: str, *names: str) -> str:
    return posixpath.join(folder, *names)


def exists(path: str) -> bool:
    return s3.is_object(path) or s3.is_folder(path) if is_remote(path) else os.path.exists(path)  # noqa: PTH110


def is_folder(path: str) -> bool:
    return s3.is_folder(path) if is_remote(path) else os.path.isdir(path)  # noqa: PTH112


def entries_in(folder: str) -> dict[str, bool]:
    """The names directly inside a folder, sorted, each with whether it is a folder. Empty if it is absent."""
    try:
        if is_remote(folder):
            found = [(name, info is None) for name, info in s3.listing(folder)]
        else:
            with os.scandir(folder or "/") as entries:
                found = [(entry.name, entry.is_dir()) for entry in entries]
    except FileNotFoundError:
        return {}
    except (NotADirectoryError, PermissionError) as error:
        raise InputError(f"{folder}: {error.strerror or error}") from error
    return dict(sorted(found))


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
        self._listed, self._etags = Scratch(), Scratch()

    def of(self, path: str) -> str | None:
        if is_remote(path):
            if (folder := posixpath.dirname(path)) not in self._listed:
                self._etags.update((join(folder, name), i["ETag"]) for name, i in s3.listing(folder) if i)
                self._listed[folder] = True
            return self._etags.get(path)
        try:
            status = Path(path).stat()
        except (OSError, ValueError):
            return None
        return f"{status.st_size}:{status.st_mtime_ns}"

    def has_content(self, path: str) -> bool:
        """A power cut can leave a local file empty."""
        return not (self.of(path) or "0:").startswith("0:")


class Found(NamedTuple):
    modified: float
    size: int
    path: str


def walk(folder: str) -> Iterator[Found]:
    """Every file below a folder, as it is met. Links are files, and are not followed."""
    if is_remote(folder):
        for name, info in s3.listing(folder, deep=True):
            if info:
                yield Found(info["LastModified"].timestamp(), info["Size"], f"{folder}/{name}")
        return
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from walk(entry.path)
            else:
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    yield Found(status.st_mtime, status.st_size, entry.path)


def remove_file(path: str) -> None:
    with suppress(FileNotFoundError):
        if is_remote(path):
            s3.call("delete_object", path)
        else:
            Path(path).unlink()


def remove_files(paths: Iterable[str]) -> None:
    remaining = iter(paths)
    with ThreadPoolExecutor(10) as pool:
        while some := list(itertools.islice(remaining, 1000)):
            list((pool.map if is_remote(some[0]) else map)(remove_file, some))


def remove(path: str) -> None:
    """Delete a file or a whole folder, if it is there. The path is never taken as a pattern."""
    if not is_folder(path) or Path(path).is_symlink():
        remove_file(path)
    elif is_remote(path):
        remove_files(found.path for found in walk(path))
    else:
        shutil.rmtree(path)


@contextmanager
def _as_input(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file") from error
    except (IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{path}: {error.strerror or error}") from error


@contextmanager
def reading(path: str) -> Iterator[IO[bytes]]:
    """For large files. A small one is read whole, so that it can be replaced meanwhile."""
    with s3.plain_errors(path) if is_remote(path) else nullcontext():
        with _as_input(path):
            if is_remote(path):
                size = s3.call("head_object", path)["ContentLength"]
                small = size <= S3_BLOCK
                stream = io.BytesIO(s3.get(path)) if small else s3.filesystem().open(path, "rb", S3_BLOCK)
            else:
                stream = Path(path).open("rb")  # noqa: SIM115
        with stream:
            yield stream


def read_bytes(path: str) -> bytes:
    with _as_input(path):
        return s3.get(path) if is_remote(path) else Path(path).read_bytes()


def read_json(path: str, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """Parse as a stream. A hook that takes objects away as they close keeps a huge file out of memory."""
    with reading(path) as stream:
        encoding = json.detect_encoding(stream.read(4))
        stream.seek(0)
        try:
            text, edited = (
                codecs.getreader(encoding)(stream),
                rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS,
            )
            return rapidjson.load(text, object_hook=object_hook, parse_mode=edited)
        except (rapidjson.JSONDecodeError, UnicodeError, RecursionError) as error:
            raise InputError(f"{path}: not valid JSON: {error}") from error


@contextmanager
def writing(path: str, durable: bool = False) -> Iterator[IO[bytes]]:
    """A stream whose content appears at `path` only if the block ends well.

    `durable` also survives a power cut, at the price of a disk flush.
    """
    if is_remote(path):
        with tempfile.NamedTemporaryFile() as spool:
            yield spool
            spool.flush()
            with s3.plain_errors(path):
                s3.filesystem().put_file(spool.name, path, chunksize=S3_BLOCK, max_concurrency=2)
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
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            raise OSError(error.errno, error.strerror, path) from error
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


def write_bytes(path: str, data: bytes, durable: bool = False) -> None:
    if is_remote(path):
        s3.call("put_object", path, Body=data)
        return
    with writing(path, durable) as stream:
        stream.write(data)


def create(path: str, data: bytes, durable: bool = False) -> bool:
    """Write a file only if there is none. Of several who try at once with different data, one succeeds."""
    try:
        if is_remote(path):
            s3.call("put_object", path, Body=data, IfNoneMatch="*")
        else:
            _create_locally(Path(path), data, durable)
    except FileExistsError:
        with suppress(InputError):
            return read_bytes(path) == data  # An earlier attempt arrived, and only its answer was lost.
        return False
    return True


def _create_locally(path: Path, data: bytes, durable: bool) -> None:
    partial = path.with_name(PARTIAL_PREFIX + uuid.uuid4().hex)
    write_bytes(str(partial), data, durable)
    try:
        path.hardlink_to(partial)
    except OSError as error:  # exFAT and many mounted shares have no hard links.
        if path.exists():
            raise FileExistsError(path) from error
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: str, value: Any) -> None:
    write_bytes(path, json.dumps(value, indent=1).encode() + b"\n", durable=True)


def write_json_lists(path: str, sections: Mapping[str, Iterable[Any]]) -> None:
    """An object of lists, such as a COCO file, written as the lists are made: one entry a line."""
    with writing(path, durable=True) as stream:
        for k, (name, entries) in enumerate(sections.items()):
            stream.write(b"%s%s: [" % (b",\n" if k else b"{", json.dumps(name).encode()))
            stream.writelines(
                (b",\n" if n else b"\n") + json.dumps(e).encode() for n, e in enumerate(entries)
            )
            stream.write(b"]")
        stream.write(b"}\n")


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
