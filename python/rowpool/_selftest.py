"""Runs the installed `rowpool-selftest`."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import rowpool


def run(arguments: Sequence[str]) -> int:
    """Becomes that program, and so returns only if there is none."""
    # An editable install has two folders: the sources, and what was built.
    for folder in rowpool.__path__:
        if (program := Path(folder, "bin", "rowpool-selftest")).exists():
            os.execv(program, [str(program), *arguments])
    print("error: this Rowpool was built with ROWPOOL_SELFTEST=OFF", file=sys.stderr)
    return 2
