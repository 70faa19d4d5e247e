"""S3 through s3fs, one request to an operation, with errors that name the object and nothing secret."""

import errno
import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lsegment.errors import InputError, RunError

ATTEMPTS = 10
"""Of a request that is throttled or meets a passing error, unless AWS_MAX_ATTEMPTS says otherwise."""
_CLIENT_LIBRARIES = ("aiobotocore", "aiohttp", "botocore", "fsspec", "s3fs")
_MEANINGS = {
    errno.ENOENT: ("404", "NoSuchKey"),
    errno.EACCES: ("403", "AccessDenied"),
    errno.EEXIST: ("412", "PreconditionFailed", "ConditionalRequestConflict"),
}


def filesystem() -> Any:
    return _connect(os.getpid(), tuple(item for item in os.environ.items() if item[0].startswith("AWS_")))


@functools.lru_cache(maxsize=4)
def _connect(pid: int, settings: tuple[tuple[str, str], ...]) -> Any:
    """botocore reads the settings itself. They are here so that other settings make another client."""
    from s3fs import S3FileSystem

    retries: dict[str, Any] = {} if "AWS_MAX_ATTEMPTS" in os.environ else {"total_max_attempts": ATTEMPTS}
    bucket = S3FileSystem(
        use_listings_cache=False,  # Other processes write these buckets.
        skip_instance_cache=True,
        config_kwargs={"retries": retries | {"mode": os.environ.get("AWS_RETRY_MODE", "standard")}},
    )
    bucket.retries = 2  # These multiply botocore's; they are needed only for a download that breaks off.
    return bucket


@contextmanager
def plain_errors(path: str) -> Iterator[None]:
    """An absent, forbidden or existing object is an `OSError`; S3 out of order is a `RunError`.

    Only the error's code is passed on. Servers and clients quote keys and signed URLs in their messages.
    """
    try:
        yield
    except Exception as error:
        origin = next((e for e in (error.__cause__, error) if _is_from_the_client(e)), None)
        if origin is None:
            raise
        response = getattr(origin, "response", None)
        code = (isinstance(response, dict) and response.get("Error", {}).get("Code")) or type(origin).__name__
        if code in ("NoSuchBucket", "InvalidBucketName", "ParamValidationError"):
            raise InputError(f"{path}: no such bucket") from None
        for number, codes in _MEANINGS.items():
            if code in codes:
                raise OSError(number, os.strerror(number), path) from None
        raise RunError(f"{path}: S3 failed with {code}") from None


def _is_from_the_client(error: BaseException | None) -> bool:
    return type(error).__module__.split(".")[0] in _CLIENT_LIBRARIES or isinstance(error, TimeoutError)


def _split(path: str) -> tuple[str, str]:
    bucket, _, key = path.removeprefix("s3://").partition("/")
    return bucket, key


def call(method: str, path: str, **arguments: Any) -> Any:
    bucket, key = _split(path)
    with plain_errors(path):
        return filesystem().call_s3(method, Bucket=bucket, Key=key, **arguments)


def get(path: str) -> bytes:
    with plain_errors(path):
        return filesystem().cat_file(path, max_concurrency=1)  # Any more, and it asks for the size first.


def listing(folder: str, deep: bool = False, page: int = 1000) -> Iterator[tuple[str, dict[str, Any] | None]]:
    """Names below a folder, a page at a time, each with S3's description, or None if it is a folder.

    s3fs's own `ls` holds all pages at once, and lists the parent too when a folder is absent.
    """
    bucket, key = _split(folder)
    prefix = key + "/" if key else ""
    request = {"Bucket": bucket, "Prefix": prefix, "MaxKeys": page} | ({} if deep else {"Delimiter": "/"})
    while True:
        with plain_errors(folder):
            answer = filesystem().call_s3("list_objects_v2", **request)
        for entry in answer.get("CommonPrefixes", ()):
            if name := entry["Prefix"][len(prefix) : -1]:
                yield name, None
        for entry in answer.get("Contents", ()):
            if not entry["Key"].endswith("/"):  # Consoles leave such objects to stand for folders.
                yield entry["Key"][len(prefix) :], entry
        if not answer.get("IsTruncated"):
            return
        request["ContinuationToken"] = answer["NextContinuationToken"]


def is_folder(path: str) -> bool:
    return next(listing(path, page=2), None) is not None


def is_object(path: str) -> bool:
    try:
        return bool(_split(path)[1] and call("head_object", path))
    except FileNotFoundError:
        return False
    except PermissionError:
        is_folder(path)  # An answer to HEAD has no body. A listing says why, if the credentials are wrong.
        raise
