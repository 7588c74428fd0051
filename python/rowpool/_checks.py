"""The checks of tensors' types and devices."""

import warnings
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.compiler import is_compiling

from rowpool import _ops
from rowpool._gpu import GPU_TYPE, is_gpu
from rowpool._layout import AnyLayout
from rowpool._numbers import integer

Device = torch.device | str | int | None

FLOAT_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
INDEX_DTYPES = (torch.int64, torch.int32)
_WEIGHT_DTYPES = (*FLOAT_DTYPES, torch.float64)
_DEVICE_TYPES = ("cpu", GPU_TYPE, "meta")


def check_dtype(dtype: object, name: str, allowed: tuple[torch.dtype, ...]) -> None:
    if dtype not in allowed:
        raise TypeError(f"{name} is {dtype}; it must be one of {allowed}")


def check_tensor(value: object, name: str, allowed: tuple[torch.dtype, ...]) -> None:
    if not isinstance(value, Tensor):
        refuse_non_tensors(**{name: value})
    check_dtype(value.dtype, name, allowed)


def check_sample_weights(weights: Tensor) -> None:
    """For the lookups that give the weights no gradient."""
    check_tensor(weights, "per_sample_weights", _WEIGHT_DTYPES)
    if weights.requires_grad and torch.is_grad_enabled():
        raise ValueError("per_sample_weights requires grad, which is not supported")


def check_batch(ids: Tensor, offsets: Tensor, weights: Tensor | None) -> None:
    check_tensor(ids, "ids", INDEX_DTYPES)
    check_tensor(offsets, "offsets", INDEX_DTYPES)
    if weights is not None:
        check_sample_weights(weights)


def check_table(table: int, layout: AnyLayout[Any]) -> int:
    count = len(layout.tables)
    table = integer(table, "table")
    if not -count <= table < count:
        raise IndexError(f"table is {table}; there are {count} tables")
    return table % count


def check_runnable(layout_text: str, dtype: torch.dtype, device: torch.device) -> None:
    """Refuses tables that could not run there, before they are allocated."""
    if device.type not in _DEVICE_TYPES:
        raise ValueError(f"device is {device}; its type must be one of {_DEVICE_TYPES}")
    _ops.check_tables(layout_text, dtype, is_gpu(device))


def warn_if_copied(table: Tensor, name: str) -> None:
    if is_compiling() or table.is_contiguous() or table.dim() != 2:
        return
    if table.stride(1) != 1 and table.size(1) > 1:
        # Attributed to this line, so that Python shows it once.
        warnings.warn(
            f"{name}'s last stride is not 1, so Rowpool copies all of it on every call; "
            f"store {name}.contiguous() instead",
            stacklevel=1,
        )


def refuse_non_tensors(**arguments: object) -> NoReturn:
    name, value = next(item for item in arguments.items() if not isinstance(item[1], Tensor))
    raise TypeError(f"{name} is of type {type(value).__name__}; it must be a tensor")


def check_devices(rows: Tensor, *others: Tensor | None) -> None:
    """For the fake kernels: a single meta tensor among real ones also brings a call to them."""
    for other in others:
        if other is not None and other.device != rows.device:
            found = f"{rows.device} and {other.device}"
            raise RuntimeError(f"Expected all tensors to be on the same device, but found {found}")
