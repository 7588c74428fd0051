"""Whether work is being captured in a CUDA graph, and in which."""

import ctypes
import functools
from typing import Any

import torch


def is_capturing() -> bool:
    """Asking PyTorch alone would raise on a machine with no GPU."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def current_capture() -> int | None:
    """A number that no other capture of this process has, or None outside a capture."""
    if not is_capturing():
        return None
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    status, number = ctypes.c_int(), ctypes.c_uint64()
    if error := _capture_info()(stream, ctypes.pointer(status), ctypes.pointer(number)):
        raise RuntimeError(f"cuStreamGetCaptureInfo failed with error {error}")
    return number.value


@functools.cache
def _capture_info() -> Any:
    """PyTorch 2.10 and 2.11 cannot tell one capture from another."""
    return ctypes.CDLL("libcuda.so.1").cuStreamGetCaptureInfo
