"""`python -m lsegment`."""

from lsegment.cli.main import main

main()
