import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/kernel_budget.py"
# An array that is indexed at run time lives on the stack, which is no spill.
STACK = """namespace rowpool { __global__ void stack(float* p, int i) {
  float a[40]; for (int k = 0; k < 40; ++k) a[k] = p[k]; p[0] = a[i]; } }"""
# 64 values stay live across a barrier, in 32 registers.
SPILL = """namespace %s { __global__ void __launch_bounds__(1024, 2) spill(float* p) {
  float a[64];
  _Pragma("unroll") for (int k = 0; k < 64; ++k) a[k] = p[k * threadIdx.x];
  __syncthreads();
  _Pragma("unroll") for (int k = 0; k < 64; ++k) p[k * threadIdx.x] = a[k] * a[63 - k]; } }"""

pytestmark = pytest.mark.skipif(shutil.which("nvcc") is None, reason="needs nvcc")


def check_budget(folder, source):
    (folder / "kernels.cu").write_text(source)
    subprocess.run(["nvcc", "-arch=sm_90", "-fatbin", "kernels.cu"], cwd=folder, check=True)
    command = [sys.executable, SCRIPT, folder / "kernels.fatbin"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_only_our_own_spills_count(tmp_path):
    result = check_budget(tmp_path, STACK + SPILL % "vendor" + SPILL % "rowpool")
    assert result.stdout == "sm_90: 3 kernels, 1 of Rowpool's spill\n"
    assert result.stderr == "error: sm_90: _ZN7rowpool5spillEPf spills registers\n"
    assert result.returncode == 1


@pytest.mark.parametrize(("count", "status"), [(300, 0), (301, 1)])
def test_kernels_are_capped(tmp_path, count, status):
    result = check_budget(tmp_path, "".join(f"__global__ void k{k}() {{}}" for k in range(count)))
    assert f"{count} kernels" in result.stdout
    assert result.returncode == status
