"""`lsegment train`, as a script for `ray job submit`."""

import sys

from lsegment.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
