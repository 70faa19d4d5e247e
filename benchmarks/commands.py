"""Running the real command, for the benchmarks that follow a user's steps."""

import subprocess
import sys


def lsegment(*arguments: object, sets: object = ()) -> None:
    """Its output goes to stderr, so that stdout holds the benchmark's tables alone."""
    words = [*map(str, arguments), *(word for assignment in sets for word in ("--set", assignment))]
    print("$ lsegment", *words, file=sys.stderr, flush=True)
    subprocess.run([sys.executable, "-m", "lsegment", *words], stdout=sys.stderr, check=True)


def print_table(header: list[str], rows: list[list[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()
