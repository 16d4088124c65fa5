"""For spark-submit: publish a night. Takes the options of `tastemill publish`."""

import sys

from tastemill.cli import main

main(["publish", *sys.argv[1:]])
