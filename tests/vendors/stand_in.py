"""A stand-in for a vendor's compiler, which checks its flags and leaves the work to clang.

For a GPU source, the "object" is the device's LLVM IR before any optimization.
usage: stand_in.py DIALECT ARGUMENT...
"""

import os
import sys

CLANG = "clang++"
TARGET_FLAGS = ("--offload-arch=", "--cuda-gpu-arch=")
SDK_FLAGS = (*TARGET_FLAGS, "--maca-path=", "--cuda-path=", "-mtgpu")
AS_CUDA = (
    "-x cuda --cuda-device-only --offload-arch=sm_70 -nocudainc -nocudalib -include dialect.h "
    "-Wno-unknown-cuda-version -Werror -S -emit-llvm -Xclang -disable-llvm-passes"
)


def translate(dialect, arguments):
    if dialect not in arguments:
        return arguments
    at = arguments.index(dialect)
    assert arguments[at - 1] == "-x"
    targets = [flag.split("=")[1] for flag in arguments if flag.startswith(TARGET_FLAGS)]
    macros = [f"-D__MUSA_ARCH__={targets[0].removeprefix('mp_')}0"] if dialect == "musa" else []
    rest = [flag for flag in arguments[at + 1 :] if not flag.startswith(SDK_FLAGS) and flag != "-c"]
    return [*arguments[: at - 1], *AS_CUDA.split(), *macros, *rest]


if __name__ == "__main__":
    os.execvp(CLANG, [CLANG, *translate(sys.argv[1], sys.argv[2:])])
