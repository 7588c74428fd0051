"""embedding_bag: its arguments, checked with PyTorch's exception types."""

import torch
from torch import Tensor

from rowpool._checks import check_sample_weights, refuse_non_tensors, warn_if_copied
from rowpool._embedding_ops import EMBEDDING_BAG, NONE, POOLINGS
from rowpool._faults import FUNCTION_FAULTS, FaultRecord
from rowpool._lookup import Lookup
from rowpool._quantized import QuantizedRows
from rowpool._quantized_ops import QUANTIZED_EMBEDDING_BAG
from rowpool._weight import (
    WHOLE_VOCABULARY,
    describe_quantized,
    renorm,
    sparse_runner,
    wrap_padding,
)

_NARROW_DTYPES = (torch.int8, torch.uint8, torch.int16)


def _check_mode(mode: str, weighted: bool, scale_grad_by_freq: bool, sparse: bool) -> None:
    if mode not in POOLINGS:
        raise ValueError(f"mode is {mode!r}; it has to be one of sum, mean or max")
    if mode == "max" and (scale_grad_by_freq or sparse):
        raise ValueError("max mode does not support scale_grad_by_freq or sparse")
    if weighted and mode != "sum":
        raise NotImplementedError(f"mode is {mode!r}, but per_sample_weights needs mode='sum'")


def _check_bags(ids: Tensor, offsets: Tensor | None) -> None:
    if ids.dim() not in (1, 2):
        raise ValueError(f"input has shape {list(ids.shape)}; it has to be 1-D or 2-D")
    if ids.dim() == 2 and offsets is not None:
        raise ValueError("input is 2-D, so each row is a bag and offsets has to be None")
    if ids.dim() == 1 and not (isinstance(offsets, Tensor) and offsets.dim() == 1):
        raise ValueError("input is 1-D, so offsets has to be a 1-D tensor")


def _check_sample_weights(weights: Tensor, ids: Tensor, weight: Tensor) -> Tensor:
    if not isinstance(weights, Tensor):
        refuse_non_tensors(per_sample_weights=weights)
    if weights.shape != ids.shape:
        raise ValueError(
            f"per_sample_weights has shape {list(weights.shape)}; it must have the same shape as "
            f"the input, {list(ids.shape)}"
        )
    if weight.dtype == torch.uint8:  # Packed rows take weights of any floating-point type.
        check_sample_weights(weights)
        return weights.float()
    if weights.dtype != weight.dtype:
        raise RuntimeError(f"per_sample_weights is {weights.dtype}, but weight is {weight.dtype}")
    return weights if weights.dtype == torch.float64 else weights.float()


def pool(
    faults: FaultRecord,
    ids: Tensor,
    weight: Tensor | QuantizedRows,
    offsets: Tensor | None,
    max_norm: float | None,
    norm_type: float,
    scale_grad_by_freq: bool,
    mode: str,
    sparse: bool,
    weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int | None,
    output_dtype: torch.dtype | None = None,
) -> Tensor:
    table = None
    if not (isinstance(ids, Tensor) and isinstance(weight, Tensor)):
        if not (isinstance(ids, Tensor) and isinstance(weight, QuantizedRows)):
            refuse_non_tensors(input=ids, weight=weight)
        if mode == "max":
            raise ValueError("mode is 'max', but quantized rows have only sum and mean")
        table = describe_quantized(weight, max_norm, scale_grad_by_freq, sparse, output_dtype)
        weight = table[0]
    elif output_dtype is not None:
        raise ValueError("output_dtype is set, but embedding_bag takes it only for QuantizedRows")
    if weight.dim() != 2:
        raise ValueError(f"weight has shape {list(weight.shape)}; it has to be 2-D")
    _check_mode(mode, weights is not None, scale_grad_by_freq, sparse)
    if weights is not None:
        weights = _check_sample_weights(weights, ids, weight)
    if ids.is_nested and ids.dim() == 2:
        ids, offsets, include_last_offset = ids.values(), ids.offsets(), True  # type: ignore[attr-defined]
        weights = None if weights is None else weights.values()
    _check_bags(ids, offsets)
    if ids.dtype in _NARROW_DTYPES:
        ids = ids.int()
    if offsets is not None and offsets.dtype in _NARROW_DTYPES:
        offsets = offsets.int()
    padding_idx = NONE if padding_idx is None else wrap_padding(padding_idx, weight, RuntimeError)
    if table is not None:
        bags = (ids, offsets, weights, include_last_offset, POOLINGS[mode], padding_idx)
        pooled: Tensor = QUANTIZED_EMBEDDING_BAG.run(faults, False, *table, *bags)
        return pooled
    warn_if_copied(weight, "weight")
    if max_norm is not None:
        renorm(weight, ids, offsets, include_last_offset, *WHOLE_VOCABULARY, max_norm, norm_type)
    run = sparse_runner(weight) if sparse else Lookup.run
    output: Tensor = run(
        EMBEDDING_BAG,
        faults,
        weight.requires_grad or (weights is not None and weights.requires_grad),
        weight,
        ids,
        offsets,
        weights,
        include_last_offset,
        POOLINGS[mode],
        padding_idx,
        scale_grad_by_freq,
        sparse,
    )[0]
    return output


def embedding_bag(
    input: Tensor,
    weight: Tensor | QuantizedRows,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
    *,
    output_dtype: torch.dtype | None = None,
) -> Tensor:
    """`torch.nn.functional.embedding_bag`: the sum, mean or maximum of each bag's rows.

    Args:
        output_dtype: Only for `QuantizedRows`, whose output is by default float32.
    """
    return pool(
        FUNCTION_FAULTS,
        input,
        weight,
        offsets,
        max_norm,
        norm_type,
        scale_grad_by_freq,
        mode,
        sparse,
        per_sample_weights,
        include_last_offset,
        padding_idx,
        output_dtype,
    )
