"""embedding: its arguments, checked with PyTorch's exception types."""

import numbers
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from rowpool._checks import FLOAT_DTYPES, refuse_non_tensors, warn_if_copied
from rowpool._embedding_ops import EMBEDDING, NONE, count_rows
from rowpool._faults import FUNCTION_FAULTS, FaultRecord
from rowpool._lookup import Lookup
from rowpool._quantized import QuantizedRows
from rowpool._quantized_ops import QUANTIZED_EMBEDDING
from rowpool._weight import (
    WHOLE_VOCABULARY,
    describe_quantized,
    renorm,
    sparse_runner,
    wrap_padding,
)


def _check_vocabulary(vocab_range: tuple[int, int], weight: Tensor) -> tuple[int, int]:
    start, stop = vocab_range
    if not 0 <= start <= stop <= start + count_rows(weight):
        raise ValueError(
            f"vocab_range is {vocab_range}; it must be (start, stop) with 0 <= start <= stop, and "
            f"span at most weight's {weight.size(0)} rows"
        )
    return start, stop


def _check_scale(scale: object) -> None:
    if not isinstance(scale, (float, numbers.Real, torch.SymFloat, torch.SymInt)):
        raise TypeError(f"scale is of type {type(scale).__name__}; it must be a Python number")


def _check_output_dtype(dtype: torch.dtype, weight: Tensor) -> None:
    if dtype != weight.dtype and not (dtype in FLOAT_DTYPES and weight.dtype in FLOAT_DTYPES):
        raise RuntimeError(
            f"output_dtype is {dtype}, but weight is {weight.dtype}; only {FLOAT_DTYPES} mix"
        )


def _jagged_like(ids: Any, values: Tensor) -> Tensor:
    return torch.nested.nested_tensor_from_jagged(
        values,
        ids.offsets(),
        ids.lengths(),
        jagged_dim=ids._ragged_idx,
        min_seqlen=ids._maybe_min_seqlen,
        max_seqlen=ids._maybe_max_seqlen,
    )


def _check_lookup(
    weight: Tensor, padding_idx: int | None, vocab_range: tuple[int, int] | None, scale: object
) -> tuple[int, tuple[int, int]]:
    """Returns the padding row and the vocabulary as the operators take them."""
    if scale is not None:
        _check_scale(scale)
    vocab = WHOLE_VOCABULARY if vocab_range is None else _check_vocabulary(vocab_range, weight)
    if padding_idx is None:
        return NONE, vocab
    if vocab_range is None:
        return wrap_padding(padding_idx, weight, AssertionError), vocab
    if padding_idx < 0:
        raise ValueError(f"padding_idx is {padding_idx}; with vocab_range it must be at least 0")
    return padding_idx, vocab


def look_up(
    faults: FaultRecord,
    ids: Tensor,
    weight: Tensor | QuantizedRows,
    padding_idx: int | None,
    max_norm: float | None,
    norm_type: float,
    scale_grad_by_freq: bool,
    sparse: bool,
    vocab_range: tuple[int, int] | None = None,
    scale: float | None = None,
    output_dtype: torch.dtype | None = None,
) -> Tensor:
    if type(ids) is not Tensor or not isinstance(weight, Tensor):
        if not (isinstance(ids, Tensor) and isinstance(weight, (Tensor, QuantizedRows))):
            refuse_non_tensors(input=ids, weight=weight)
        if ids.layout == torch.jagged:
            given = (padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse, vocab_range)
            values = look_up(faults, ids.values(), weight, *given, scale, output_dtype)
            return _jagged_like(ids, values)
        if isinstance(weight, QuantizedRows):
            table = describe_quantized(weight, max_norm, scale_grad_by_freq, sparse, output_dtype)
            shaping: tuple[Any, ...] = ()
            if not (padding_idx is None and vocab_range is None and scale is None):
                _, vocab = _check_lookup(table[0], padding_idx, vocab_range, scale)
                shaping = (*vocab, 1.0 if scale is None else scale)
            decoded: Tensor = QUANTIZED_EMBEDDING.run(faults, False, *table, ids, *shaping)
            return decoded
    if padding_idx is None and vocab_range is None and scale is None:
        padding_idx, vocab = NONE, WHOLE_VOCABULARY
    else:
        padding_idx, vocab = _check_lookup(weight, padding_idx, vocab_range, scale)
    if max_norm is not None:
        if output_dtype is not None:  # The lookup would refuse it only after the rows changed.
            _check_output_dtype(output_dtype, weight)
        warn_if_copied(weight, "weight")
        renorm(weight, ids, None, False, *vocab, max_norm, norm_type)

    # Each argument that is passed costs host time, so those that change nothing are left out.
    trains = weight.requires_grad and torch.is_grad_enabled()
    shapes_gradient = (padding_idx != NONE or scale_grad_by_freq or sparse) and (
        trains or is_compiling()  # An exported program may be trained later.
    )
    if not shapes_gradient and vocab_range is None and scale is None and output_dtype is None:
        rows: Tensor = EMBEDDING.run(faults, trains, weight, ids)
        return rows
    if not is_compiling() and (scale not in (None, 1) or output_dtype not in (None, weight.dtype)):
        warn_if_copied(weight, "weight")
    options: tuple[Any, ...] = (*vocab, 1.0 if scale is None else scale, output_dtype)
    if shapes_gradient:
        options += (padding_idx, scale_grad_by_freq, sparse)
    run = sparse_runner(weight) if sparse else Lookup.run
    output: Tensor = run(EMBEDDING, faults, trains, weight, ids, *options)
    return output


def embedding(
    input: Tensor,
    weight: Tensor | QuantizedRows,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
    *,
    vocab_range: tuple[int, int] | None = None,
    scale: float | None = None,
    output_dtype: torch.dtype | None = None,
) -> Tensor:
    """`torch.nn.functional.embedding`: a row of `weight` for each id in `input`.

    Args:
        vocab_range: `(start, stop)`. Row 0 is id `start`, and ids outside the range give zeros.
            `weight` may have spare rows at its end. `padding_idx` is an id, not a row.
        scale: Multiplies the output before it is rounded.
        output_dtype: By default that of `weight`, or float32 for `QuantizedRows`.
    """
    return look_up(
        FUNCTION_FAULTS,
        input,
        weight,
        padding_idx,
        max_norm,
        norm_type,
        scale_grad_by_freq,
        sparse,
        vocab_range,
        scale,
        output_dtype,
    )
