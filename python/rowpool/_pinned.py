"""Host memory that a GPU reads and writes in place."""

import contextlib
import mmap
import queue
import weakref
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from rowpool._capture import is_capturing
from rowpool._huge_pages import allocate

_PORTABLE_AND_MAPPED = 3

_unused: queue.SimpleQueue[tuple[Tensor, torch.device]] = queue.SimpleQueue()


def check_reaches_host(device: torch.device) -> None:
    """Only for `cuda` can PyTorch make a device's tensor over pinned memory."""
    if device.type not in ("cpu", "cuda", "meta"):
        raise NotImplementedError(
            f"tables in host memory are not supported on {device}: keep all the tables on it"
        )


class _Registration:
    """Keeps memory pinned while a GPU's tensor points at it."""

    def __init__(self, memory: Tensor, device: torch.device) -> None:
        runtime: Any = torch.cuda.cudart()
        address, size = memory.data_ptr(), memory.nbytes
        with torch.cuda.device(device):
            torch.cuda.check_error(runtime.cudaHostRegister(address, size, _PORTABLE_AND_MAPPED))
        weakref.finalize(self, _release, memory, device).atexit = False
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, False),
            "version": 2,
        }


def _release(memory: Tensor, device: torch.device) -> None:
    _unused.put((memory, device))
    _unregister_unused()


def _unregister_unused() -> None:
    """Garbage may be collected during a capture, which waiting for the device would end."""
    runtime: Any = torch.cuda.cudart()
    with contextlib.suppress(queue.Empty):
        while not is_capturing():
            memory, device = _unused.get_nowait()
            torch.cuda.synchronize(device)
            torch.cuda.check_error(runtime.cudaHostUnregister(memory.data_ptr()))


def _map(size: int) -> Tensor:
    """PyTorch's pinned allocator would round the size up to a power of two, and never free it."""
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    pages.madvise(mmap.MADV_DONTFORK)  # Or each worker of a DataLoader would copy them.
    with contextlib.suppress(OSError):  # Only speed depends on it.
        pages.madvise(mmap.MADV_HUGEPAGE)
    # Many threads touch the pages several times sooner than the driver's one.
    return torch.frombuffer(pages, dtype=torch.uint8).zero_()


class HostBuffer(NamedTuple):
    """One flat array, as a device sees it and as the CPU does."""

    on_device: Tensor
    on_cpu: Tensor

    @classmethod
    def empty(cls, count: int, dtype: torch.dtype, device: torch.device) -> Self:
        if device.type != "cuda" or count == 0:
            tensor = allocate((count,), dtype, device)
            return cls(tensor, tensor.cpu() if tensor.is_cuda else tensor)
        _unregister_unused()
        memory = _map(count * dtype.itemsize)
        alias = torch.as_tensor(_Registration(memory, device), device=device)
        return cls(alias.view(dtype), memory.view(dtype))
