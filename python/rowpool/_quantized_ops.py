"""The shapes of the operators on one table of packed rows."""

from typing import Any

import torch
from torch import Tensor

from rowpool._checks import check_devices
from rowpool._lookup import Lookup, without_autograd


def _fake_embedding(
    data: Tensor, _format: int, dim: int, dtype: torch.dtype, ids: Tensor, *_: Any
) -> Tensor:
    check_devices(data, ids)
    return data.new_empty((*ids.shape, dim), dtype=dtype)


def _fake_bags(
    data: Tensor,
    _format: int,
    dim: int,
    dtype: torch.dtype,
    ids: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    include_last_offset: bool,
    *_: Any,
) -> Tensor:
    check_devices(data, ids, offsets, weights)
    count = ids.size(0) if offsets is None else offsets.numel() - int(include_last_offset)
    return data.new_empty((count, dim), dtype=dtype)


def _fake_quantize(
    _record: int,
    data: Tensor,
    _format: int,
    _dim: int,
    values: Tensor,
    _recipe: int,
    ids: Tensor | None,
    _remapping: Tensor | None,
) -> None:
    check_devices(data, values, ids)


def _fake_dequantize(data: Tensor, _format: int, dim: int, dtype: torch.dtype) -> Tensor:
    return data.new_empty((data.size(0), dim), dtype=dtype)


QUANTIZED_EMBEDDING = Lookup("quantized_embedding", _fake_embedding)
QUANTIZED_EMBEDDING_BAG = Lookup("quantized_embedding_bag", _fake_bags)
QUANTIZE = without_autograd(torch.ops.rowpool.quantize_rows.default, _fake_quantize)
DEQUANTIZE = without_autograd(torch.ops.rowpool.dequantize_rows.default, _fake_dequantize)
