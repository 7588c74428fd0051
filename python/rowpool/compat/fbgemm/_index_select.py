"""FBGEMM's index-select operators, with the signatures of `torch.ops.fbgemm`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rowpool._checks import check_devices
from rowpool._faults import FUNCTION_FAULTS
from rowpool._index_select import fake_selection, index_select, selection_gradient
from rowpool._lookup import Lookup


def _fake_group(inputs: list[Tensor], indices: list[Tensor]) -> list[Tensor]:
    return [fake_selection(source, 0, ids) for source, ids in zip(inputs, indices, strict=True)]


def _save_group(ctx: Any, _output: Any, inputs: list[Tensor], indices: list[Tensor]) -> None:
    ctx.save_for_backward(*indices)
    ctx.rows = [source.size(0) if source.requires_grad else None for source in inputs]


def _group_backward(ctx: Any, gradients: list[Tensor]) -> tuple[list[Any], list[None]]:
    members = zip(gradients, ctx.saved_tensors, ctx.rows, strict=True)
    found = [
        None if rows is None else selection_gradient(gradient, 0, ids, rows)
        for gradient, ids, rows in members
    ]
    return found, [None] * len(found)


def _output_sizes(counts: list[int], columns: list[int]) -> list[int]:
    return [count * width for count, width in zip(counts, columns, strict=True)]


def _fake_batch(
    inputs: Tensor, indices: Tensor, counts: list[int], _rows: Any, columns: list[int], _: bool
) -> Tensor:
    check_devices(inputs, indices)
    return inputs.new_empty(sum(_output_sizes(counts, columns)))


def _save_batch(ctx: Any, _output: Tensor, inputs: Tensor, indices: Tensor, *layout: Any) -> None:
    ctx.save_for_backward(indices)
    ctx.shape = inputs.shape
    ctx.layout = layout


def _batch_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor]:
    counts, rows, columns, side_by_side = ctx.layout
    if not counts:
        return (gradient.new_empty(ctx.shape),)
    if side_by_side:
        blocks = gradient.reshape(counts[0], sum(columns)).split(columns, dim=1)
    else:
        blocks = gradient.split(_output_sizes(counts, columns))
    members = zip(blocks, ctx.saved_tensors[0].flatten().split(counts), rows, columns, strict=True)
    found = [
        selection_gradient(block.reshape(ids.numel(), width), 0, ids, height).flatten()
        for block, ids, height, width in members
    ]
    return (torch.cat(found).view(ctx.shape),)


_GROUP = Lookup("group_index_select", _fake_group, _save_group, _group_backward)
_BATCH = Lookup("batch_index_select", _fake_batch, _save_batch, _batch_backward)


def index_select_dim0(
    input: Tensor,
    indices: Tensor,
    consecutive_range_start: int | None = 0,  # noqa: ARG001
    consecutive_range_length: int | None = 0,  # noqa: ARG001
    skip_indices_sorting_fwd: bool | None = None,  # noqa: ARG001
) -> Tensor:
    """`input[indices]`. The other arguments are hints that Rowpool does not need."""
    return index_select(input, 0, indices)


def batch_index_select_dim0(
    inputs: Tensor,
    indices: Tensor,
    input_num_indices: Sequence[int],
    input_rows: Sequence[int],
    input_columns: Sequence[int],
    permute_output_dim_0_1: bool = False,
) -> Tensor:
    """Selects rows from matrices that lie end to end in `inputs`, by their parts of `indices`.

    The result is flat: each matrix's rows in turn or, if permuted, all the matrices' side by side.
    """
    output: Tensor = _BATCH.run(
        FUNCTION_FAULTS,
        inputs.requires_grad,
        inputs,
        indices,
        list(input_num_indices),
        list(input_rows),
        list(input_columns),
        permute_output_dim_0_1,
    )
    return output


def group_index_select_dim0(
    input_group: Sequence[Tensor], indices_group: Sequence[Tensor]
) -> list[Tensor]:
    """`input[indices]` for each pair. The members may differ in type, shape and number of ids."""
    if not input_group and not indices_group:
        return []
    requires_grad = any(source.requires_grad for source in input_group)
    return list(_GROUP.run(FUNCTION_FAULTS, requires_grad, list(input_group), list(indices_group)))
