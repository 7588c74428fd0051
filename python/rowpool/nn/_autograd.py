"""The lookup whose backward trains the tables."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rowpool import _ops
from rowpool._lookup import raise_as_torch_does


def look_up(*arguments: Any) -> Tensor:
    try:
        output: Tensor = _ops.tables_forward(*arguments)
    except MemoryError as error:
        raise_as_torch_does(error)
    return output


@dataclass
class Placement:
    """Tells a pending backward that a cast or a move has replaced the storage that it holds."""

    is_current: bool = True


class TrainedLookup(torch.autograd.Function):
    """`anchor` is an empty tensor that requires grad: it makes autograd call backward.

    The storage itself must not require grad, or autograd would forbid updating it in place.
    """

    @staticmethod
    def forward(
        ctx: Any,
        _anchor: Tensor,
        layout: str,
        storage: Tensor,
        ids: Tensor,
        offsets: Tensor,
        weights: Tensor | None,
        output_dtype: torch.dtype,
        fault_record: int,
        optimizer_arguments: tuple[Any, ...],
        placement: Placement | None,
    ) -> Tensor:
        # Only the batch is guarded by version: the rest may rightly change before backward.
        ctx.save_for_backward(ids, offsets, weights)
        ctx.placement = placement
        ctx.tables = (layout, storage)
        ctx.optimizer_arguments = optimizer_arguments
        return look_up(layout, storage, ids, offsets, weights, output_dtype, fault_record)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.placement is not None and not ctx.placement.is_current:
            raise RuntimeError(
                "EmbeddingTables was cast or moved between forward and backward, so this update "
                "would be lost; run forward again"
            )
        try:
            _ops.tables_update(*ctx.tables, *ctx.saved_tensors, gradient, *ctx.optimizer_arguments)
        except MemoryError as error:
            raise_as_torch_does(error)
        # With None for the anchor, torch.cuda.make_graphed_callables would refuse it as unused.
        return gradient.new_empty(0), None, None, None, None, None, None, None, None, None
