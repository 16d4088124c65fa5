"""For spark-submit: run the `clusters` job. Takes the options of `tastemill run`."""

import sys

from tastemill.cli import main

main(["run", "clusters", *sys.argv[1:]])
