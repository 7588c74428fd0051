"""Builds for the vendors whose SDKs we lack, through their toolchain files.

The SDK is made up of the declarations in sdk/ and a stand-in for its compiler.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
GPU = ROOT / "src/gpu"


class Sdk(NamedTuple):
    variable: str
    compiler: str
    dialect: str
    runtime: str
    half_header: str


SDKS = {
    "maca": Sdk("MACA_PATH", "mxgpu_llvm/bin/mxcc", "maca", "lib/libmcruntime.so", "maca_fp16.h"),
    "hpcc": Sdk("HPCC_PATH", "htgpu_llvm/bin/htcc", "hpcc", "lib/libhcruntime.so", "hpcc_fp16.h"),
    "musa": Sdk("MUSA_HOME", "bin/mcc", "musa", "lib/libmusart.so", "musa_fp16.h"),
    "corex": Sdk("COREX_HOME", "bin/clang++", "ivcore", "lib64/libcudart.so", "cuda_fp16.h"),
}
SELFTEST_OBJECTS = {
    "card_gpu.cu": "tests/conformance/CMakeFiles/rowpool_card.dir/harness/card_gpu.cu.o",
    "probe_gpu.cu": "tests/selftest/CMakeFiles/rowpool_probe.dir/probe_gpu.cu.o",
}
# Between them, these use the host runtime, the launch, the collectives and the conversions.
SAMPLE = ["runtime.cu", "plan.cu", *SELFTEST_OBJECTS]
EVERY_SOURCE = sorted(
    {str(path.relative_to(GPU)) for path in GPU.rglob("*.cu")} - {"without_training.cu"}
)
DOUBLE_ARITHMETIC = re.compile(
    r"^\s+(?:%\S+ = )?(?:tail )?(?:f[a-z]+|[su]itofp|call|load|store)\b[^@\n]*\bdouble\b(?!\*).*",
    re.MULTILINE,
)


def make_sdk(folder, vendor):
    sdk = SDKS[vendor]
    shutil.copytree(HERE / "sdk", folder / "include")
    (folder / "include/half.h").rename(folder / "include" / sdk.half_header)
    compiler, runtime = folder / sdk.compiler, folder / sdk.runtime
    for path in (compiler, runtime):
        path.parent.mkdir(parents=True)
        path.touch(mode=0o755)
    stand_in = HERE / "stand_in.py"
    compiler.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{stand_in}" {sdk.dialect} "$@"\n')


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return result.returncode, result.stdout + result.stderr


def configure(build, *options):
    return run("cmake", "-S", ROOT, "-B", build, "-G", "Ninja", "-DROWPOOL_CPU=OFF", *options)


@pytest.fixture
def device_code(tmp_path, monkeypatch):
    """The IR of each source, as built with nothing but ROWPOOL_GPU and the SDK's variable."""

    def build(vendor, sources, *options):
        make_sdk(tmp_path / "sdk", vendor)
        monkeypatch.setenv(SDKS[vendor].variable, str(tmp_path / "sdk"))
        status, log = configure(tmp_path / "build", f"-DROWPOOL_GPU={vendor}", *options)
        assert status == 0, log
        objects = [
            SELFTEST_OBJECTS.get(source, f"CMakeFiles/rowpool.dir/src/gpu/{source}.o")
            for source in sources
        ]
        status, log = run("ninja", "-j1", "-C", tmp_path / "build", *objects)
        assert status == 0, log
        return "".join((tmp_path / "build" / name).read_text() for name in objects)

    return build


def warp_size_in(code):
    return int(re.search(r"define [^\n]*warp_size[^}]*ret i32 (\d+)", code)[1])


@pytest.mark.parametrize(
    ("vendor", "options", "lanes"),
    [
        ("maca", [], 64),
        ("hpcc", [], 64),
        ("musa", [], 128),
        ("musa", ["-DROWPOOL_GPU_TARGETS=mp_31"], 32),
        ("corex", [], 64),
    ],
)
def test_the_header_compiles_with_the_sort(device_code, vendor, options, lanes):
    code = device_code(vendor, SAMPLE, *options)
    assert "sort_passes" in code
    assert "probe_load" in code
    assert warp_size_in(code) == lanes
    assert not re.search(r'\basm\b[^"\n]*"[^"]', code), "inline assembly"


def test_a_vendor_with_double_has_float64_kernels(device_code):
    code = device_code("maca", ["single_table.cu"])
    assert "renorm_rowsIdd" in code
    assert DOUBLE_ARITHMETIC.search(code)


def test_without_double_no_kernel_has_any(device_code):
    code = device_code("corex", EVERY_SOURCE)
    for kernel in ("pool_bags", "update_tiles", "rotate_heads", "gather_units", "renorm_rows"):
        assert kernel in code
    assert DOUBLE_ARITHMETIC.findall(code) == []


@pytest.mark.parametrize("vendor", SDKS)
def test_a_missing_sdk_is_named(tmp_path, vendor):
    status, log = configure(tmp_path, f"-DROWPOOL_GPU={vendor}", f"-DROWPOOL_SDK={tmp_path}")
    assert status != 0
    assert SDKS[vendor].compiler in log
    assert SDKS[vendor].variable in log


def test_only_the_vendor_headers_know_a_vendor():
    spelling = re.compile(
        r"__(CUDA|HIP|MACA|MUSA|ILUVATAR|AMDGCN|GFX)|\basm\b|\b(cuda|hip|mc|hc|musa)[A-Z]|__shfl"
    )
    sources = [path for path in GPU.rglob("*.*") if path.parent.name != "vendor"]
    assert len(sources) > 50
    assert [path.name for path in sources if spelling.search(path.read_text())] == []
