"""For spark-submit: run the `vectors` job. Takes the options of `tastemill run`."""

import sys

from tastemill.cli import main

main(["run", "vectors", *sys.argv[1:]])
