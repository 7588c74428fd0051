"""Fails if an installed wheel's tag, libraries or GPU code are not what it says they are."""

import argparse
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from kernel_budget import CUOBJDUMP

# Every Linux that runs PyTorch has these. CUDA's libraries and Python's are not among them.
SYSTEM_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+))\.so\.\d+")


def check_tag(packages: Path) -> Iterator[str]:
    [metadata] = packages.glob("rowpool-*.dist-info/WHEEL")
    tags = re.findall(r"Tag: (.*)", metadata.read_text())
    # It needs the C library that it was built with, which a manylinux tag would deny.
    if tags != [f"py3-none-linux_{platform.machine()}"]:
        yield f"the wheel's tags are {tags}"


def check_libraries(packages: Path) -> Iterator[str]:
    # The build folder may still exist, so running would not show a dependence on it.
    shipped = {
        path.name for each in ("rowpool", "torch") for path in packages.glob(f"{each}/lib/*")
    }
    for binary in [*packages.glob("rowpool/lib/*"), *packages.glob("rowpool/bin/*")]:
        dump = subprocess.check_output(["objdump", "--private-headers", binary], text=True)
        for name in re.findall(r"NEEDED +(\S+)", dump):
            if name not in shipped and not SYSTEM_LIBRARY.fullmatch(name):
                yield f"{binary.name} needs {name}, which neither Rowpool nor PyTorch brings"
        for folders in re.findall(r"R(?:UN)?PATH +(\S+)", dump):
            if not all(folder.startswith("$ORIGIN") for folder in folders.split(":")):
                yield f"{binary.name} looks for libraries in {folders}"


def check_gpu_code(packages: Path, info: str) -> Iterator[str]:
    if not (listed := re.search(r"cuda: built for (.*)", info)):
        return
    [library] = packages.glob("rowpool/lib/librowpool.so*")
    dump = subprocess.check_output([CUOBJDUMP, "--list-elf", "--list-ptx", library], text=True)
    found = {
        f"{'compute' if kind == 'ptx' else 'sm'}_{number}"
        for number, kind in re.findall(r"sm_(\w+)\.(cubin|ptx)", dump)
    }
    if found != set(listed[1].split(", ")):
        yield f"info lists {listed[1]}, but the library holds {sorted(found)}"
    if not any(name.startswith("compute_") for name in found):
        yield "the library holds no PTX for newer GPUs"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", type=Path, help="the site-packages folder")
    parser.add_argument("info", type=Path, help="holds what `python -m rowpool info` printed")
    args = parser.parse_args()
    errors = [
        *check_tag(args.packages),
        *check_libraries(args.packages),
        *check_gpu_code(args.packages, args.info.read_text()),
    ]
    for error in errors:
        print(f"error: {error}", file=sys.stderr)
    return int(bool(errors))


if __name__ == "__main__":
    sys.exit(main())
