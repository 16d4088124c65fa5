"""For spark-submit: run the `recommend` job. Takes the options of `tastemill run`."""

import sys

from tastemill.cli import main

main(["run", "recommend", *sys.argv[1:]])
