"""The shapes and the gradients of the embedding operators."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from rowpool._checks import check_devices
from rowpool._faults import UNRECORDED
from rowpool._lookup import Lookup, differentiable, without_autograd

NONE = -1  # For padding_idx and vocab_stop.
POOLINGS = {"sum": 0, "mean": 1, "max": 3}  # As in rowpool_pooling.


class _Options(NamedTuple):
    """The embedding operator's arguments after its tensors, with the defaults of its schema."""

    vocab_start: int = 0
    vocab_stop: int = NONE
    scale: float = 1.0
    output_dtype: torch.dtype | None = None
    padding_idx: int = NONE
    scale_grad_by_freq: bool = False
    sparse: bool = False


class _BagOptions(NamedTuple):
    include_last_offset: bool
    pooling: int
    padding_idx: int
    scale_grad_by_freq: bool
    sparse: bool


def count_rows(weight: Tensor) -> int:
    shape = weight.shape
    if len(shape) != 2:
        raise RuntimeError(f"'weight' must be 2-D, but has shape {list(shape)}")
    return shape[0]


def _fake_embedding(weight: Tensor, ids: Tensor, *options: Any) -> Tensor:
    check_devices(weight, ids)
    count_rows(weight)  # Checks the rank.
    return weight.new_empty((*ids.shape, weight.size(1)), dtype=_Options(*options).output_dtype)


def _fake_bags(
    weight: Tensor, ids: Tensor, offsets: Tensor | None, weights: Tensor | None, *given: Any
) -> tuple[Tensor, Tensor]:
    check_devices(weight, ids, offsets, weights)
    options = _BagOptions(*given)
    count = ids.size(0) if offsets is None else offsets.numel() - int(options.include_last_offset)
    num_winners = count if options.pooling == POOLINGS["max"] else 0
    dim = weight.size(1)
    return weight.new_empty((count, dim)), weight.new_empty((num_winners, dim), dtype=torch.int32)


def _fake_weight_gradient(
    gradient: Tensor, ids: Tensor, rows: int, dtype: torch.dtype, sparse: bool
) -> tuple[Tensor, Tensor]:
    entries = ids.numel() if sparse else 0
    values = gradient.new_empty((entries if sparse else rows, gradient.size(-1)), dtype=dtype)
    return values, gradient.new_empty((1, entries), dtype=torch.int64)


def _fake_embedding_backward(
    gradient: Tensor, ids: Tensor, rows: int, dtype: torch.dtype, *options: Any
) -> tuple[Tensor, Tensor]:
    return _fake_weight_gradient(gradient, ids, rows, dtype, sparse=options[-1])


def _fake_bags_backward(gradient: Tensor, ids: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    _offsets, _weights, _winners, rows, *_, sparse = others
    return _fake_weight_gradient(gradient, ids, rows, gradient.dtype, sparse)


def _fake_weights_backward(
    _gradient: Tensor, _ids: Tensor, _offsets: Tensor | None, weights: Tensor, *_: Any
) -> Tensor:
    return weights.new_empty(weights.shape)


def _fake_renorm(weight: Tensor, ids: Tensor, offsets: Tensor | None, *_: Any) -> None:
    check_devices(weight, ids, offsets)


def assemble_gradient(parts: tuple[Tensor, Tensor], rows: int, sparse: bool) -> Tensor:
    values, indices = parts
    if not sparse:
        return values
    # The public constructor either reads the indices back to check them, or warns that it did not.
    gradient: Tensor = torch.ops.aten._sparse_coo_tensor_with_dims_and_tensors.default(
        1,
        1,
        (rows, values.size(1)),
        indices,
        values,
        dtype=values.dtype,
        layout=torch.sparse_coo,
        device=values.device,
    )
    return gradient


def _save_embedding(ctx: Any, _output: Tensor, weight: Tensor, ids: Tensor, *options: Any) -> None:
    ctx.save_for_backward(ids)
    ctx.table = (weight.size(0), weight.dtype)
    ctx.options = _Options(*options)


def _embedding_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor]:
    (ids,) = ctx.saved_tensors
    rows, dtype = ctx.table
    start, stop, scale, output_dtype, padding_idx, by_frequency, sparse = ctx.options

    def compute() -> Tensor:
        parts = _EMBEDDING_BACKWARD(
            gradient, ids, rows, dtype, start, stop, scale, padding_idx, by_frequency, sparse
        )
        return assemble_gradient(parts, rows, sparse)

    def look_up(outer: Tensor) -> Tensor:
        found: Tensor = EMBEDDING.traced(
            UNRECORDED, False, outer, ids, start, stop, scale, output_dtype
        )
        return found.masked_fill((ids == padding_idx).unsqueeze(-1), 0)

    transpose = "sparse or scale_grad_by_freq" if sparse or by_frequency else look_up
    return (differentiable(compute, transpose, gradient),)


def _save_bags(
    ctx: Any,
    output: tuple[Tensor, Tensor],
    weight: Tensor,
    ids: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    *options: Any,
) -> None:
    # Only the gradient of per_sample_weights reads the table, which may otherwise change.
    table = weight if weights is not None and weights.requires_grad else None
    ctx.save_for_backward(ids, offsets, weights, output[1], table)
    ctx.set_materialize_grads(False)  # Spares filling a gradient for the winners.
    ctx.rows = weight.size(0)
    ctx.trains_table = weight.requires_grad
    ctx.options = _BagOptions(*options)


def _bags_backward(ctx: Any, gradient: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if gradient is None:
        return ()
    ids, offsets, weights, winners, table = ctx.saved_tensors
    options = ctx.options

    def for_table() -> Tensor:
        parts = _BAGS_BACKWARD(gradient, ids, offsets, weights, winners, ctx.rows, *options)
        return assemble_gradient(parts, ctx.rows, options.sparse)

    def for_weights() -> Tensor:
        result: Tensor = _WEIGHTS_BACKWARD(
            gradient, ids, offsets, weights, table, options.include_last_offset, options.padding_idx
        )
        return result

    name = "embedding_bag"
    return (
        differentiable(for_table, name, gradient, weights) if ctx.trains_table else None,
        None,
        None,
        None if table is None else differentiable(for_weights, name, gradient, table),
    )


_native = torch.ops.rowpool
EMBEDDING = Lookup("embedding", _fake_embedding, _save_embedding, _embedding_backward)
EMBEDDING_BAG = Lookup("embedding_bag", _fake_bags, _save_bags, _bags_backward)
RENORM = without_autograd(_native.embedding_renorm.default, _fake_renorm)
_EMBEDDING_BACKWARD = without_autograd(
    _native._embedding_backward.default, _fake_embedding_backward
)
_BAGS_BACKWARD = without_autograd(_native._embedding_bag_backward.default, _fake_bags_backward)
_WEIGHTS_BACKWARD = without_autograd(
    _native._sample_weights_backward.default, _fake_weights_backward
)
