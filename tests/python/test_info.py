"""`python -m rowpool info`."""

import importlib.metadata
import re
import subprocess
import sys
from pathlib import Path

import torch

import rowpool
from rowpool import _ops


def test_the_library_and_the_package_have_the_headers_version():
    header = (Path(__file__).parents[2] / "include/rowpool/rowpool.h").read_text()
    version = ".".join(re.findall(r"#define ROWPOOL_VERSION_\w+ (\d+)", header))
    assert rowpool.__version__ == version
    assert importlib.metadata.version("rowpool") == version


def test_info_says_what_was_built_and_found():
    text = subprocess.check_output([sys.executable, "-m", "rowpool", "info"], text=True)
    assert f"Rowpool {rowpool.__version__}" in text
    assert "cpu: built for" in text
    if not _ops.backend_info(True)[0]:
        assert "This build is CPU-only" in text
        assert "built without nvcc" not in text  # It may have been there, and not wanted.
    elif torch.cuda.is_available():
        assert f"device 0: {torch.cuda.get_device_name(0)}" in text
    else:
        assert "CPU-only" not in text
