"""Joining a cluster, or starting a private Ray, and putting its failures into a line."""

import logging
import os
import signal
import socket
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import ray
from ray._private import ray_constants, services

from lsegment.errors import InputError, RunError, describe


def joins_a_cluster() -> bool:
    """`ray job submit` sets RAY_ADDRESS too."""
    return os.environ.get("RAY_ADDRESS", "local") not in ("", "local")


@contextmanager
def ray_session() -> Iterator[None]:
    """Ray's own logs stay in its session folder. A Ray that the caller started is used, and left running."""
    ours = not ray.is_initialized()
    if ours:
        with _without_stderr(), _keeping_sigterm():
            _start()
    try:
        yield
    except (InputError, RunError) as error:
        raise _plain(error) from error
    except Exception as error:
        if type(error).__module__.startswith("ray."):
            raise _plain(error) from error
        raise
    finally:
        if ours:
            ray.shutdown()


@contextmanager
def _without_stderr() -> Iterator[None]:
    """Ray's C++ core greets on the descriptor itself, past Python's logging."""
    kept = os.dup(2)
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray's own handler prints a native stack trace, and replaces the caller's."""
    handler = signal.getsignal(signal.SIGTERM)
    yield
    if callable(handler) and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


def _require_reachable(address: str) -> None:
    """Ray would try a dead address for many minutes, and say nothing."""
    if "://" in address:
        raise InputError(
            "RAY_ADDRESS is a URL: give the head's HOST:PORT, or send the job with `ray job submit`"
        )
    address = ray._private.utils.read_ray_address() or "" if address == "auto" else address
    try:
        parts = urlsplit(f"//{address}")
        if parts.port:
            socket.create_connection(
                (services.resolve_ip_for_localhost(parts.hostname), parts.port), 10
            ).close()
    except (OSError, ValueError) as error:
        raise InputError(f"RAY_ADDRESS: no Ray cluster answers at {address}: {describe(error)}") from error


def _start() -> None:
    warnings.filterwarnings("ignore", module=r"ray\b")
    # Whatever `log_to_driver` says, Ray prints pages about each dead worker. They are in its logs too.
    ray._private.worker.print_to_stdstream = lambda *lines, **options: None
    quiet = {"logging_level": logging.CRITICAL, "log_to_driver": False}
    if joins_a_cluster():
        _require_reachable(os.environ["RAY_ADDRESS"])
        try:
            ray.init(**quiet)
        except ConnectionError as error:
            raise RunError(f"cannot join the Ray cluster at RAY_ADDRESS: {describe(error)}") from error
    else:
        # Ray swaps a loopback address for the machine's public one, unless multi-node clusters are off.
        os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
        ray_constants.ENABLE_RAY_CLUSTER = False
        # Without "local", Ray would obey the address file of a cluster that is long gone.
        ray.init(address="local", _node_ip_address="127.0.0.1", include_dashboard=False, **quiet)
    silence_ray()


def silence_ray() -> None:
    """Each of Ray's libraries adds a console handler when it is imported."""
    for name in ("ray", "ray.data", "ray.train", "ray.tune"):
        for handler in logging.getLogger(name).handlers:
            if type(handler).__name__ != "SessionFileHandler":
                handler.setLevel(logging.CRITICAL + 1)


def _plain(error: BaseException) -> Exception:
    """The fault inside Ray's wrappers, without their tracebacks."""
    seen = set()
    while id(error) not in seen:
        seen.add(id(error))
        if type(error) in (InputError, RunError):
            return type(error)(*error.args)  # type: ignore[return-value]
        failures = list(getattr(error, "worker_failures", {}).values())
        inner = (
            getattr(error, "cause", None)
            or getattr(error, "controller_failure", None)
            or next(iter(failures), None)
        )
        wraps = type(error).__module__.startswith("ray.")
        error = inner or (error.__cause__ if wraps else None) or error
    return RunError(describe(error)[:600])
