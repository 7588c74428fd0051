"""scripts/check_installed.py, on a made-up wheel with one fault at a time."""

import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/check_installed.py"
LIBRARY = "rowpool/lib/librowpool.so.0"


def check(folder, *, tag="linux", link_flags=(), gpu_code=None, info=""):
    for name in ("rowpool/lib", "rowpool-0.dist-info"):
        (folder / name).mkdir(parents=True)
    (folder / "rowpool-0.dist-info/WHEEL").write_text(f"Tag: py3-none-{tag}_{platform.machine()}\n")
    (folder / "info").write_text(info)
    (folder / "kernel.cu").write_text("__global__ void kernel() {}")
    if gpu_code:
        build = ["nvcc", "-Xcompiler=-fPIC", "-arch=compute_90", f"-code={gpu_code}", "kernel.cu"]
    else:
        build = ["g++", "-xc++", "/dev/null", *link_flags]
    subprocess.run([*build, "-shared", "-o", LIBRARY], cwd=folder, check=True)
    command = [sys.executable, SCRIPT, folder, folder / "info"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"tag": "manylinux_2_28"}, "tags are"),
        ({"link_flags": ["-Wl,--no-as-needed", "-lgomp"]}, "needs libgomp.so.1"),
        ({"link_flags": ["-Wl,-rpath,$ORIGIN:/build"]}, "looks for libraries in"),
    ],
)
def test_a_fault_is_named(tmp_path, fault, cause):
    result = check(tmp_path, **fault)
    assert result.returncode == 1
    [error] = result.stderr.splitlines()
    assert cause in error


@pytest.mark.skipif(shutil.which("nvcc") is None, reason="needs nvcc")
def test_ptx_that_is_listed_but_missing_is_named(tmp_path):
    result = check(tmp_path, gpu_code="sm_90", info="cuda: built for sm_90, compute_90")
    assert "the library holds ['sm_90']" in result.stderr
    assert "no PTX" in result.stderr
