"""For spark-submit: judge settings on a log. Takes the options of `tastemill evaluate`."""

import sys

from tastemill.cli import main

main(["evaluate", *sys.argv[1:]])
