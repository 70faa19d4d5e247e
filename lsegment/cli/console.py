"""The terminal: one progress bar, tables, and lines in which users' text stays text."""

import signal
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Table

from lsegment.storage.files import printable
from lsegment.watcher import Watcher

LOG_SECONDS = 30
"""Without a terminal, progress is a line this often."""


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(*lines: str, stderr: bool = False) -> None:
    for line in lines:
        _console(stderr).print("".join(c if c.isprintable() else repr(c)[1:-1] for c in printable(line)))


def show_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """The first column is names; the others are figures."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for k, name in enumerate(header):
        table.add_column(name, justify="right" if k else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    console = _console()
    if not console.is_terminal:
        console.width = 200
    say("", *filter(None, [title]))
    console.print(table, soft_wrap=False)


def points(fraction: float | None, signed: bool = False) -> str:
    return "-" if fraction is None else f"{100 * fraction:{'+' * signed}.2f}"


def show_pq(summary: dict[str, Any]) -> None:
    rows = (
        [group, *(points(summary[group][key]) for key in ("pq", "sq", "rq")), summary[group]["n"]]
        for group in ("All", "Things", "Stuff")
    )
    show_table("", ["", "PQ", "SQ", "RQ", "classes"], rows)


class _Bar(Watcher):
    def __init__(self, bar: Progress) -> None:
        self.bar, self.logged_at = bar, time.monotonic()
        self.task = bar.add_task("starting", total=None, count="")
        self.total: int | None = None

    def say(self, text: str) -> None:
        self.bar.console.print(text)

    def progress(self, what: str, done: int = 0, total: int | None = None) -> None:
        count = f"{done:,}/{total:,}" if total else ""
        if total != self.total:
            self.bar.remove_task(self.task)
            self.task, self.total = self.bar.add_task(what, total=total, completed=done, count=count), total
        self.bar.update(self.task, description=what, completed=done, count=count)
        if self.bar.disable and time.monotonic() - self.logged_at >= LOG_SECONDS:
            self.logged_at = time.monotonic()
            self.say(f"{what} {count}".strip())


@contextmanager
def _stoppable() -> Iterator[None]:
    """SIGTERM, which `ray job stop` and schedulers send, unwinds as Ctrl-C does: what is done is kept."""
    received = signal.SIGINT

    def interrupt(number: int, frame: Any) -> None:
        nonlocal received
        received = signal.SIGTERM
        raise KeyboardInterrupt

    in_main = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGTERM, interrupt) if in_main else None
    try:
        yield
    except KeyboardInterrupt:
        say("Stopped. The same command again goes on from here.", stderr=True)
        raise SystemExit(128 + received) from None
    finally:
        if before is not None:
            signal.signal(signal.SIGTERM, before)


@contextmanager
def watching() -> Iterator[Watcher]:
    console = _console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[count]}"),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
    )
    bar = Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, refresh_per_second=4
    )
    bar.start()
    try:
        with _stoppable():
            yield _Bar(bar)
    finally:
        if not bar.disable:
            bar.stop()
