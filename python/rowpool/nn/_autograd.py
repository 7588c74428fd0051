"""The eager lookup that has a backward. It is written for host time."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from rowpool import _tables_ops as ops
from rowpool._checks import check_batch
from rowpool._embedding_ops import assemble_gradient
from rowpool._faults import PAST_FAULT, FaultRecord, raise_as_torch_does
from rowpool._internals import (
    are_transforms_active,
    backward_retains_graph,
    current_backward,
    is_whole_backward,
)
from rowpool._lookup import SCALAR_TYPES, differentiable
from rowpool._tables_ops import Piece
from rowpool.nn._cache_order import Fetched
from rowpool.nn._host_tables import HostTables
from rowpool.nn._updater import is_asked_for


def run_forward(
    record: int,
    poll: bool,
    layout: str,
    storage: Tensor,
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    dtype: torch.dtype,
    blocks: Tensor | None,
    out: Tensor | None,
    plans: bool,
    *host: Tensor,
) -> Any:
    """Returns the output, which with blocks is `out`, and the plan, which is empty unless asked."""
    if blocks is not None:
        batch = (layout, storage, ids, offsets, weights)
        return out, ops.forward_blocks(*batch, blocks, out, plans, record, poll, *host)
    arguments = (layout, storage, ids, offsets, weights, SCALAR_TYPES[dtype], record, poll)
    if plans:
        return ops.forward_and_plan(*arguments, *host)
    return ops.forward(*arguments, None, *host), storage.new_empty(0, dtype=torch.uint8)


def look_up(faults: FaultRecord, *arguments: Any) -> Any:
    """`run_forward`, which leaves the checks and the poll for past faults to the operator."""
    try:
        try:
            return run_forward(faults.number, faults.polls, *arguments)
        except (ValueError, RuntimeError) as error:
            if PAST_FAULT not in str(error):
                check_batch(*arguments[2:5])  # It has the better message for a wrong type.
                raise
        faults.report_unless_deferred()
        return run_forward(faults.number, False, *arguments)
    except MemoryError as error:
        raise_as_torch_does(error)


def look_up_through(
    host: HostTables | None, faults: FaultRecord, *arguments: Any
) -> tuple[Any, Fetched | None]:
    """The same where tables may be on the host. A batch that gets a plan stays locked."""
    if host is None:
        return look_up(faults, *arguments), None
    layout, _, ids, offsets, _, _, blocks, _, plans = arguments
    with host.looking_up(layout, (ids, offsets, blocks), keeps=plans) as fetched:
        return look_up(faults, *arguments, *host.for_reading), fetched


def _weights_gradient(host: HostTables, fetched: Fetched | None, *arguments: Any) -> Any:
    with host.using([fetched]):
        return ops.weights_gradient(*arguments, *host.for_reading)


def _sparse_gradient(layout: str, limit: float, storage: Tensor, piece: Piece) -> Tensor:
    rows, values = ops.sparse_gradient(layout, limit, storage, piece)
    return assemble_gradient((values, rows), storage.size(0), sparse=True)


def _gradient(operator: Any, target: ops.Target, piece: Piece) -> Tensor:
    layout, _, limit, storage = target[:4]
    inputs = (piece[-1], piece[2], storage)
    return differentiable(
        lambda: operator(layout, limit, storage, piece), "EmbeddingTables", *inputs
    )


class TrainedLookup(torch.autograd.Function):
    """`leaf` is the storage if that gets a gradient, and there is then no updater.

    Otherwise it is an empty tensor that makes autograd call backward: the storage must not require
    grad, or autograd would forbid updating it in place. `out` is first, as a changed view must be.
    """

    @staticmethod
    def forward(
        ctx: Any, out: Tensor | None, leaf: Tensor, weights: Tensor | None, call: tuple[Any, ...]
    ) -> Any:
        faults, target, updater, ids, offsets, dtype, blocks = call
        storage, trains = target[3], leaf.requires_grad
        if out is not None:
            ctx.mark_dirty(out)
        if blocks is not None:
            out, blocks = blocks._new_output(dtype) if out is None else out, blocks._tensor
        host = None if updater is None else updater.host
        (output, plan), fetched = look_up_through(
            host, faults, target[0], storage, ids, offsets, weights, dtype, blocks, out, trains
        )
        # Rows that backward updates may rightly change before it, so no version guards them.
        guarded = storage if updater is None and ctx.needs_input_grad[2] else None
        ctx.save_for_backward(ids, offsets, weights, blocks, plan, guarded)
        ctx.tables = (target, updater, leaf, host, fetched)
        if trains and updater is not None:
            ctx.claim = updater.claim()
            if current_backward() != -1:
                updater.recomputed()
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        target, updater, leaf, host, fetched = ctx.tables
        piece = [*ctx.saved_tensors]
        piece[-1] = gradient
        hands_on, trains, weights_need_it, _ = ctx.needs_input_grad
        for_leaf = for_weights = None
        try:
            if weights_need_it:
                operator = (
                    ops.weights_gradient
                    if host is None
                    else partial(_weights_gradient, host, fetched)
                )
                for_weights = _gradient(operator, target, piece)
            if trains and updater is None:
                operator = ops.dense_gradient if leaf.dim() == 1 else _sparse_gradient
                for_leaf = _gradient(operator, target, piece)
            elif trains and ((whole := is_whole_backward()) or is_asked_for(leaf)):
                if not whole:  # With None, torch.autograd.grad would refuse the leaf as unused.
                    for_leaf = gradient.new_empty(0)
                    updater.watch_replays()
                others = updater.open_calls() - (ctx.claim is not None)
                if not backward_retains_graph():
                    ctx.claim = None
                updater.receive(target, piece, others, (), fetched)
        except MemoryError as error:
            raise_as_torch_does(error)
        return gradient if hands_on else None, for_leaf, for_weights, None


# Function.apply spends microseconds on functorch before it calls this.
_apply_directly: Any = super(torch.autograd.Function, TrainedLookup).apply


def trained_lookup(*arguments: Any) -> Tensor:
    apply: Any = TrainedLookup.apply if are_transforms_active() else _apply_directly
    output: Tensor = apply(*arguments)
    return output
