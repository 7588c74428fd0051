"""Fails unless each hot kernel of a HIP library has 16-byte loads and no scratch memory."""

import argparse
import re
import struct
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

BUNDLE_MARK = b"__CLANG_OFFLOAD_BUNDLE__"
WIDE_LOAD = re.compile(r"\b(global|flat)_load_(dwordx4|b128)\b")
# The kernels that move rows in the usual cases. Each pattern must match some kernel.
HOT_KERNELS = [
    r"pool_bags<Sum<OneType<(Float32|Float16|BFloat16)>",
    r"pool_bags<Sum<AnyType,",
    r"copy_rows<(OneType|AnyType>)",
    r"gather_units<\d+, RowGeometry<16u>",
    r"update_tiles<RowUpdater<.*, true, \d>",
    r"update_tiles<GradientWriter<float, true>",
    r"rotate_heads<\w+, \(RopeForm\)[012],",
    r"rotate_few_heads<",
]


class Kernel(NamedTuple):
    name: str
    scratch_bytes: int
    has_wide_loads: bool


def code_objects(library: bytes) -> Iterator[tuple[str, bytes]]:
    """Each source's code for each chip. A bundle starts with a table of what it holds."""
    for bundle in re.finditer(BUNDLE_MARK, library):
        (count,) = struct.unpack_from("<Q", library, bundle.end())
        at = bundle.end() + 8
        for _ in range(count):
            offset, size, name_size = struct.unpack_from("<QQQ", library, at)
            at += 24 + name_size
            if chip := re.search(rb"gfx\w+", library[at - name_size : at]):
                start = bundle.start() + offset
                yield chip[0].decode(), library[start : start + size]


def read_kernels(code: bytes, llvm_version: int) -> Iterator[Kernel]:
    def llvm(tool: str, *arguments: str) -> str:
        command = [f"llvm-{tool}-{llvm_version}", *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(code)
        notes = llvm("readelf", "--notes", file.name)
        listing = llvm("objdump", "--disassemble", "--no-show-raw-insn", file.name)
    parts = re.split(r"^[0-9a-f]+ <(\w+)>:$", listing, flags=re.MULTILINE)
    bodies = dict(zip(parts[1::2], parts[2::2], strict=True))
    found = re.findall(
        r"\.private_segment_fixed_size: +(\d+)\n.*?\.symbol: +(\w+)\.kd", notes, re.DOTALL
    )
    names = llvm("cxxfilt", *[symbol for _, symbol in found]).splitlines() if found else []
    for (scratch, symbol), name in zip(found, names, strict=True):
        short = re.sub(r"^void |rowpool::|gpu::", "", name)
        yield Kernel(short, int(scratch), WIDE_LOAD.search(bodies[symbol]) is not None)


def check_chip(chip: str, kernels: list[Kernel]) -> list[str]:
    errors = []
    hot = []
    for pattern in HOT_KERNELS:
        matching = [kernel for kernel in kernels if re.match(pattern, kernel.name)]
        hot += matching
        if not matching:
            errors.append(f"no kernel matches {pattern}")
    for name, scratch_bytes, has_wide_loads in hot:
        if scratch_bytes > 0:
            errors.append(f"{name} uses {scratch_bytes} bytes of scratch memory")
        if not has_wide_loads:
            errors.append(f"{name} has no 16-byte load")
    with_scratch = sum(kernel.scratch_bytes > 0 for kernel in kernels)
    print(f"{chip}: {len(kernels)} kernels, {len(hot)} hot, {with_scratch} with scratch memory")
    return [f"{chip}: {error}" for error in errors]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--llvm", type=int, required=True, help="the version of LLVM's tools")
    arguments = parser.parse_args()
    library = arguments.library
    chips: dict[str, list[Kernel]] = defaultdict(list)
    for chip, code in code_objects(library.read_bytes()):
        chips[chip] += read_kernels(code, arguments.llvm)
    errors = [] if chips else [f"{library} has no code for an AMD chip"]
    for chip, kernels in chips.items():
        errors += check_chip(chip, kernels)
    for error in errors:
        print(f"error: {error}", file=sys.stderr)
    return int(bool(errors))


if __name__ == "__main__":
    sys.exit(main())
