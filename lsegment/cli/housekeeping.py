"""`lsegment promote` and `lsegment prune`."""

from typing import Annotated

from typer import Argument, Option

from lsegment.cli import options
from lsegment.cli.console import say
from lsegment.errors import InputError


def promote(
    run: Annotated[str, Argument(help="A complete run.")],
    latest: Annotated[str, Argument(help="The pointer file, as in gate.latest.")],
) -> None:
    """Point `latest` at a run: roll back, or accept a run that failed its gate.

    Example: lsegment promote runs/2027-03-01 runs/latest
    """
    from lsegment.storage.files import absolute
    from lsegment.storage.latest import move_pointer
    from lsegment.storage.runs import RunFolder

    folder = RunFolder(absolute(run))
    move_pointer(absolute(latest), folder)
    say(f"{latest} now names {folder.path}.")


def prune(
    days: Annotated[float | None, Option(min=0, help="Delete what was not used for this many days.")] = None,
    gigabytes: Annotated[
        float | None, Option(min=0, help="Delete the least recently used beyond this size.")
    ] = None,
    recipe: options.RecipeName = "coco",
    assignments: options.Assignments = None,
) -> None:
    """Shrink the cache at the recipe's cache_dir. Runs are not touched.

    Example: lsegment prune --days 14 --gigabytes 200
    """
    from lsegment.storage.cache import Cache
    from lsegment.storage.files import absolute

    if days is None and gigabytes is None:
        raise InputError("give --days, --gigabytes or both")
    folder = options.recipe_from(recipe, assignments).cache_dir
    cache = Cache(folder and absolute(folder))
    removed, freed, left = cache.prune(days, None if gigabytes is None else gigabytes * 1e9)
    say(
        f"Deleted {removed:,} entries ({freed / 1e9:.2f} GB) from {cache.folder}; {left / 1e9:.2f} GB are left."
    )
