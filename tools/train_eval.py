#!/usr/bin/env python3
"""The same as `t2r train`."""

import sys

from t2r.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
