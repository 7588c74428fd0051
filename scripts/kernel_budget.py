"""Fails if a CUDA library has too many kernels, or if one of Rowpool's spills registers."""

import argparse
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import triton  # type: ignore[import-untyped]

MAX_KERNELS = 300
# Not every CUDA toolkit has cuobjdump, but Triton does.
CUOBJDUMP = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"
OUR_PREFIX = "_ZN7rowpool"  # How a name in namespace rowpool is mangled.


def read_kernels(library: Path) -> dict[str, dict[str, bool]]:
    """For each architecture, whether each kernel spills."""
    dump = subprocess.run([CUOBJDUMP, "-elf", library], capture_output=True, text=True, check=False)
    if dump.returncode != 0:
        sys.exit(dump.stderr.strip())
    kernels: dict[str, dict[str, bool]] = defaultdict(dict)
    architecture = kernel = ""
    for line in dump.stdout.splitlines():
        if match := re.fullmatch(r"arch = (\w+)", line):
            architecture = match[1]
        elif match := re.fullmatch(r"\.nv\.info\.(\S+)", line):
            kernel = match[1]
            kernels[architecture].setdefault(kernel, False)
        elif "SpillRefill" in line:  # ptxas marks each such instruction. A stack frame is no proof.
            kernels[architecture][kernel] = True
    return kernels


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    library = parser.parse_args().library
    found = read_kernels(library)
    errors = [] if found else [f"{library} has no kernels"]
    for architecture, kernels in found.items():
        spilling = [name for name in kernels if kernels[name] and name.startswith(OUR_PREFIX)]
        print(f"{architecture}: {len(kernels)} kernels, {len(spilling)} of Rowpool's spill")
        errors += [f"{architecture}: {name} spills registers" for name in spilling]
        if len(kernels) > MAX_KERNELS:
            errors.append(f"{architecture}: more than {MAX_KERNELS} kernels")
    for error in errors:
        print(f"error: {error}", file=sys.stderr)
    return int(bool(errors))


if __name__ == "__main__":
    sys.exit(main())
