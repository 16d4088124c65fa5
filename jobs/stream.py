"""For spark-submit: `tastemill stream`, with its options."""

import sys

from tastemill.cli import main

main(["stream", *sys.argv[1:]])
