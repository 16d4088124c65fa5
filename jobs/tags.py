"""For spark-submit: run the `tags` job. Takes the options of `tastemill run`."""

import sys

from tastemill.cli import main

main(["run", "tags", *sys.argv[1:]])
