"""One writer to a folder at a time, on a disk or on S3.

Claims are numbered files, each made by an exclusive create; the highest number holds the folder. Its
holder renews it. It lapses when renewals stop for a lease, or at once if its process is seen to be dead.
"""

import contextlib
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from lsegment.errors import InputError, RunError
from lsegment.storage import files

CLAIMS = ".claims"
_ENDED: set[str] = set()
"""This process's past claims. One that could not be released, in an outage, must not lock it out."""


def _process_space() -> str:
    """Equal for processes that can see each other's ids, which containers of one host name may not."""
    marks = [socket.gethostname()]
    with contextlib.suppress(OSError):
        marks += [
            Path("/proc/sys/kernel/random/boot_id").read_text(),
            str(Path("/proc/self/ns/pid").readlink()),
        ]
    return files.digest(marks)


def _birth(pid: int) -> float | None:
    """Seconds after boot, which a change of the clock does not move. None for a dead process."""
    try:
        process = psutil.Process(pid)
        return (
            None if process.status() == psutil.STATUS_ZOMBIE else process.create_time() - psutil.boot_time()
        )
    except psutil.NoSuchProcess:
        return None


def _newest(folder: str) -> tuple[int, dict[str, Any] | None]:
    number = max(
        (int(name) for name in files.names_in(files.join(folder, CLAIMS)) if name.isdigit()), default=0
    )
    try:
        return number, files.read_json(files.join(folder, CLAIMS, str(number))) if number else None
    except InputError:  # Released, or emptied by a power cut.
        return number, None


def _is_live(holder: dict[str, Any] | None) -> bool:
    if holder is None or time.time() > holder["until"] or holder["token"] in _ENDED:
        return False
    if holder["space"] != _process_space():
        return True
    birth = _birth(holder["pid"])
    return birth is not None and abs(birth - holder["birth"]) < 2


def refuse_if_claimed(folder: str) -> int:
    """Returns the number of the last claim."""
    number, holder = _newest(folder)
    if holder and _is_live(holder):
        raise InputError(
            f"{folder}: in use by process {holder['pid']} on {holder['host']}; "
            f"if that is dead, its claim lapses within {holder['until'] - time.time():.0f} s"
        )
    return number


@dataclass(frozen=True)
class Claim:
    """Workers get a copy, and check it before they write."""

    folder: str
    token: str

    def is_held(self) -> bool:
        holder = _newest(self.folder)[1]
        return holder is not None and holder["token"] == self.token

    def check(self) -> None:
        if not self.is_held():
            raise RunError(
                f"{self.folder}: this run's claim is gone, so it stops: another run took the folder over, "
                f"or {socket.gethostname()} does not see the same disk or bucket"
            )


@contextlib.contextmanager
def claimed(folder: str, lease_seconds: float) -> Iterator[Claim]:
    claim = Claim(folder, uuid.uuid4().hex)
    me = {"token": claim.token, "host": socket.gethostname(), "space": _process_space(), "pid": os.getpid()}

    def renewal() -> bytes:
        return json.dumps(me | {"birth": _birth(os.getpid()), "until": time.time() + lease_seconds}).encode()

    number = refuse_if_claimed(folder) + 1
    path = files.join(folder, CLAIMS, str(number))
    try:
        if not files.create(path, renewal()):
            raise InputError(f"{folder}: another run claimed it just now")
    except BaseException:
        _ENDED.add(claim.token)
        raise
    done = threading.Event()

    def renew() -> None:
        while not done.wait(lease_seconds / 6):
            with contextlib.suppress(Exception):  # Storage may be back before the lease ends.
                if not claim.is_held():
                    return
                files.write_bytes(path, renewal())

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield claim
    finally:
        done.set()
        _ENDED.add(claim.token)
        renewer.join(5)
        with contextlib.suppress(Exception):  # An unreleased claim lapses.
            if claim.is_held() and number == 1:
                files.remove(files.join(folder, CLAIMS))
            elif claim.is_held():
                # The number stays, so that a paused forerunner can never again hold the highest.
                files.write_bytes(path, b"")
