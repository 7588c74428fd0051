"""Runs the installed `rowpool-selftest`."""

import os
import sys
from collections.abc import Sequence

from rowpool._ops import find_built


def run(arguments: Sequence[str]) -> int:
    """Becomes that program, and so returns only if there is none."""
    if program := find_built("bin/rowpool-selftest"):
        os.execv(program, [str(program), *arguments])
    print("error: this Rowpool was built with ROWPOOL_SELFTEST=OFF", file=sys.stderr)
    return 2
