"""Processes that a test starts, watches and ends, and the private namespaces that some of them need."""

import ctypes
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.support import ROOT

MACHINE_ADDRESS = "10.77.0.1"
_NAMESPACES = {"net": 0x40000000, "uts": 0x04000000}


def wait_for(condition, process=None, seconds=120):
    """The condition's first true value. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert process is None or process.poll() is None or condition(), process.output()
        assert time.monotonic() < deadline, process.output() if process else "it never happened"
        time.sleep(0.05)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


class Started(subprocess.Popen):
    """In a process group of its own, with its output in a file. Leaving the block kills its whole tree."""

    def __init__(self, arguments, log, env=None, **streams):
        self.log = Path(log)
        with self.log.open("wb") as stream:
            streams = {"stdin": subprocess.DEVNULL, "stdout": stream, "stderr": stream} | streams
            super().__init__(
                list(map(str, arguments)),
                cwd=ROOT,
                env=os.environ | (env or {}),
                start_new_session=True,
                **streams,
            )

    def output(self):
        return self.log.read_text(errors="replace")

    def ends_with(self, status):
        assert self.wait(240) == status, self.output()
        return self.output()

    def tree(self):
        with suppress(psutil.NoSuchProcess):
            own = psutil.Process(self.pid)
            return [own, *own.children(recursive=True)]
        return []

    def __exit__(self, *error):
        for process in self.tree() if self.poll() is None else []:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.wait()


def with_tmpfs(folder, size):
    """A prefix for a command that alone sees a small, empty disk at the folder."""
    prefix = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        f'mount -t tmpfs -o size={size} none "$0" && exec "$@"',
        str(folder),
    ]
    if sys.platform != "linux" or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("mounting a tmpfs needs root on Linux")
    return prefix


@contextmanager
def private_network():
    """This thread and its children see a machine that has an address besides loopback, and no route out."""
    if sys.platform != "linux":
        pytest.skip("network namespaces need Linux")
    libc = ctypes.CDLL(None)
    own = {os.open(f"/proc/thread-self/ns/{name}", os.O_RDONLY): flag for name, flag in _NAMESPACES.items()}
    if libc.unshare(sum(_NAMESPACES.values())):
        pytest.skip("a private network namespace needs root")
    try:
        socket.sethostname(MACHINE_ADDRESS)  # With no default route, Ray and gloo go by the host name.
        for line in (
            "link set lo up",
            "link add near type veth peer name far",
            f"address add {MACHINE_ADDRESS}/32 dev near",
            "link set near up",
            "link set far up",
        ):
            subprocess.run(["ip", *line.split()], check=True)
        yield
    finally:
        for descriptor, flag in own.items():
            assert libc.setns(descriptor, flag) == 0
            os.close(descriptor)


def listening(process):
    """(command, address) of each TCP socket on which the process's tree listens."""
    found = set()
    for member in process.tree():
        table = {}
        with suppress(psutil.NoSuchProcess, OSError):
            for name, family in (("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6)):
                for line in Path(f"/proc/{member.pid}/net/{name}").read_text().splitlines()[1:]:
                    fields = line.split()
                    if fields[3] == "0A":
                        words = bytes.fromhex(fields[1].split(":")[0])
                        packed = b"".join(words[k : k + 4][::-1] for k in range(0, len(words), 4))
                        table[f"socket:[{fields[9]}]"] = socket.inet_ntop(family, packed).removeprefix(
                            "::ffff:"
                        )
            for descriptor in Path(f"/proc/{member.pid}/fd").iterdir():
                with suppress(OSError):
                    if address := table.get(str(descriptor.readlink())):
                        found.add((" ".join(member.cmdline())[:120].strip(), address))
    return found
