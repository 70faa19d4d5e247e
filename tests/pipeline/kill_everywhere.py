"""Run one call many times, and kill -9 each copy just before a later change to its files than the last.

Arguments: a folder that holds the starting state, and `job_for`'s, with `{}` for the copy of that folder.
Copy N is left beside it as `FOLDER-N`. The last copy is the first that was not killed.
"""

import itertools
import os
import shutil
import signal
import sys

from tests.support import job_for

CHANGES = ("os.rename", "os.link", "os.remove", "os.rmdir")


def run_until(moment, copy, source, output, *settings):
    changes = itertools.count()

    def hook(event, arguments):
        # Files vanish under relative names too. Tidying a partial file that is already gone is no change.
        is_change = event in CHANGES and (event != "os.remove" or ".partial-" not in str(arguments[0]))
        if is_change and next(changes) == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    job = job_for(source, output.format(copy), *(each.format(copy) for each in settings), overwrite=True)
    if moment is not None:
        sys.addaudithook(hook)
    job.run()
    job.judge()


if __name__ == "__main__":
    start, *call = sys.argv[1:]
    run_until(None, shutil.copytree(start, f"{start}-whole"), *call)  # No copy need import anything.
    for moment in itertools.count():
        copy = shutil.copytree(start, f"{start}-{moment}")
        if not os.fork():
            run_until(moment, copy, *call)
            os._exit(0)
        if (status := os.waitstatus_to_exitcode(os.wait()[1])) != -signal.SIGKILL:
            sys.exit(status)
