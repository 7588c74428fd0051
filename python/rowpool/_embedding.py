"""embedding and embedding_bag: their arguments, checked with PyTorch's exception types."""

import math
import numbers
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from rowpool._checks import FLOAT_DTYPES, check_sample_weights
from rowpool._embedding_ops import EMBEDDING, EMBEDDING_BAG, NONE, POOLINGS, RENORM, count_rows
from rowpool._faults import FUNCTION_FAULTS, FaultRecord
from rowpool._internals import is_exporting, uncompiled
from rowpool._lookup import (
    SCALAR_TYPES,
    Lookup,
    mark_changed,
    raise_as_torch_does,
    refuse_non_tensors,
    warn_if_copied,
)
from rowpool._quantized import QuantizedRows
from rowpool._quantized_ops import QUANTIZED_EMBEDDING, QUANTIZED_EMBEDDING_BAG

_WHOLE_VOCABULARY = (0, NONE)
_NARROW_DTYPES = (torch.int8, torch.uint8, torch.int16)


def _check_vocabulary(vocab_range: tuple[int, int], weight: Tensor) -> tuple[int, int]:
    start, stop = vocab_range
    if not 0 <= start <= stop <= start + count_rows(weight):
        raise ValueError(
            f"vocab_range is {vocab_range}; it must be (start, stop) with 0 <= start <= stop, and "
            f"span at most weight's {weight.size(0)} rows"
        )
    return start, stop


def _wrap_padding(padding_idx: int, weight: Tensor, error: type[Exception]) -> int:
    rows = count_rows(weight)
    if not -rows <= padding_idx < rows:
        raise error(f"padding_idx is {padding_idx}; it must be within num_embeddings, {rows}")
    return padding_idx + rows if padding_idx < 0 else padding_idx


def _check_scale(scale: object) -> None:
    if not isinstance(scale, (float, numbers.Real, torch.SymFloat, torch.SymInt)):
        raise TypeError(f"scale is of type {type(scale).__name__}; it must be a Python number")


def _check_output_dtype(dtype: torch.dtype, weight: Tensor) -> None:
    if dtype != weight.dtype and not (dtype in FLOAT_DTYPES and weight.dtype in FLOAT_DTYPES):
        raise RuntimeError(
            f"output_dtype is {dtype}, but weight is {weight.dtype}; only {FLOAT_DTYPES} mix"
        )


def _overlaps_itself(weight: Tensor) -> bool:
    rows, columns = count_rows(weight), weight.size(1)
    down, across = weight.stride()
    if down == 0 or across == 0:
        return weight.numel() > 0 and ((down == 0 and rows > 1) or (across == 0 and columns > 1))
    if is_compiling():  # Symbolic strides have no common divisor.
        return False
    common = math.gcd(down, across)
    return across // common < rows and down // common < columns


def _renorm(weight: Tensor, *arguments: Any) -> None:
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


def _sparse_runner(weight: Tensor) -> Any:
    trains = weight.requires_grad and torch.is_grad_enabled()
    return _run_uncompiled if trains and is_compiling() and not is_exporting() else Lookup.run


def _jagged_like(ids: Any, values: Tensor) -> Tensor:
    return torch.nested.nested_tensor_from_jagged(
        values,
        ids.offsets(),
        ids.lengths(),
        jagged_dim=ids._ragged_idx,
        min_seqlen=ids._maybe_min_seqlen,
        max_seqlen=ids._maybe_max_seqlen,
    )


def _describe_quantized(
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


def _check_lookup(
    weight: Tensor, padding_idx: int | None, vocab_range: tuple[int, int] | None, scale: object
) -> tuple[int, tuple[int, int]]:
    """Returns the padding row and the vocabulary as the operators take them."""
    if scale is not None:
        _check_scale(scale)
    vocab = _WHOLE_VOCABULARY if vocab_range is None else _check_vocabulary(vocab_range, weight)
    if padding_idx is None:
        return NONE, vocab
    if vocab_range is None:
        return _wrap_padding(padding_idx, weight, AssertionError), vocab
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
            table = _describe_quantized(weight, max_norm, scale_grad_by_freq, sparse, output_dtype)
            shaping: tuple[Any, ...] = ()
            if not (padding_idx is None and vocab_range is None and scale is None):
                _, vocab = _check_lookup(table[0], padding_idx, vocab_range, scale)
                shaping = (*vocab, 1.0 if scale is None else scale)
            decoded: Tensor = QUANTIZED_EMBEDDING.run(faults, False, *table, ids, *shaping)
            return decoded
    if padding_idx is None and vocab_range is None and scale is None:
        padding_idx, vocab = NONE, _WHOLE_VOCABULARY
    else:
        padding_idx, vocab = _check_lookup(weight, padding_idx, vocab_range, scale)
    if max_norm is not None:
        if output_dtype is not None:  # The lookup would refuse it only after the rows changed.
            _check_output_dtype(output_dtype, weight)
        warn_if_copied(weight, "weight")
        _renorm(weight, ids, None, False, *vocab, max_norm, norm_type)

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
    run = _sparse_runner(weight) if sparse else Lookup.run
    output: Tensor = run(EMBEDDING, faults, trains, weight, ids, *options)
    return output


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
        table = _describe_quantized(weight, max_norm, scale_grad_by_freq, sparse, output_dtype)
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
    padding_idx = NONE if padding_idx is None else _wrap_padding(padding_idx, weight, RuntimeError)
    if table is not None:
        bags = (ids, offsets, weights, include_last_offset, POOLINGS[mode], padding_idx)
        pooled: Tensor = QUANTIZED_EMBEDDING_BAG.run(faults, False, *table, *bags)
        return pooled
    warn_if_copied(weight, "weight")
    if max_norm is not None:
        _renorm(weight, ids, offsets, include_last_offset, *_WHOLE_VOCABULARY, max_norm, norm_type)
    run = _sparse_runner(weight) if sparse else Lookup.run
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
