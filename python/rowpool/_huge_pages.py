"""Asks the system to keep the CPU's tables in huge pages."""

import torch
from torch import Tensor
from torch.types import Device

import rowpool._ops  # noqa: F401

_advise = torch.ops.rowpool._prefer_huge_pages.default
_PLAIN = (Tensor, torch.nn.Parameter)  # Fake and distributed tensors have no pages of their own.


def in_huge_pages(tensor: Tensor) -> Tensor:
    """Returns it. Pages that are already written stay small until the system merges them."""
    if type(tensor) in _PLAIN and tensor.is_cpu and tensor.is_contiguous():
        _advise(tensor)
    return tensor


def allocate(shape: tuple[int, ...], dtype: torch.dtype, device: Device) -> Tensor:
    return in_huge_pages(torch.empty(shape, dtype=dtype, device=device))
