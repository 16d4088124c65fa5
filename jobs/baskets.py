"""For spark-submit: run the `baskets` job. Takes the options of `tastemill run`."""

import sys

from tastemill.cli import main

main(["run", "baskets", *sys.argv[1:]])
