"""What embedding and embedding_bag both do with their weight."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from rowpool._checks import FLOAT_DTYPES
from rowpool._embedding_ops import NONE, RENORM, count_rows
from rowpool._faults import raise_as_torch_does
from rowpool._internals import is_exporting, uncompiled
from rowpool._lookup import SCALAR_TYPES, Lookup, mark_changed
from rowpool._quantized import QuantizedRows

WHOLE_VOCABULARY = (0, NONE)


def wrap_padding(padding_idx: int, weight: Tensor, error: type[Exception]) -> int:
    rows = count_rows(weight)
    if not -rows <= padding_idx < rows:
        raise error(f"padding_idx is {padding_idx}; it must be within num_embeddings, {rows}")
    return padding_idx + rows if padding_idx < 0 else padding_idx


def _overlaps_itself(weight: Tensor) -> bool:
    rows, columns = count_rows(weight), weight.size(1)
    down, across = weight.stride()
    if down == 0 or across == 0:
        return weight.numel() > 0 and ((down == 0 and rows > 1) or (across == 0 and columns > 1))
    if is_compiling():  # Symbolic strides have no common divisor.
        return False
    common = math.gcd(down, across)
    return across // common < rows and down // common < columns


def renorm(weight: Tensor, *arguments: Any) -> None:
    if _overlaps_itself(weight):
        raise RuntimeError("max_norm writes to weight, whose elements share memory; clone it first")
    rows = weight.detach()  # It shares the version counter.
    if is_compiling():
        RENORM(rows, *arguments)
        return
    try:
        # A negated row has the same norm, and the dispatcher cannot write through that bit.
        RENORM(torch._neg_view(rows) if rows.is_neg() else rows, *arguments)
    except (IndexError, MemoryError) as error:
        raise_as_torch_does(error)
    mark_changed(weight)


# The compiler has no sparse tensors, so a lookup with a sparse gradient breaks the graph.
_run_uncompiled = uncompiled(Lookup.run)


def sparse_runner(weight: Tensor) -> Any:
    trains = weight.requires_grad and torch.is_grad_enabled()
    return _run_uncompiled if trains and is_compiling() and not is_exporting() else Lookup.run


def describe_quantized(
    weight: QuantizedRows,
    max_norm: float | None,
    scale_grad_by_freq: bool,
    sparse: bool,
    output_dtype: torch.dtype | None,
) -> tuple[Tensor, int, int, int]:
    """The operators' first arguments. Refuses the options that need trainable rows."""
    if max_norm is not None or scale_grad_by_freq or sparse:
        name = "max_norm" if max_norm is not None else "sparse" if sparse else "scale_grad_by_freq"
        raise ValueError(f"{name} is set, but quantized rows are not trained or renormalized")
    if output_dtype is None:
        output_dtype = torch.float32
    elif output_dtype not in FLOAT_DTYPES:
        raise RuntimeError(f"output_dtype is {output_dtype}; it must be one of {FLOAT_DTYPES}")
    return weight._data, weight._code, weight._dim, SCALAR_TYPES[output_dtype]
