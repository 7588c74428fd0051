"""Whether a GPU's work is being captured in a graph, and in which."""

import ctypes
import functools
from typing import Any

import torch

from rowpool._gpu import VENDOR, gpu_module

_RELAXED_CAPTURE = 2  # CU_STREAM_CAPTURE_MODE_RELAXED, and HIP's.

# A library that leads to the driver that PyTorch uses, and the prefix of its functions.
_DRIVERS = {"cuda": ("libcuda.so.1", "cu"), "hip": ("libtorch_hip.so", "hip")}


def is_capturing() -> bool:
    """Asking PyTorch alone would raise on a machine with no GPU."""
    module = gpu_module()
    return module is not None and module.is_initialized() and module.is_current_stream_capturing()


def current_capture() -> int | None:
    """A number that no other capture of this process has, or None outside a capture."""
    if not is_capturing():
        return None
    # PyTorch 2.10 and 2.11 cannot tell one capture from another.
    query = _driver_function("StreamGetCaptureInfo", "a cache, or an update from several calls")
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    status, number = ctypes.c_int(), ctypes.c_uint64()
    _call(query, stream, ctypes.pointer(status), ctypes.pointer(number))
    return number.value


def ignore_captures(device: torch.device) -> None:
    """By default a capture forbids even other threads to wait for the device."""
    exchange = _driver_function("ThreadExchangeStreamCaptureMode", "the first call with a theta")
    torch.cuda.set_device(device)
    _call(exchange, ctypes.pointer(ctypes.c_int(_RELAXED_CAPTURE)))


@functools.cache
def _driver_function(name: str, work: str) -> Any:
    if VENDOR not in _DRIVERS:
        raise NotImplementedError(f"with ROWPOOL_GPU={VENDOR}, a graph cannot capture {work}")
    library, prefix = _DRIVERS[VENDOR]
    return getattr(ctypes.CDLL(library), prefix + name)


def _call(function: Any, *arguments: object) -> None:
    if error := function(*arguments):
        raise RuntimeError(f"{function.__name__} failed with error {error}")
