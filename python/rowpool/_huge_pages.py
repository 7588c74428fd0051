"""Asks the system to keep the CPU's tables in huge pages."""

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.types import Device

import rowpool._ops  # noqa: F401
from rowpool._internals import are_transforms_active, is_in_dispatch_mode, is_tracing

_advise = torch.ops.rowpool._prefer_huge_pages.default
_PLAIN = (Tensor, torch.nn.Parameter)  # Fake and distributed tensors have no pages of their own.


def in_huge_pages(tensor: Tensor) -> Tensor:
    """Returns it. Pages that are already written stay small until the system merges them."""
    if is_compiling() or is_tracing() or is_in_dispatch_mode() or are_transforms_active():
        return tensor  # No graph should hold the advice.
    if type(tensor) in _PLAIN and tensor.is_cpu and tensor.is_contiguous():
        _advise(tensor)
    return tensor


def allocate(shape: tuple[int, ...], dtype: torch.dtype, device: Device) -> Tensor:
    return in_huge_pages(torch.empty(shape, dtype=dtype, device=device))
